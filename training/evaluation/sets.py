"""The studies on which denoisers are judged. Training sees none of their reconstruction settings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.linalg import hadamard

from pgssd.dicom.reader import NO_OPTIONS, Reading
from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.training.simulator import (
    Anatomy,
    Osem,
    Protocol,
    Scan,
    Simulation,
    Tissue,
    add_faint_lesions,
    add_lesions,
    labelled_body,
    random_body,
    scanned_body,
    simulate,
)
from pgssd.training.simulator.imported import trunk, tumour_gallery
from pgssd.training.simulator.measured_noise import MeasuredNoise
from pgssd.training.simulator.population import NOISE_LEVEL, VOXEL_MM

_PATTERN_PIXEL_MM = 2.73
_SWAPS = ((Tissue.FAT, Tissue.LUNG), (Tissue.MARROW, Tissue.GLAND), (Tissue.SPLEEN, Tissue.MYOCARDIUM))
_DRAWS = 4


@dataclass(frozen=True)
class Case:
    """A study that is simulated when it is needed.

    Every method is compared on the `main` cases. A `lesion-free` case is the first of those again, for counting false
    hot spots. The `range` cases lie at the limits of the training range. Up to four `draws` need symmetric noise.
    """

    name: str
    body: Callable[[Generator], Anatomy]
    scan: Scan
    lesions: int
    seed: int
    role: Literal["main", "lesion-free", "range"] = "main"
    faint_lesions: int = 0
    draws: int = 1

    def simulate(self) -> Simulation:
        rng = np.random.default_rng([1_000_003, self.seed, 1])
        body = add_lesions(self.body(rng), rng, self.lesions)
        return simulate(add_faint_lesions(body, rng, self.faint_lesions), self.scan, rng)


def noise_draws(study: Study, truth: Study, patlak: Patlak, count: int) -> Iterator[Study]:
    """The study, and then the same with the noise of some passes reversed.

    Symmetric noise is as likely with either sign, so each is a true draw, at no cost in reconstruction. The passes form
    four groups with like shares of Ki's variance. With Hadamard signs for them, the draws' Ki hardly correlate.
    """
    yield study
    variances = (patlak.solver[:, 0].square() / patlak.weights).mean(dim=0).numpy()
    groups, totals = np.empty(len(variances), int), np.zeros(_DRAWS)
    for index in np.argsort(-variances):
        groups[index] = totals.argmin()
        totals[groups[index]] += variances[index]
    for signs in hadamard(_DRAWS)[1:count]:
        frames = study.frames.block()
        for index in np.flatnonzero(signs[groups] < 0):
            frames[index] = 2 * truth.select([study.pass_numbers[index]]).frames.block()[0] - frames[index]
        yield replace(study, frames=ArrayFrames(frames))


def validation_set() -> list[Case]:
    """For making choices: random bodies with faint lesions or swapped tissues, one with a very fine texture."""
    fine = Scan(reconstruction=Osem(iterations=2, subsets=16, filter_mm=4, unbiased=True), texture=0.25, texture_mm=7)
    coarse = Scan(reconstruction=Osem(iterations=6, subsets=4, timing_mm=50, unbiased=True))
    trunk_body = partial(random_body, spacing_mm=(3.0, 2.4, 2.4), extent_mm=(400, 640))
    plain = Scan(reconstruction=Osem(iterations=3, subsets=14, unbiased=True))
    return [
        Case("fine voxels", lambda rng: _swapped(random_body(rng, (2.5, 2.2, 2.2), extent_mm=(400, 700))), fine, 90, 1),
        Case("coarse voxels", lambda rng: _swapped(random_body(rng, (3.0, 3.6, 3.6))), coarse, 120, 2),
        Case("faint lesions", trunk_body, plain, 10, 3, faint_lesions=180, draws=_DRAWS),
    ]


def development_set(labels: Path | None, pattern: Path | None) -> list[Case]:
    """For comparing releases: a segmented CT in the paper's scanner, and a static scan's uptake pattern in another."""
    cases = []
    if labels:
        body = labelled_body(labels)
        scan = Scan(reconstruction=Osem(iterations=2, subsets=21, timing_mm=80, unbiased=True))
        cases.append(Case("segmented CT", lambda rng: body, scan, 220, 11))
    if pattern:
        scanned = _pattern_body(pattern)
        reconstruction = Osem(iterations=2, subsets=28, resolution_mm=5.5, filter_mm=4.5, unbiased=True)
        cases.append(Case("PET pattern", lambda rng: scanned, Scan(Protocol(bed="stepped"), reconstruction), 220, 12))
    return cases


def final_set(labels: Path, tumours: Path | None, phantom: Path | None) -> list[Case]:
    """For reporting, and for no choice: a segmented CT's trunk with faint lesions, real tumours, and real noise."""
    body = labelled_body(labels)
    scan = Scan(reconstruction=Osem(iterations=3, subsets=13, timing_mm=75, unbiased=True))
    cases = [Case("CT trunk", lambda rng: trunk(body), scan, 40, 31, faint_lesions=360, draws=_DRAWS)]
    if tumours:
        gallery = tumour_gallery(tumours, body)
        scan = Scan(reconstruction=Osem(iterations=2, subsets=18, resolution_mm=4, filter_mm=4, unbiased=True))
        cases.append(Case("real tumours", lambda rng: gallery, scan, 0, 32, draws=_DRAWS))
    if phantom:
        study = Reading(phantom, NO_OPTIONS).study
        scan, resampled = Scan(reconstruction=MeasuredNoise.of(study, 6.0)), trunk(body, study.grid.spacing_mm)
        cases.append(Case("real noise", lambda rng: resampled, scan, 40, 33, faint_lesions=360, draws=_DRAWS))
    return cases


