"""Arrays on a grid as SimpleITK images."""

from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from pgssd.study.grid import Grid


def to_image(array: NDArray[Any], grid: Grid) -> sitk.Image:
    """A copy of an array with axes (slice, row, column), placed in the patient as its grid is."""
    image = sitk.GetImageFromArray(array.view("uint8") if array.dtype == bool else array)
    image.SetOrigin(tuple(map(float, grid.origin_mm)))
    image.SetSpacing(tuple(map(float, grid.spacing_mm[::-1])))
    image.SetDirection(grid.directions[::-1].T.ravel().tolist())
    return image


def to_index(position_mm: NDArray[np.float64], grid: Grid) -> NDArray[np.float64]:
    """The fractional (slice, row, column) indices of points in patient coordinates."""
    return (position_mm - grid.origin_mm) @ grid.directions.T / grid.spacing_mm
