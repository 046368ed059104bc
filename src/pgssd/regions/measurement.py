"""What is measured in a region."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from pgssd.kinetics.input_error import InputError
from pgssd.kinetics.patlak import Patlak, PatlakMaps
from pgssd.masks import Region
from pgssd.study import Study
from pgssd.study.body_map import Map
from pgssd.study.frames import Array
from pgssd.study.grid import Grid

Curve = NDArray[np.float64]
"""One value per fitted pass."""

PEAK_RADIUS_MM = (3000 / (4 * np.pi)) ** (1 / 3)
"""That of a sphere of 1 ml."""

MAX_CHANGE = 0.15
LEAST_CHANGE_PER_MIN = 0.0005
"""A quarter of resting muscle's Ki. In the blood pool, whose Ki is 0, any change is a large share."""

_SUBDIVISIONS = 7
_SPOT_REACH_MM = 5.0


@dataclass(frozen=True, eq=False)
class Values:
    """A region in one set of frames, denoised or not. SUV is that of the last fitted pass.

    `ki_input_error` is half the 95% interval that the input function leaves around the mean Ki, in the unit of Ki.
    """

    activity_bq_ml: Curve
    suv_mean: float | None
    suv_max: float | None
    ki_mean_per_min: float
    ki_peak_per_min: float
    ki_max_per_min: float
    intercept_mean: float
    ki_se_per_min: float | None
    mrglu_umol_min_100ml: float | None
    ki_input_error: float


@dataclass(frozen=True, eq=False)
class Measured:
    """A region with at least one voxel. Times and the input are averaged over its voxels, as the activity is.

    `denoised` describes the series that are written, so it is `conventional` where those are not denoised.
    """

    region: Region
    volume_ml: float
    centre_mm: NDArray[np.float64]
    time_min: Curve
    integral_bq_min_ml: Curve
    plasma_bq_ml: Curve
    conventional: Values
    denoised: Values

    @property
    def disagrees(self) -> bool:
        """Whether denoising changed the mean Ki by much, and by more than noise explains."""
        before, after = self.conventional.ki_mean_per_min, self.denoised.ki_mean_per_min
        noise = 3 * (self.conventional.ki_se_per_min or np.inf)
        return abs(after - before) > max(MAX_CHANGE * abs(before), noise, LEAST_CHANGE_PER_MIN)


def measure_values(
    regions: Sequence[Region],
    study: Study,
    maps: PatlakMaps[Map],
    errors: Sequence[float],
    input_error: InputError,
    mrglu_per_ki: float | None,
) -> list[Values]:
    """The regions in some frames and their maps. Each image is read once, however many regions cross it.

    `errors` are the standard errors of their mean Ki, which are 0 for unknown outside the body.
    """
    totals, maxima = np.zeros((len(regions), len(study.pass_numbers))), np.full(len(regions), -np.inf)
    for index in range(study.grid.shape[0]):
        crossing = [n for n, region in enumerate(regions) if region.box[0].start <= index < region.box[0].stop]
        images = study.frames.block(slice(index, index + 1))[:, 0] if crossing else np.empty(0)
        for n in crossing:
            slices, rows, columns = regions[n].box
            voxels = images[:, rows, columns][:, regions[n].inside[index - slices.start]]
            totals[n] += voxels.sum(axis=1, dtype=float)
            maxima[n] = voxels[-1].max(initial=maxima[n])

    values, suv, sphere = [], study.suv_per_bq_ml, _sphere(study.grid)
    for region, total, maximum, error in zip(regions, totals, maxima, errors, strict=True):
        ki, intercept = (volume[region.box][region.inside] for volume in (maps.ki_per_min, maps.intercept))
        ki_mean, intercept_mean = float(ki.mean(dtype=float)), float(intercept.mean(dtype=float))
        values.append(
            Values(
                activity_bq_ml=total / ki.size,
                suv_mean=suv and float(suv * total[-1] / ki.size),
                suv_max=suv and float(suv * maximum),
                ki_mean_per_min=ki_mean,
                ki_peak_per_min=_peak(maps.ki_per_min, region, sphere),
                ki_max_per_min=float(ki.max()),
                intercept_mean=intercept_mean,
                ki_se_per_min=error or None,
                mrglu_umol_min_100ml=mrglu_per_ki and 100 * mrglu_per_ki * ki_mean,
                ki_input_error=input_error.ki_per_min(ki_mean, intercept_mean),
            )
        )
    return values


