"""Telling the body from the air around it."""

import numpy as np
from scipy import ndimage

from pgssd.frames import Array, Mask

CELL = 4
"""The body is found on cells of this many rows and columns."""

_AIR_FRACTION = 0.1


def sum_cells(image: Array) -> Array:
    """The sums over an image's cells."""
    rows, columns = (np.arange(0, size, CELL) for size in image.shape)
    return np.add.reduceat(np.add.reduceat(image, rows, axis=0), columns, axis=1)


def find_body(cells: Array, shape: tuple[int, ...]) -> Mask:
    """The cells with over a tenth of typical tissue activity, and what they enclose in their slice."""
    cells = ndimage.uniform_filter1d(cells, 3, axis=0)
    tissue = cells[cells > max(0.25 * cells.mean(), 0)]
    if not tissue.size:
        return np.zeros(shape, bool)
    body = np.stack([ndimage.binary_fill_holes(part) for part in cells > _AIR_FRACTION * np.median(tissue)])
    return body.repeat(CELL, axis=1).repeat(CELL, axis=2)[:, : shape[1], : shape[2]]


def bounding_box(mask: Mask, *, margin: int = 0) -> tuple[slice, ...]:
    """The smallest box that holds a mask with at least one voxel, widened by `margin` voxels within the array."""
    box = []
    for axis, size in enumerate(mask.shape):
        (used,) = np.nonzero(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        box.append(slice(max(int(used[0]) - margin, 0), min(int(used[-1]) + 1 + margin, size)))
    return tuple(box)