def with_checks(cases: list[Case]) -> list[Case]:
    """The cases, a lesion-free twin of the first, and plain OSEM at the limits of voxel size and noise."""
    checks = [replace(cases[0], name="lesion-free", lesions=0, seed=20, role="lesion-free", faint_lesions=0, draws=1)]
    for seed, (voxel_mm, noise) in enumerate(product((VOXEL_MM[0], 3.0, VOXEL_MM[1]), NOISE_LEVEL), 21):
        scan = Scan(reconstruction=Osem(iterations=3, subsets=7, filter_mm=4, timing_mm=60), noise_level=noise)
        checks.append(
            Case(f"{voxel_mm:g} mm, noise {noise:.2g}", partial(_sections, voxel_mm), scan, 40, seed, "range")
        )
    return cases + checks


def _pattern_body(folder: Path) -> Anatomy:
    study = Reading(folder, NO_OPTIONS).study
    if not study.suv_per_bq_ml:
        raise Refusal(f"The scan in {folder} has no weight or dose, so it has no SUV. Give --pattern another scan.")
    slice_mm, row_mm, column_mm = study.grid.spacing_mm
    suv = study.frames.block()[-1] * study.suv_per_bq_ml
    suv = ndimage.zoom(suv, (1, row_mm / _PATTERN_PIXEL_MM, column_mm / _PATTERN_PIXEL_MM), order=1)
    return scanned_body(suv, (slice_mm, _PATTERN_PIXEL_MM, _PATTERN_PIXEL_MM))


def _sections(voxel_mm: float, rng: Generator) -> Anatomy:
    """Four sections of one body, which between them hold every tissue."""
    seed, half_mm = rng.integers(2**63), 18 * voxel_mm
    parts = [
        random_body(np.random.default_rng(seed), (voxel_mm,) * 3, extent_mm=(depth - half_mm, depth + half_mm))
        for depth in (850, 600, 470, 90)
    ]
    labels = np.concatenate([part.labels for part in parts])
    return replace(parts[0], labels=labels, grid=replace(parts[0].grid, shape=labels.shape))


def _swapped(anatomy: Anatomy) -> Anatomy:
    table = np.arange(256, dtype=np.uint8)
    for one, other in _SWAPS:
        table[[one, other]] = other, one
    return replace(anatomy, labels=table[anatomy.labels], liver_section=table[anatomy.liver_section])
