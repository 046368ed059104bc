"""The blood curve in the images: the centre of the aorta, sampled at its own slices' times."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pgssd.kinetics.input_function import InputFunction, Times
from pgssd.study import Study
from pgssd.study.body import bounding_box
from pgssd.study.frames import Mask
from pgssd.study.grid import Grid
from pgssd.volumes import to_index

Points = NDArray[np.float64]
"""Patient coordinates (LPS, mm), with axes (point, 3)."""

_CORE_DEPTH = 0.65


@dataclass(frozen=True, eq=False)
class AortaCurve:
    """Whole-blood activity in each pass, as the mean over `points_mm`.

    `start_min` and `duration_min` have axes (pass, slice) for the sampled slices, and `shares` weighs those slices.
    """

    points_mm: Points
    pass_numbers: NDArray[np.int_]
    blood_bq_ml: NDArray[np.float64]
    start_min: Times
    duration_min: Times
    shares: NDArray[np.float64]

    def scaled(self, factors: NDArray[np.float64]) -> "AortaCurve":
        return replace(self, blood_bq_ml=self.blood_bq_ml * factors)

    @property
    def time_min(self) -> Times:
        return (self.start_min + self.duration_min / 2) @ self.shares

    @property
    def end_min(self) -> Times:
        return (self.start_min + self.duration_min).max(axis=1)

    def expected(self, function: InputFunction) -> NDArray[np.float64]:
        """What an input function gives when it is sampled as the aorta is."""
        return function.frame_means(self.start_min, self.duration_min)[1] @ self.shares

    def select(self, passes: Mask) -> "AortaCurve":
        blood, start, duration = (part[passes] for part in (self.blood_bq_ml, self.start_min, self.duration_min))
        return AortaCurve(self.points_mm, self.pass_numbers[passes], blood, start, duration, self.shares)

    def trend_per_min(self, reference: NDArray[np.float64] | float = 1.0) -> tuple[float, float]:
        """The slope of log(aorta / reference), and its standard error from the scatter about that line."""
        logs = np.log(np.maximum(self.blood_bq_ml / reference, 1e-9))
        (slope, _), covariance = np.polyfit(self.time_min, logs, 1, cov=True)
        return float(slope), float(np.sqrt(covariance[0, 0]))


def centre_of(mask: Mask, grid: Grid) -> Points:
    """The voxels deep inside a mask, which partial volume spares. A mask of a few voxels is kept whole."""
    box = bounding_box(mask)
    padded = np.pad(mask[box], ((0, 0), (1, 1), (1, 1)))
    depth = np.stack([ndimage.distance_transform_edt(image, grid.spacing_mm[1:]) for image in padded])[:, 1:-1, 1:-1]
    deepest = depth.max(axis=(1, 2))
    core = depth >= _CORE_DEPTH * np.percentile(deepest[deepest > 0], 75)
    return grid.position_mm(np.argwhere(core) + np.array([part.start for part in box]))


def sample_aorta(study: Study, points_mm: Points) -> AortaCurve | None:
    """The curve of the voxels nearest to the points, or nothing if the study holds none of them."""
    voxels = np.unique(to_index(points_mm, study.grid).round().astype(int), axis=0)
    voxels = voxels[((voxels >= 0) & (voxels < study.grid.shape)).all(axis=1)]
    if not len(voxels):
        return None
    slices, counts = np.unique(voxels[:, 0], return_counts=True)
    total = np.zeros(len(study.pass_numbers))
    for index in slices:
        inside = voxels[voxels[:, 0] == index, 1:]
        low, high = inside.min(axis=0), inside.max(axis=0) + 1
        block = study.frames.block(slice(index, index + 1), *map(slice, low, high))
        rows, columns = (inside - low).T
        total += block[:, 0, rows, columns].sum(axis=1, dtype=float)
    return AortaCurve(
        study.grid.position_mm(voxels.astype(float)),
        np.array(study.pass_numbers),
        total / len(voxels),
        study.start_min[:, slices],
        study.duration_min[:, slices],
        counts / len(voxels),
    )
