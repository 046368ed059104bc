"""A patient who moves: at once between two passes, or slowly and in one part."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import ndimage

from pgssd.motion.resampling import oversample
from pgssd.study import Study
from pgssd.study.body import bounding_box
from pgssd.study.frames import Array, ArrayFrames
from pgssd.training.simulator.anatomy import Anatomy
from pgssd.training.simulator.tissues import Tissue

Part = Literal["head", "arm", "liver"]

_NECK_MM, _ARM_MM, _SLIDING_MM = 40.0, 85.0, 6.0


def slip(study: Study, pass_numbers: Sequence[int], offset_mm: Sequence[float], *, bend: float = 0.0) -> Study:
    """The study with these passes' images displaced by up to `offset_mm` along (slice, row, column).

    With `bend` 0 the body moves as one. With 1 the displacement falls to nothing towards the feet and the sides.
    """
    places = np.indices(study.grid.shape, np.float32)
    up, _, across = (axis / (size - 1) for axis, size in zip(places, study.grid.shape, strict=True))
    share = 1 - bend + bend * np.sin(np.pi / 2 * up) * np.sin(np.pi * across)
    return displace(study, share, {number: np.asarray(offset_mm) for number in pass_numbers})


def drift(study: Study, share: Array, offset_mm: Sequence[float]) -> Study:
    """The study with a part that moves steadily, from its place in the first pass to `offset_mm` in the last."""
    time_min = study.middle_min.mean(axis=1)
    offsets_mm = np.outer((time_min - time_min[0]) / np.ptp(time_min), offset_mm)
    return displace(study, share, dict(zip(study.pass_numbers[1:], offsets_mm[1:], strict=True)))


def displace(study: Study, share: Array, offsets_mm: Mapping[int, np.ndarray]) -> Study:
    """Displace each voxel of some passes, given by number, by its `share` of the pass's offset."""
    frames, spacing_mm = study.frames.block(), np.reshape(study.grid.spacing_mm, (3, 1, 1, 1))
    reach_mm = max(np.abs(offset_mm).max() for offset_mm in offsets_mm.values())
    box = bounding_box(share > 0, margin=int(reach_mm / spacing_mm.min()) + 4)
    share = share[box]
    moving = share > 0
    places_mm = (np.indices(share.shape, np.float32) * spacing_mm)[:, moving]
    for number, offset_mm in offsets_mm.items():
        volume = frames[study.pass_numbers.index(number)][box]
        finer, finer_mm = oversample(volume, study.grid.spacing_mm)
        sources = (places_mm.T - np.outer(share[moving], offset_mm)) / finer_mm
        volume[moving] = ndimage.map_coordinates(finer, sources.T, mode="mirror").clip(0)
    return replace(study, frames=ArrayFrames(frames))


def part_of(anatomy: Anatomy, part: Part) -> Array:
    """Each voxel's share in the motion of a part, from 0 to 1. The arm is the body's left side beside the liver."""
    spacing_mm = np.array(anatomy.grid.spacing_mm)
    height_mm, _, across_mm = np.indices(anatomy.grid.shape, np.float32) * spacing_mm[:, None, None, None]
    if part == "head":
        share = (height_mm - height_mm[anatomy.mask(Tissue.GREY_MATTER)].min()) / _NECK_MM + 2
    elif part == "arm":
        shoulder_mm = height_mm[anatomy.mask(Tissue.LUNG)].max()
        outwards = (across_mm - across_mm[anatomy.labels > 0].max() + _ARM_MM) / (2 * _SLIDING_MM) + 0.5
        share = outwards.clip(0, 1) * ((shoulder_mm - height_mm) / 100).clip(0, 1)
    else:
        near = ndimage.gaussian_filter(anatomy.mask(Tissue.LIVER).astype(np.float32), 10 / spacing_mm) > 0.15
        share = 1.04 * ndimage.gaussian_filter(ndimage.binary_fill_holes(near) * 1.0, _SLIDING_MM / spacing_mm) - 0.02
    return share.clip(0, 1).astype(np.float32)
