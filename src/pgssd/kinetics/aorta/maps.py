"""Coarse Patlak maps of the trunk, in which FDG's blood differs from tissue of the same brightness."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pgssd.kinetics.aorta.curve import Points
from pgssd.kinetics.input_function import InputFunction, feng
from pgssd.kinetics.patlak import Patlak, mix_rows
from pgssd.runtime.threads import in_threads
from pgssd.study import Study
from pgssd.study.body import CELL, sum_cells
from pgssd.study.frames import Array
from pgssd.study.grid import Grid

_CELL_MM = (8.0, 4.0, 4.0)
_HALF_BOX_MM = 124.0
_SMALLEST_MM = 140.0


@dataclass(frozen=True, eq=False)
class TrunkMaps:
    """The middle of the body on coarse cells, in units of the Feng curve `unit`.

    `mean` is the Patlak line at the middle of the scan and `trapped` the part of it that is due to Ki. `early` is the
    line at the scan's start or a little before, where blood stands out and noise is still moderate. `noise` holds
    nothing but noise, as strong as that of `trapped`. `middles_mm` is the trunk's middle in each slab.
    """

    grid: Grid
    unit: InputFunction
    early: Array
    mean: Array
    trapped: Array
    noise: Array
    middles_mm: Points

    def steps(self, offsets_mm: Points) -> NDArray[np.float64]:
        """Displacements in the patient as displacements within a slice."""
        return offsets_mm @ self.grid.directions.T / self.grid.spacing_mm * (0, 1, 1)

    def left_of_middle_mm(self, point_mm: NDArray[np.float64]) -> float:
        return float(point_mm[0] - self.middles_mm[np.abs(self.middles_mm[:, 2] - point_mm[2]).argmin(), 0])

    def smooth(self, volume: Array, along_mm: float, across_mm: float) -> Array:
        sigma = np.divide((along_mm, across_mm, across_mm), self.grid.spacing_mm)
        return ndimage.gaussian_filter(volume, sigma, mode="nearest", truncate=3)


def is_axial(grid: Grid) -> bool:
    return bool(abs(grid.directions[0, 2]) > 0.9)


def trunk_maps(study: Study) -> TrunkMaps | None:
    """The maps of undenoised passes after t*, or nothing if they cannot hold a trunk."""
    grid = study.grid
    if not is_axial(grid) or min(np.multiply(grid.shape, grid.spacing_mm)) < _SMALLEST_MM:
        return None
    if not study.survey.body.any():
        return None
    cell = np.maximum(np.round(np.divide(_CELL_MM, grid.spacing_mm)), 1).astype(int)
    middle = np.array(ndimage.center_of_mass(study.survey.body[::4].sum(axis=0) + 1e-9))
    reach = _HALF_BOX_MM / np.array(grid.spacing_mm[1:])
    low = np.r_[0, np.maximum(middle - reach, 0)].astype(int)
    shape = (np.r_[grid.shape[0], np.minimum(middle + reach, grid.shape[1:])].astype(int) - low) // cell
    rows, columns = map(slice, low[1:], (low + shape * cell)[1:])

    unit = feng(end_min=max(float((study.start_min + study.duration_min).max()), 60))
    patlak = Patlak.for_study(study, unit)
    ki, intercept, noise = parameters = np.empty((3, *shape), np.float32)
    solver = np.concatenate([patlak.solver_array, _noise_row(patlak)], axis=1)

    def fit(slab: int) -> None:
        slices = slice(slab * cell[0], (slab + 1) * cell[0])
        voxels = mix_rows(solver[slices], study.frames.block(slices, rows, columns))
        parameters[:, slab] = sum_cells(voxels, cell.tolist())[:, 0] / cell.prod()

    in_threads(fit, range(shape[0]))

    stretched_min = (patlak.design[..., 0] / patlak.design[..., 1]).mean(dim=0).numpy()
    middle_min = float(stretched_min.mean())
    early_min = max(middle_min - 1.6 * float(stretched_min.std()), 0)
    origin_mm, spacing_mm = grid.position_mm(low + (cell - 1) / 2), cell * grid.spacing_mm
    coarse = replace(grid, shape=tuple(shape), spacing_mm=tuple(spacing_mm), origin_mm=tuple(origin_mm))
    early, mean = intercept + ki * early_min, intercept + ki * middle_min
    middles_mm = _middles_mm(study, shape[0], cell[0])
    return TrunkMaps(coarse, unit, early, mean, ki * middle_min, noise * middle_min, middles_mm)


def _noise_row(patlak: Patlak) -> Array:
    """Weights on the passes that give 0 for any Patlak line, and as much noise as Ki has."""
    design, solver, weights = patlak.design.numpy(), patlak.solver.numpy(), patlak.weights.numpy()[:, None]
    row = np.sqrt(weights) * (-1.0) ** np.arange(weights.shape[-1])
    row -= row @ design @ solver
    variances = [(each**2 / weights).sum(axis=-1, keepdims=True) for each in (solver[:, :1], row)]
    return (row * np.sqrt(variances[0] / variances[1])).astype(np.float32)


def _middles_mm(study: Study, slabs: int, slices_per_slab: int) -> Points:
    """Thick parts weigh most, so an arm does not move the trunk's middle."""
    middles = np.zeros((slabs, 3))
    for slab in range(slabs):
        body = np.pad(study.survey.body[slab * slices_per_slab, ::CELL, ::CELL], 1)
        thickness = ndimage.distance_transform_cdt(body).astype(float) ** 2 + 1e-9
        middles[slab] = slab * slices_per_slab, *((np.array(ndimage.center_of_mass(thickness)) - 0.5) * CELL - 0.5)
    return study.grid.position_mm(middles)
