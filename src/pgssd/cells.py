"""A coarse grid over the body, for quantities that vary slowly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgssd.body import bounding_box
from pgssd.frames import Mask
from pgssd.grid import Grid
from pgssd.smoothing import FWHM_PER_SIGMA, blur, sigma_voxels


@dataclass(frozen=True)
class Cells:
    """The voxels of `box`, in groups of `voxels` along each axis. The last cell of an axis may be smaller."""

    box: tuple[slice, ...]
    voxels: tuple[int, ...]
    spacing_mm: tuple[float, ...]

    @classmethod
    def around(cls, body: Mask, grid: Grid, size_mm: float, *, margin_mm: float = 0.0) -> "Cells":
        voxels = tuple(max(round(size_mm / spacing), 1) for spacing in grid.spacing_mm)
        box = bounding_box(body, margin=round(margin_mm / min(grid.spacing_mm)))
        return cls(box, voxels, tuple(np.multiply(voxels, grid.spacing_mm).tolist()))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(-(-(part.stop - part.start) // size) for part, size in zip(self.box, self.voxels, strict=True))

    def layers(self) -> Iterator[tuple[slice, slice, slice]]:
        """The voxels of each layer of cells."""
        (slices, rows, columns), depth = self.box, self.voxels[0]
        for first in range(slices.start, slices.stop, depth):
            yield slice(first, min(first + depth, slices.stop)), rows, columns

    def mean(self, layer: Tensor) -> Tensor:
        """A layer's voxels, with axes (channel, slice, row, column), as cells with axes (channel, row, column)."""
        images = layer.mean(dim=1)
        return torch.nn.functional.avg_pool2d(images, self.voxels[1:], ceil_mode=True)

    def smooth(self, volumes: Tensor, sigma_mm: float) -> Tensor:
        return blur(volumes, sigma_voxels(sigma_mm * FWHM_PER_SIGMA, self.spacing_mm))
