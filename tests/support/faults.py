"""Small simulated studies, and copies of them with faulty passes."""

from dataclasses import replace
from functools import cache

import numpy as np

from pgssd.study.frames import ArrayFrames
from pgssd.training.simulator import Protocol, Scan, add_lesions, random_body, simulate


@cache
def body(extent_mm=(-10, 950), protocol=None, noise_level=1.0, voxel_mm=7.0, seed=0):
    rng = np.random.default_rng([6_000_011, seed])
    anatomy = add_lesions(random_body(rng, (voxel_mm,) * 3, extent_mm=extent_mm), rng, 20)
    return simulate(anatomy, Scan(protocol or Protocol(), noise_level=noise_level), rng)


def scaled(study, pass_numbers, factor, slices=slice(None)):
    frames = study.frames.block()
    frames[[study.pass_numbers.index(number) for number in pass_numbers], slices] *= factor
    return replace(study, frames=ArrayFrames(frames))


def showing(study, images_by_pass):
    """Each pass that is a key holds the images of the pass that is its value."""
    order = [study.pass_numbers.index(images_by_pass.get(number, number)) for number in study.pass_numbers]
    return replace(study, frames=ArrayFrames(study.frames.block()[order]))
