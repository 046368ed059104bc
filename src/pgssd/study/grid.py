"""Where voxels lie in the patient."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Grid:
    """A regular grid with axes (slice, row, column) in DICOM's patient coordinates (LPS, mm).

    Slices ascend along the normal of `orientation`, which is ImageOrientationPatient. `origin_mm` is the centre of
    the first voxel.
    """

    shape: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]
    origin_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)
    orientation: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)

    @property
    def voxel_ml(self) -> float:
        return math.prod(self.spacing_mm) / 1000

    @property
    def directions(self) -> NDArray[np.float64]:
        """One unit vector per array axis, as the rows of a 3 x 3 matrix."""
        along_row, along_column = np.reshape(self.orientation, (2, 3))
        return np.array([np.cross(along_row, along_column), along_column, along_row])

    def position_mm(self, index: tuple[float, float, float] | NDArray[np.float64]) -> NDArray[np.float64]:
        """The patient coordinates of one (slice, row, column) index, or of an array of them."""
        return np.asarray(self.origin_mm) + (np.asarray(index) * self.spacing_mm) @ self.directions


def sphere_radius_mm(volume_ml: float) -> float:
    return (volume_ml * 750 / np.pi) ** (1 / 3)
