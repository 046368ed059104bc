"""Scanning an anatomy."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from pgssd.kinetics.input_function import InputFunction, frame_mean
from pgssd.study import DEFAULT_T_STAR_MIN, F18_HALF_LIFE_MIN, TYPICAL_SUV_PER_BQ_ML, Study
from pgssd.study.frames import ALL, ArrayFrames
from pgssd.training.simulator.anatomy import Anatomy, Labels, random_field
from pgssd.training.simulator.protocol import EARLY_BED_MIN, Protocol
from pgssd.training.simulator.reconstruction import FilteredPoisson, Reconstruction
from pgssd.training.simulator.tissues import (
    FIRST_LESION,
    STEP_MIN,
    UPTAKE_MIN,
    Tissue,
    random_input,
    tissue_curves,
)

PAPER_LIVER_NSTD = 0.248
"""The paper's noise level: SD over mean in the liver of the last, undenoised pass."""

_EARLY_BED_MM = 216.0
_MU_PER_MM = {Tissue.AIR: 0.0, Tissue.LUNG: 0.003, Tissue.FAT: 0.009, Tissue.BONE: 0.014, Tissue.MARROW: 0.012}
_TEXTURE = {
    **{Tissue.BLOOD: 0.0, Tissue.AORTA: 0.0, Tissue.LIVER: 0.1, Tissue.SPLEEN: 0.15, Tissue.BLADDER: 0.2},
    **{Tissue.GREY_MATTER: 0.4, Tissue.WHITE_MATTER: 0.4, Tissue.KIDNEY: 0.5, Tissue.BOWEL: 2.0},
}


@dataclass(frozen=True)
class Scan:
    """How a body is scanned.

    `noise_level` is the last pass's noise in the liver over the paper's, and may be 0. `texture` is the relative SD
    of uptake within muscle, in features `texture_mm` and three times as wide; other tissues have their share of it.
    """

    protocol: Protocol = field(default_factory=Protocol)
    reconstruction: Reconstruction = field(default_factory=FilteredPoisson)
    noise_level: float = 1.0
    texture: float = 0.2
    texture_mm: float = 14.0


@dataclass(frozen=True, eq=False)
class Simulation:
    """A noisy study, with what made it."""

    study: Study
    input_function: InputFunction
    anatomy: Anatomy
    scan: Scan
    _noise_free: Callable[[bool], Study]

    @cached_property
    def truth(self) -> Study:
        """The same scan and reconstruction without noise."""
        return self._noise_free(True)

    @cached_property
    def background(self) -> Study:
        """The truth without its faint lesions."""
        return self._noise_free(False) if self.anatomy.faint_lesions else self.truth


def simulate(anatomy: Anatomy, scan: Scan, rng: Generator) -> Simulation:
    """Give an anatomy random kinetics, and scan it."""
    grid, spacing_mm = anatomy.grid, anatomy.grid.spacing_mm
    start_min, duration_min = scan.protocol.timing(grid.shape[0], spacing_mm[0])
    time_min = np.arange(0, max((start_min + duration_min).max(), UPTAKE_MIN) + 1, STEP_MIN)
    plasma = random_input(rng)
    curves = tissue_curves(rng, time_min, plasma, anatomy.lesion_count)
    uptake = _uptake(anatomy, scan, curves[..., round(UPTAKE_MIN / STEP_MIN)].sum(axis=1), rng)
    last_min = start_min[-1].mean() + duration_min[-1].mean() / 2
    last_pass = curves[..., round(last_min / STEP_MIN)].sum(axis=1)
    exposure = _calibrate(anatomy, scan, last_pass, rng) if scan.noise_level else 1.0
    faint = _faint_parameters(anatomy, plasma, start_min, duration_min)

    def acquire(
        slices: slice, start: NDArray[np.float64], duration: NDArray[np.float64], noisy: bool, with_faint: bool = True
    ) -> Study:
        labels = anatomy.labels[slices]
        frames = np.empty((len(start), *labels.shape), np.float32)
        origin_mm = tuple(grid.position_mm((slices.start or 0, 0, 0)).tolist())
        part = replace(grid, shape=labels.shape, origin_mm=origin_mm)
        numbers = tuple(range(1, len(start) + 1))
        study = Study(ArrayFrames(frames), part, start, duration, numbers, suv_per_bq_ml=TYPICAL_SUV_PER_BQ_ML)
        counts = duration / study.decay_correction * 2 ** (last_min / study.half_life_min) / duration_min[-1].mean()
        counts = exposure * counts * scan.protocol.sensitivity(len(labels), spacing_mm[0])
        means = np.array([[frame_mean(time_min, curve, start, duration) for curve in pair] for pair in curves])
        index, mu_per_mm = torch.from_numpy(labels).flatten(1).long(), _attenuation(labels)
        design = torch.from_numpy(np.stack(plasma.frame_means(start, duration), axis=1)).float()[..., None, None]
        for number, table in enumerate(torch.from_numpy(means).float().permute(2, 1, 3, 0).clamp(min=0)):
            free, trapped = (values.gather(1, index).view(labels.shape) for values in table)
            activity = free * uptake[0, slices] + trapped * uptake[1, slices]
            if with_faint and faint is not None:
                activity.add_((design[number] * faint[:, slices]).sum(dim=0)).clamp_(min=0)
            pass_counts = torch.from_numpy(counts[number]).float()
            frames[number] = scan.reconstruction(activity, mu_per_mm, pass_counts, spacing_mm, rng if noisy else None)
        return study

    study = acquire(ALL, start_min, duration_min, scan.noise_level > 0)
    if scan.protocol.early_bed:
        bed = _heart_slices(anatomy)
        lengths = np.tile(np.array(EARLY_BED_MIN)[:, None], bed.stop - bed.start)
        study = replace(study, early_bed=acquire(bed, lengths.cumsum(axis=0) - lengths, lengths, scan.noise_level > 0))
    return Simulation(study, plasma, anatomy, scan, partial(acquire, ALL, start_min, duration_min, False))


