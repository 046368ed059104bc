"""The curve of a few voxels, sampled at their own slices' times."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pgssd.kinetics.input_function import InputFunction, Times
from pgssd.study import Study
from pgssd.study.frames import Mask
from pgssd.volumes import to_index

Points = NDArray[np.float64]
"""Patient coordinates (LPS, mm), with axes (point, 3)."""

Voxels = NDArray[np.int_]
"""Indices, with axes (voxel, 3)."""

_OUTLIER = 0.2
_OUTLIER_MADS = 7.0
_BEND, _BEND_MIN = 0.5, 10.0


@dataclass(frozen=True, eq=False)
class RegionCurve:
    """The activity at `points_mm` in each pass.

    `start_min` and `duration_min` have axes (pass, slice) for the sampled slices, and `shares` weighs those slices.
    """

    points_mm: Points
    pass_numbers: NDArray[np.int_]
    activity_bq_ml: NDArray[np.float64]
    start_min: Times
    duration_min: Times
    shares: NDArray[np.float64]

    @classmethod
    def of(cls, study: Study, voxels: Voxels, activity_bq_ml: NDArray[np.float64]) -> "RegionCurve":
        slices, counts = np.unique(voxels[:, 0], return_counts=True)
        return cls(
            study.grid.position_mm(voxels.astype(float)),
            np.array(study.pass_numbers),
            activity_bq_ml,
            study.start_min[:, slices],
            study.duration_min[:, slices],
            counts / len(voxels),
        )

    @property
    def time_min(self) -> Times:
        return (self.start_min + self.duration_min / 2) @ self.shares

    @property
    def end_min(self) -> Times:
        return (self.start_min + self.duration_min).max(axis=1)

    def expected(self, function: InputFunction) -> NDArray[np.float64]:
        """What an input function gives when it is sampled as these voxels are."""
        return function.frame_means(self.start_min, self.duration_min)[1] @ self.shares

    def scaled(self, factors: NDArray[np.float64]) -> "RegionCurve":
        return replace(self, activity_bq_ml=self.activity_bq_ml * factors)

    def select(self, passes: Mask) -> "RegionCurve":
        activity, start, duration = (part[passes] for part in (self.activity_bq_ml, self.start_min, self.duration_min))
        return RegionCurve(self.points_mm, self.pass_numbers[passes], activity, start, duration, self.shares)

    def of_passes(self, study: Study) -> "RegionCurve":
        return self.select(np.isin(self.pass_numbers, study.pass_numbers))

    def log_ratio(self, reference: NDArray[np.float64] | float) -> NDArray[np.float64]:
        return np.log(np.maximum(self.activity_bq_ml / np.maximum(reference, 1e-9), 1e-9))

    def trend_per_min(self, reference: NDArray[np.float64] | float = 1.0) -> tuple[float, float]:
        """The slope of log(activity / reference) and its standard error, without a pass far off that line."""
        logs, time_min = self.log_ratio(reference), self.time_min
        kept = on_line(time_min, logs)
        (slope, _), covariance = np.polyfit(time_min[kept], logs[kept], 1, cov=True)
        return float(slope), float(np.sqrt(covariance[0, 0]))


def on_line(time_min: Times, logs: NDArray[np.float64], least: float | NDArray[np.float64] = _OUTLIER) -> Mask:
    """The values near a repeated-median line through them all, or within `least` of it.

    Among fewer than six, an outlier cannot be told. Early values may bend away from the line.
    """
    if len(logs) < 6:
        return np.ones(len(logs), bool)
    spans_min = time_min - time_min[:, None]
    slope = np.median(np.nanmedian((logs - logs[:, None]) / np.where(spans_min == 0, np.nan, spans_min), axis=1))
    residuals = np.abs(logs - slope * time_min - np.median(logs - slope * time_min))
    return residuals < np.maximum(least, _OUTLIER_MADS * np.percentile(residuals, 60)) + _BEND * np.exp(
        -time_min / _BEND_MIN
    )


def read_voxels(study: Study, voxels: Voxels) -> NDArray[np.float32]:
    """The activity with axes (pass, voxel)."""
    values = np.empty((len(study.pass_numbers), len(voxels)), np.float32)
    for index in np.unique(voxels[:, 0]):
        inside = voxels[:, 0] == index
        low, high = voxels[inside, 1:].min(axis=0), voxels[inside, 1:].max(axis=0) + 1
        block = study.frames.block(slice(index, index + 1), *map(slice, low, high))
        rows, columns = (voxels[inside, 1:] - low).T
        values[:, inside] = block[:, 0, rows, columns]
    return values


def sample_points(study: Study, points_mm: Points) -> RegionCurve | None:
    """The mean curve of the voxels nearest to the points, or nothing if the study holds none of them."""
    voxels = np.unique(to_index(points_mm, study.grid).round().astype(int), axis=0)
    voxels = voxels[((voxels >= 0) & (voxels < study.grid.shape)).all(axis=1)]
    return RegionCurve.of(study, voxels, read_voxels(study, voxels).mean(axis=1, dtype=float)) if len(voxels) else None
