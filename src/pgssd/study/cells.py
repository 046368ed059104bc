"""A coarse grid over the body, for quantities that vary slowly."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgssd.runtime.threads import in_threads
from pgssd.smoothing import FWHM_PER_SIGMA, blur, sigma_voxels
from pgssd.study.body import bounding_box, sum_cells
from pgssd.study.frames import Array, Mask
from pgssd.study.grid import Grid

Layer = tuple[slice, slice, slice]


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

    def layers(self) -> Iterator[Layer]:
        """The voxels of each layer of cells."""
        (slices, rows, columns), depth = self.box, self.voxels[0]
        for first in range(slices.start, slices.stop, depth):
            yield slice(first, min(first + depth, slices.stop)), rows, columns

    def means(self, channels: int, values: Callable[[Layer], Array]) -> Tensor:
        """Each cell's mean, with axes (channel, slice, row, column). `values` gives a layer's voxels, in threads."""
        layers, means = list(self.layers()), np.empty((channels, *self.shape), np.float32)
        counts = sum_cells(np.ones([part.stop - part.start for part in self.box[1:]], np.float32), self.voxels[1:])

        def average(index: int) -> None:
            voxels = values(layers[index])
            means[:, index] = sum_cells(voxels.sum(axis=1), self.voxels[1:]) / (counts * voxels.shape[1])

        in_threads(average, range(len(layers)))
        return torch.from_numpy(means)

    def smooth(self, volumes: Tensor, sigma_mm: float) -> Tensor:
        return blur(volumes, sigma_voxels(sigma_mm * FWHM_PER_SIGMA, self.spacing_mm))