def _faint_parameters(
    anatomy: Anatomy, plasma: InputFunction, start_min: NDArray[np.float64], duration_min: NDArray[np.float64]
) -> Tensor | None:
    """The Ki and the intercept that faint lesions add. The mean frame is that of the fit, by about its weights."""
    if not anatomy.faint_lesions:
        return None
    integral, level = plasma.frame_means(start_min, duration_min)
    weights = duration_min * 2 ** (-start_min / F18_HALF_LIFE_MIN) * (start_min + duration_min > DEFAULT_T_STAR_MIN)
    patlak_time_min = (weights * integral).sum() / (weights * level).sum()
    ki, intercept = parameters = np.zeros((2, *anatomy.grid.shape), np.float32)
    for lesion in anatomy.faint_lesions:
        ki[lesion.voxels] = lesion.ki_per_min
        intercept[lesion.voxels] = (lesion.uptake_per_min - lesion.ki_per_min) * patlak_time_min
    return torch.from_numpy(parameters)


def _by_label(labels: Labels, values: dict[Tissue, float], default: float) -> Tensor:
    table = np.full(256, default, np.float32)
    table[list(values)] = list(values.values())
    return torch.from_numpy(table[labels])


def _attenuation(labels: Labels) -> Tensor:
    return _by_label(labels, _MU_PER_MM, 0.0096)


def _uptake(anatomy: Anatomy, scan: Scan, after_an_hour_bq_ml: NDArray[np.float64], rng: Generator) -> Tensor:
    """Each voxel's factors on its tissue's free and trapped activity."""
    shape, spacing_mm = anatomy.grid.shape, anatomy.grid.spacing_mm
    fine, coarse, other = (random_field(rng, shape, spacing_mm, scan.texture_mm * times) for times in (1, 3, 1.5))
    spread = scan.texture * _by_label(anatomy.labels, _TEXTURE, 1.0)
    shared = 0.6 * fine + 0.7 * coarse
    factors = torch.exp(spread * torch.stack([shared - 0.4 * other, shared + 0.4 * other]))
    if anatomy.suv is None:
        return factors
    matched = anatomy.suv / TYPICAL_SUV_PER_BQ_ML / after_an_hour_bq_ml.clip(1)[anatomy.labels]
    matched = torch.from_numpy(matched).float() * torch.exp(spread * 0.4 * torch.stack([-other, other]))
    return torch.where(torch.from_numpy(anatomy.labels < FIRST_LESION + anatomy.real_lesions), matched, factors)


def _calibrate(anatomy: Anatomy, scan: Scan, activity_bq_ml: NDArray[np.float64], rng: Generator) -> float:
    """The exposure that gives the last pass its noise level, found by trial on the liver's section."""
    labels, spacing_mm = np.tile(anatomy.liver_section, (32, 1, 1)), anatomy.grid.spacing_mm
    liver = ndimage.binary_erosion(anatomy.liver_section == Tissue.LIVER, iterations=round(10 / spacing_mm[-1]))
    activity, mu_per_mm = torch.from_numpy(activity_bq_ml[labels]).float(), _attenuation(labels)
    exposure = 1e-3
    for _ in range(4):
        image = scan.reconstruction(activity, mu_per_mm, torch.full((len(labels),), exposure), spacing_mm, rng)
        values = image[3:-3, liver]
        exposure *= float(values.var(dim=0).mean() / (values.mean() * PAPER_LIVER_NSTD * scan.noise_level) ** 2)
    return exposure


def _heart_slices(anatomy: Anatomy) -> slice:
    centre = int(anatomy.mask(Tissue.MYOCARDIUM).sum(axis=(1, 2)).argmax())
    half = round(_EARLY_BED_MM / 2 / anatomy.grid.spacing_mm[0])
    return slice(max(centre - half, 0), min(centre + half, anatomy.grid.shape[0]))
