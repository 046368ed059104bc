"""Measures of a denoiser against a simulation's truth."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pgssd.models.virtual_lesions import VOLUMES_ML
from pgssd.study.frames import Array, Mask
from pgssd.training.simulator.anatomy import Anatomy
from pgssd.training.simulator.tissues import FIRST_LESION

SIZE_CLASSES = tuple(VOLUMES_ML)


def rmse(ki: Array, true_ki: Array, mask: Mask) -> float:
    return float(np.sqrt(np.mean(np.square(ki[mask] - true_ki[mask]), dtype=float)))


def ki_gain(conventional_ki: Array, denoised_ki: Array, true_ki: Array, body: Mask) -> float:
    """The RMSE of conventional Ki over that of denoised Ki."""
    return rmse(conventional_ki, true_ki, body) / rmse(denoised_ki, true_ki, body)


def lesion_volumes_ml(anatomy: Anatomy) -> NDArray[np.float64]:
    return np.bincount(anatomy.labels.ravel())[FIRST_LESION:].astype(np.float64) * anatomy.grid.voxel_ml


def size_class(volume_ml: float) -> str:
    return SIZE_CLASSES[int(volume_ml >= 1) + int(volume_ml > 10)]


def lesion_means(volume: Array, anatomy: Anatomy) -> NDArray[np.float64]:
    inside = anatomy.labels >= FIRST_LESION
    numbers = anatomy.labels[inside] - FIRST_LESION
    return np.bincount(numbers, volume[inside]) / np.bincount(numbers)


def inner(mask: Mask, depth_mm: float, spacing_mm: Sequence[float]) -> Mask:
    """The voxels at least `depth_mm` inside a mask along every axis."""
    return ndimage.minimum_filter(mask, [2 * round(depth_mm / spacing) + 1 for spacing in spacing_mm], mode="constant")


def nstd(values: Array) -> NDArray[np.float64]:
    """The paper's equation 9: SD over mean along the last axis."""
    return values.std(axis=-1, dtype=float) / values.mean(axis=-1, dtype=float)


def nrss(frames: Array, residuals: Array) -> Array:
    """The paper's equation 8 as printed, per voxel. Times the squared pass count, it is relative to the mean frame."""
    return np.square(residuals).mean(axis=0) / np.square(frames.sum(axis=0)).clip(1e-12)


def share_kept(curve: NDArray[np.float64], true_curve: NDArray[np.float64]) -> float:
    """The projection of a curve on the true one."""
    return float(curve @ true_curve / (true_curve @ true_curve))
