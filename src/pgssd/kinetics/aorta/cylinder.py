"""The aorta as a blurred cylinder in a smooth background, which corrects it for partial volume and spill-in.

A voxel at distance r from the axis holds blood x D(r) + background x (1 - D(r)), where D is a disc blurred by a
Gaussian. The background varies around the vessel and along it. The axis, the diameter and the blur are fitted once,
and the background in every pass.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize, special

from pgssd.kinetics.aorta.curve import Points, RegionCurve, Voxels, read_voxels
from pgssd.smoothing import FWHM_PER_SIGMA
from pgssd.study import Study
from pgssd.study.grid import Grid
from pgssd.volumes import to_index

Values = NDArray[np.float64]

_DIAMETER_MM = (11.0, 52.0)
_MOST_BLUR_MM = 15.0
_SCANNER_MM = 6.0
_BLUR_PRIOR = 40.0
"""A thin vessel's blur and diameter are hard to tell apart, so the blur is drawn to what is usual for the voxels.

A sharper blur must outweigh the noise. A wider one must outweigh all misfit, since a neighbour can mimic it.
"""

_SURROUND_MM = 14.0
_CORE = 0.5
"""The part of the radius that is read."""

_LEAST_CONTRAST = 0.25
_MOST_VOXELS = 5000
_SHIFT_COST_PER_MM = 0.02


@dataclass(frozen=True, eq=False)
class Cylinder:
    """`axis_mm` is a line through the slices, and `blur_mm` the FWHM of the images' resolution."""

    axis_mm: Points
    diameter_mm: float
    blur_mm: float

    @property
    def recovery(self) -> float:
        """The share of the blood's activity that the core shows."""
        return float(self._disc(_CORE * self.diameter_mm / 2 * np.sqrt(np.linspace(0, 1, 9))).mean())

    def sample(self, study: Study) -> RegionCurve | None:
        """The corrected curve of the core, or nothing if the study misses the cylinder."""
        voxels = _voxels_near(self.axis_mm, study.grid, self.diameter_mm / 2 + _SURROUND_MM)
        if len(voxels) < 100:
            return None
        values = read_voxels(study, voxels).astype(float).T
        radii_mm, design = self._design(study.grid.position_mm(voxels.astype(float)))
        core = radii_mm <= max(_CORE * self.diameter_mm / 2, np.partition(radii_mm, 4)[4])
        background, shares = np.linalg.lstsq(design, values, rcond=1e-6)[0][1:], design[core].mean(axis=0)
        return RegionCurve.of(study, voxels[core], (values[core].mean(axis=0) - shares[1:] @ background) / shares[0])

    def _disc(self, radii_mm: Values) -> Values:
        sigma_mm, table_mm = self.blur_mm / FWHM_PER_SIGMA, np.arange(0, self.diameter_mm / 2 + 20, 0.25)
        table = special.chndtr((self.diameter_mm / 2 / sigma_mm) ** 2, 2, (table_mm / sigma_mm) ** 2)
        return np.interp(radii_mm, table_mm, table)

    def _design(self, points_mm: Points) -> tuple[Values, Values]:
        """Each point's distance from the axis, and the model's terms there: the blood's, then the background's."""
        offsets_mm = points_mm - _at_level(self.axis_mm, points_mm[:, 2])
        course = self.axis_mm[-1] - self.axis_mm[0]
        along_mm = offsets_mm @ course / max(float(np.linalg.norm(course)), 1e-9)
        radii_mm = np.sqrt(np.maximum((offsets_mm**2).sum(axis=1) - along_mm**2, 1e-9))
        x, y = offsets_mm[:, :2].T / radii_mm
        disc = self._disc(radii_mm)
        around = np.array([np.ones_like(x), x, y, x * y, x * x - y * y]) * (1 - disc)
        return radii_mm, np.vstack([disc, *(around * term for term in _along(points_mm[:, 2]))]).T


def fit_cylinder(study: Study, line_mm: Points, *, search_mm: float = 0.0) -> Cylinder | None:
    """The vessel along a line, or within `search_mm` of it. Nothing, if no vessel stands out from its background."""
    line_mm = line_mm[np.argsort(line_mm[:, 2])]
    times_min = study.middle_min.mean(axis=1)
    weights = (1 - (times_min - times_min.mean()) / times_min.std()) / len(times_min)  # Blood stands out early.
    if search_mm:
        line_mm = _recentred(study, line_mm, weights, search_mm)
    cylinder: Cylinder | None = Cylinder(line_mm, 26.0, 8.0)
    for _ in range(2):
        cylinder = cylinder and _refined(study, cylinder, weights)
    return cylinder