def locate(fitted: Study, patlak: Patlak, region: Region, conventional: Values, denoised: Values) -> Measured:
    """A region's values with its place and its times."""
    voxels, slices = np.argwhere(region.inside), region.box[0]
    shares = region.inside.sum(axis=(1, 2)) / len(voxels)
    integral, plasma = np.einsum("s,spk->kp", shares, patlak.design[slices].numpy())
    centre_mm = fitted.grid.position_mm(voxels.mean(axis=0) + [part.start for part in region.box])
    volume_ml, time_min = len(voxels) * fitted.grid.voxel_ml, fitted.middle_min[:, slices] @ shares
    return Measured(region, volume_ml, centre_mm, time_min, integral, plasma, conventional, denoised)


def hot_spots(ki_per_min: Array, fitted: Study, count: int = 3) -> list[Region]:
    """A box of about 2 ml on the highest Ki in each part of the body's length, to plot where no region is given."""
    body, grid, spots = fitted.survey.body, fitted.grid, list[Region]()
    reach = np.round(_SPOT_REACH_MM / np.array(grid.spacing_mm)).astype(int)
    for part in filter(len, np.array_split(np.flatnonzero(body.any(axis=(1, 2))), count)):
        index = max(part, key=lambda index: ki_per_min[index][body[index]].max())
        image = np.where(body[index], ki_per_min[index], -np.inf)
        centre = np.array([index, *np.unravel_index(image.argmax(), image.shape)])
        low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, grid.shape)
        name = "At ({:.0f}, {:.0f}, {:.0f}) mm".format(*grid.position_mm(centre))
        spots.append(Region(len(spots) + 1, name, tuple(map(slice, low, high)), np.ones(high - low, bool)))
    return spots


def _sphere(grid: Grid) -> Array:
    """Each voxel's share of a 1 ml sphere about the middle one."""
    reaches = [int(PEAK_RADIUS_MM / spacing + 0.5) for spacing in grid.spacing_mm]
    within = (np.arange(_SUBDIVISIONS) + 0.5) / _SUBDIVISIONS - 0.5
    squares = [
        (np.add.outer(np.arange(-reach, reach + 1), within) * spacing) ** 2
        for reach, spacing in zip(reaches, grid.spacing_mm, strict=True)
    ]
    counts = (np.add.outer(np.add.outer(*squares[:2]), squares[2]) <= PEAK_RADIUS_MM**2).sum(axis=(1, 3, 5))
    return (counts / counts.sum()).astype(np.float32)


def _peak(volume: Map, region: Region, sphere: Array) -> float:
    """The highest mean of a sphere centred on one of the region's voxels. Beyond the grid, its edge is repeated."""
    indices = [
        np.arange(part.start - width // 2, part.stop + width // 2).clip(0, size - 1)
        for part, width, size in zip(region.box, sphere.shape, volume.shape, strict=True)
    ]
    box = volume[tuple(slice(index[0], index[-1] + 1) for index in indices)]
    shape = [fft.next_fast_len(len(index), real=True) for index in indices]
    spectrum = fft.rfftn(box[np.ix_(*(index - index[0] for index in indices))], shape) * fft.rfftn(sphere, shape)
    whole = tuple(slice(width - 1, len(index)) for width, index in zip(sphere.shape, indices, strict=True))
    return float(fft.irfftn(spectrum, shape)[whole][region.inside].max())
