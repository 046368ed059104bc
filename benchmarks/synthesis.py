"""Large studies that are made an image at a time, for timing. The simulator would hold all of them in memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pgssd.dicom.reader import read_study
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.kinetics.resolve import resolve_input
from pgssd.settings import Settings
from pgssd.study import Study
from pgssd.study.body import bounding_box
from pgssd.study.frames import ALL, Array, Frames
from pgssd.training.simulator import Protocol
from pgssd.training.simulator.anatomy import centred_grid

_NOISE_BQ_ML = 1000.0
"""The standard deviation at 5 kBq/ml, in a pass of five minutes."""

_AIR_BQ_ML = 15.0
_SLIP_ROWS = 2


@dataclass(frozen=True)
class Padded(Frames):
    """Frames in the middle of a square matrix, with noise of up to `air_bq_ml` added."""

    base: Frames
    matrix: int
    air_bq_ml: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.base.shape[:2], self.matrix, self.matrix)

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        image = self.base.image(pass_index, slice_index)
        spare = np.subtract(self.matrix, image.shape)
        image = np.pad(image, np.transpose([spare // 2, spare - spare // 2]))
        if self.air_bq_ml:
            image += self.air_bq_ml * np.random.default_rng([pass_index, slice_index]).random(image.shape, np.float32)
        return image[rows, columns]


@dataclass(frozen=True)
class _Kinetic(Frames):
    """Ki and the intercept under a `design` with axes (2, pass, slice), and smooth noise."""

    parameters: Array
    design: NDArray[np.float64]
    first_moved: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.design.shape[1], *self.parameters.shape[1:])

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        mean = np.einsum("k,kyx->yx", self.design[:, pass_index, slice_index], self.parameters[:, slice_index]).clip(0)
        white = sum(np.random.default_rng([pass_index, slice_index + n, 1]).normal(size=mean.shape) for n in range(2))
        noise = ndimage.gaussian_filter(white, 0.9)
        noise *= _NOISE_BQ_ML / noise.std() * np.sqrt(mean / 5000 * self.shape[0] / 14)
        image = np.roll((mean + noise).clip(0), _SLIP_ROWS * (pass_index >= self.first_moved), axis=0)
        return image.astype(np.float32)[rows, columns]


def rescan(reference: Path, passes: int, slices: slice, matrix: int, steps: tuple[int, int], untidy: bool) -> Study:
    """The study in a folder, fitted and then scanned again from 20 to 90 min."""
    original = read_study(reference)
    function = resolve_input(original, original, reference, Settings()).function
    maps = fit_maps(original.frames, Patlak.for_study(original, function))
    box, voxel = (slices, *bounding_box(original.survey.body, margin=6)[1:]), (steps[0], steps[1], steps[1])
    kept = tuple(slice(None, None, step) for step in voxel)
    parameters = np.stack([ndimage.gaussian_filter(one[box], 0.8)[kept] for one in (maps.ki_per_min, maps.intercept)])
    grid = centred_grid((parameters.shape[1], matrix, matrix), tuple(np.multiply(voxel, original.grid.spacing_mm)))
    timing = Protocol(pass_min=(70 / passes,) * passes).timing(grid.shape[0], grid.spacing_mm[0])
    frames = _Kinetic(parameters, np.stack(function.frame_means(*timing)), passes - 2 * untidy)
    return Study(Padded(frames, matrix, _AIR_BQ_ML * untidy), grid, *timing, tuple(range(1, passes + 1)))
