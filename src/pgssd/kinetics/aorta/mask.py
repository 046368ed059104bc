"""Where a user's mask says that the aorta is."""

import numpy as np
from scipy import ndimage

from pgssd.kinetics.aorta.curve import Points
from pgssd.kinetics.aorta.search import STRETCH_MM
from pgssd.study.body import bounding_box
from pgssd.study.frames import Mask
from pgssd.study.grid import Grid

_CORE_DEPTH = 0.65
_STEEPEST = 0.6
"""How far a line may move across the slices, per mm along them."""


def centre_line(mask: Mask, grid: Grid) -> Points:
    """The widest straight stretch of the mask's hindmost tube, which in a whole aorta is the descending one."""
    box = bounding_box(mask)
    corner, centres, areas = np.array([part.start for part in box]), [], []
    for index in np.flatnonzero(mask[box].any(axis=(1, 2))):
        labels, _ = ndimage.label(mask[box][index], np.ones((3, 3)))
        sizes = np.bincount(labels.ravel())[1:]
        (large,) = np.nonzero(sizes >= sizes.max() / 4)
        parts = np.insert(np.array(ndimage.center_of_mass(labels > 0, labels, large + 1)), 0, index, axis=1)
        parts_mm = grid.position_mm(parts + corner)
        centres.append(parts_mm[hindmost := parts_mm[:, 1].argmax()])
        areas.append(sizes[large[hindmost]])
    line_mm, widths = np.array(centres), np.array(areas) / np.median(areas)
    if len(line_mm) < 3:
        return line_mm
    steps_mm = np.gradient(ndimage.gaussian_filter1d(line_mm, 6 / grid.spacing_mm[0], axis=0, mode="nearest"), axis=0)
    slopes = np.linalg.norm(steps_mm[:, :2], axis=1) / grid.spacing_mm[0]
    merit = np.minimum(widths, 1.2) - slopes - 10 * (slopes > _STEEPEST)
    count = min(round(STRETCH_MM / grid.spacing_mm[0]), len(line_mm))
    first = int(np.convolve(merit, np.ones(count), "valid").argmax())
    return line_mm[first : first + count]


def core_of(mask: Mask, grid: Grid) -> Points:
    """The voxels deep inside a mask, which partial volume spares. A mask of a few voxels is kept whole."""
    box = bounding_box(mask)
    padded = np.pad(mask[box], ((0, 0), (1, 1), (1, 1)))
    depth = np.stack([ndimage.distance_transform_edt(image, grid.spacing_mm[1:]) for image in padded])[:, 1:-1, 1:-1]
    deepest = depth.max(axis=(1, 2))
    core = depth >= _CORE_DEPTH * np.percentile(deepest[deepest > 0], 75)
    return grid.position_mm(np.argwhere(core) + np.array([part.start for part in box]))