def _refined(study: Study, start: Cylinder, weights: Values) -> Cylinder | None:
    voxels = _voxels_near(start.axis_mm, study.grid, start.diameter_mm / 2 + _SURROUND_MM)
    if len(voxels) < 100:
        return None
    voxels = np.random.default_rng(0).permutation(voxels)[:_MOST_VOXELS]
    values, points_mm = read_voxels(study, voxels), study.grid.position_mm(voxels.astype(float))
    values /= max(float(np.abs(values).mean()), 1e-9)
    image = weights @ values
    noise = np.linalg.norm(weights) * np.median(np.diff(values, 2, axis=0).std(axis=1)) / np.sqrt(6)
    bends = _along(start.axis_mm[:, 2])

    def cylinder(parameters: Values) -> Cylinder:
        shift_mm = np.c_[bends.T @ parameters[2:].reshape(-1, 2), np.zeros(len(start.axis_mm))]
        return replace(
            start, axis_mm=start.axis_mm + shift_mm, diameter_mm=float(parameters[0]), blur_mm=float(parameters[1])
        )

    def solve(parameters: Values) -> tuple[Values, Values]:
        design = cylinder(parameters)._design(points_mm)[1]
        levels = np.linalg.solve(design.T @ design + 1e-6 * np.eye(design.shape[1]), design.T @ image).astype(float)
        return levels, design @ levels - image

    least_blur_mm, shifts = 0.7 * min(study.grid.spacing_mm[1:]), np.full(2 * len(bends), 5.0)
    low = np.r_[_DIAMETER_MM[0], least_blur_mm, -shifts]
    high = np.r_[_DIAMETER_MM[1], max(_MOST_BLUR_MM, 2 * least_blur_mm), shifts]
    first = np.clip(np.r_[start.diameter_mm, start.blur_mm, 0 * shifts], low + 0.1, high - 0.1)
    usual_blur_mm = np.hypot(_SCANNER_MM, 2 * min(study.grid.spacing_mm[1:]))

    def misfit(parameters: Values) -> Values:
        residuals, excess = solve(parameters)[1], np.log(parameters[1] / usual_blur_mm)
        return np.r_[residuals, _BLUR_PRIOR * excess * (residuals.std() if excess > 0 else noise)]

    best = optimize.least_squares(misfit, first, bounds=(low, high), ftol=1e-4, max_nfev=15).x
    blood, background = solve(best)[0][:2]
    stands_out = blood > 0 and background < (1 - _LEAST_CONTRAST) * blood and best[0] < _DIAMETER_MM[1] - 2
    return cylinder(best) if stands_out else None


def _recentred(study: Study, line_mm: Points, weights: Values, search_mm: float) -> Points:
    """The line, moved across the slices to the nearest clear tube."""
    steps_mm = np.arange(-search_mm - 20, search_mm + 21, 2.0)
    offsets_mm = np.stack(np.meshgrid(steps_mm, steps_mm, [0.0], indexing="ij"), axis=-1)[:, :, 0]
    indices = to_index((line_mm[:, None, None] + offsets_mm).reshape(-1, 3), study.grid).round().astype(int)
    values = weights @ read_voxels(study, indices.clip(0, np.subtract(study.grid.shape, 1)))
    section = values.reshape(len(line_mm), len(steps_mm), -1).mean(axis=0)
    ridge = ndimage.gaussian_filter(section, 3) - ndimage.gaussian_filter(section, 6)
    distances_mm = np.linalg.norm(offsets_mm, axis=-1)
    merit = np.where(distances_mm <= search_mm, ridge * (1 - _SHIFT_COST_PER_MM * distances_mm), -np.inf)
    return line_mm + offsets_mm.reshape(-1, 3)[merit.argmax()]


def _along(levels_mm: Values) -> Values:
    """Polynomials in the level: a constant for a short piece, and up to a parabola for a long one."""
    length_mm = float(np.ptp(levels_mm))
    position = (levels_mm - (levels_mm.min() + levels_mm.max()) / 2) / max(length_mm / 2, 1)
    return np.polynomial.legendre.legvander(position, min(int(length_mm / 25), 2)).T


def _at_level(line_mm: Points, levels_mm: Values) -> Points:
    return np.column_stack([np.interp(levels_mm, line_mm[:, 2], axis) for axis in line_mm.T])


def _voxels_near(line_mm: Points, grid: Grid, reach_mm: float) -> Voxels:
    indices, reach = to_index(line_mm, grid), np.r_[0, reach_mm / np.array(grid.spacing_mm[1:])]
    low = np.maximum((indices.min(axis=0) - reach).round(), 0).astype(int)
    high = np.minimum((indices.max(axis=0) + reach).round() + 1, grid.shape).astype(int)
    voxels = np.indices(np.maximum(high - low, 0).tolist()).reshape(3, -1).T + low
    points_mm = grid.position_mm(voxels.astype(float))
    return voxels[np.linalg.norm((points_mm - _at_level(line_mm, points_mm[:, 2]))[:, :2], axis=1) <= reach_mm]
