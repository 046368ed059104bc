"""A body as labelled voxels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pgssd.smoothing import blur
from pgssd.study.frames import Array, Mask
from pgssd.study.grid import Grid
from pgssd.training.simulator.tissues import FIRST_LESION, Tissue

Labels = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class FaintLesion:
    """A change of some `voxels` that lies on the Patlak line and leaves their tissue's own kinetics in place.

    It changes Ki by `ki_per_min`, and the mean frame as much as a Ki of `uptake_per_min` alone would. The intercept
    makes up the difference.
    """

    kind: str
    ki_per_min: float
    uptake_per_min: float
    voxels: tuple[NDArray[np.intp], ...]


@dataclass(frozen=True, eq=False)
class Anatomy:
    """`labels` holds a Tissue or a lesion's number, on `grid`, feet first in the array.

    `liver_section` is one slice through the liver, on which the noise level is set even where the grid misses it.
    `suv` is an uptake pattern that the tissues and the first `real_lesions` match after an hour, in place of a random
    texture.
    """

    labels: Labels
    grid: Grid
    liver_section: Labels
    suv: Array | None = None
    real_lesions: int = 0
    faint_lesions: tuple[FaintLesion, ...] = ()

    @property
    def lesion_count(self) -> int:
        return max(int(self.labels.max()) + 1 - FIRST_LESION, 0)

    def mask(self, *tissues: Tissue) -> Mask:
        return np.isin(self.labels, tissues)


def centred_grid(shape: Sequence[int], spacing_mm: Sequence[float]) -> Grid:
    (slices, rows, columns), (axial, down, across) = shape, spacing_mm
    origin_mm = (-(columns - 1) * across / 2, -(rows - 1) * down / 2, -(slices - 1) * axial)
    return Grid((slices, rows, columns), (axial, down, across), origin_mm)


def random_field(rng: Generator, shape: Sequence[int], spacing_mm: Sequence[float], scale_mm: float) -> Tensor:
    """A smooth Gaussian field of unit variance, with features about `scale_mm` wide."""
    knots = [int(2 * size * spacing / scale_mm) + 6 for size, spacing in zip(shape, spacing_mm, strict=True)]
    coarse = blur(torch.from_numpy(rng.standard_normal(knots, np.float32)), 0.85)[2:-2, 2:-2, 2:-2]
    field = functional.interpolate(coarse[None, None], tuple(shape), mode="trilinear", align_corners=True)[0, 0]
    return field / 0.175
