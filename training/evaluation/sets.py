"""The studies on which denoisers are judged. Training sees none of their reconstruction settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from pgssd.dicom.reader import NO_OPTIONS, Reading
from pgssd.errors import Refusal
from pgssd.training.simulator import (
    Anatomy,
    Osem,
    Protocol,
    Scan,
    Simulation,
    Tissue,
    add_lesions,
    labelled_body,
    random_body,
    scanned_body,
    simulate,
)
from pgssd.training.simulator.population import NOISE_LEVEL, VOXEL_MM

_PATTERN_PIXEL_MM = 2.73
_SWAPS = ((Tissue.FAT, Tissue.LUNG), (Tissue.MARROW, Tissue.GLAND), (Tissue.SPLEEN, Tissue.MYOCARDIUM))


@dataclass(frozen=True)
class Case:
    """A study that is simulated when it is needed.

    Every method is compared on the `main` cases. A `lesion-free` case is the first of those again, for counting false
    hot spots. The `range` cases lie at the limits of the training range.
    """

    name: str
    body: Callable[[Generator], Anatomy]
    scan: Scan
    lesions: int
    seed: int
    role: Literal["main", "lesion-free", "range"] = "main"

    def simulate(self) -> Simulation:
        rng = np.random.default_rng([1_000_003, self.seed, 1])
        return simulate(add_lesions(self.body(rng), rng, self.lesions), self.scan, rng)


def validation_set() -> list[Case]:
    """For making choices: random bodies with swapped tissues, one with a finer texture than any in training."""
    fine = Scan(reconstruction=Osem(iterations=2, subsets=16, filter_mm=4, unbiased=True), texture=0.25, texture_mm=7)
    coarse = Scan(reconstruction=Osem(iterations=6, subsets=4, timing_mm=50, unbiased=True))
    return [
        Case("fine voxels", lambda rng: _swapped(random_body(rng, (2.5, 2.2, 2.2), extent_mm=(400, 700))), fine, 90, 1),
        Case("coarse voxels", lambda rng: _swapped(random_body(rng, (3.0, 3.6, 3.6))), coarse, 120, 2),
    ]


def final_set(labels: Path | None, pattern: Path | None) -> list[Case]:
    """For reporting: a segmented CT in the paper's scanner, and a static scan's uptake pattern in another."""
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


def with_checks(cases: list[Case]) -> list[Case]:
    """The cases, a lesion-free twin of the first, and plain OSEM at the limits of voxel size and noise."""
    checks = [replace(cases[0], name="lesion-free", lesions=0, seed=20, role="lesion-free")]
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
