"""Telling the body from the air around it."""

from collections.abc import Sequence

import numpy as np

from pgssd.study.frames import ALL, Array, Mask

CELL = 4
"""The body is found on cells of this many rows and columns."""

_AIR_FRACTION = 0.1


def sum_cells(values: Array, voxels: Sequence[int] = (CELL, CELL)) -> Array:
    """The sums over cells of so many `voxels` along each of the last axes. The last cell of an axis may be smaller."""
    for axis, size in enumerate(voxels, values.ndim - len(voxels)):
        before = (ALL,) * axis
        sums = values[*before, ::size].copy()
        for offset in range(1, size):
            part = values[*before, offset::size]
            sums[*before, : part.shape[axis]] += part
        values = sums
    return values


def find_body(cells: Array, shape: tuple[int, ...]) -> Mask:
    """The cells with over a tenth of typical tissue activity, and what they enclose in their slice."""
    from scipy import ndimage  # slow to import, and the processes that read headers do without it

    cells = ndimage.uniform_filter1d(cells, 3, axis=0)
    tissue = cells[cells > max(0.25 * cells.mean(), 0)]
    if not tissue.size:
        return np.zeros(shape, bool)
    inside, body = cells > _AIR_FRACTION * np.median(tissue), np.empty(shape, bool)
    for image, part in zip(body, inside, strict=True):
        labels, _ = ndimage.label(np.pad(~part, 1, constant_values=True))
        filled = labels[1:-1, 1:-1] != labels[0, 0]
        image[:] = filled.repeat(CELL, axis=1).repeat(CELL, axis=0)[: shape[1], : shape[2]]
    return body


def bounding_box(mask: Mask, *, margin: int = 0) -> tuple[slice, ...]:
    """The smallest box that holds a mask with at least one voxel, widened by `margin` voxels within the array."""
    (used,) = np.nonzero(mask.any(axis=tuple(range(1, mask.ndim))))
    first = slice(max(int(used[0]) - margin, 0), min(int(used[-1]) + 1 + margin, len(mask)))
    return (first, *bounding_box(np.logical_or.reduce(mask[first]), margin=margin)) if mask.ndim > 1 else (first,)
