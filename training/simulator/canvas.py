"""Painting solids into a label volume."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgssd.training.simulator.tissues import Tissue


class Canvas:
    """A label volume whose voxels lie at the given coordinates along each of its three axes."""

    def __init__(self, axes: Sequence[NDArray[np.float64]]) -> None:
        self.axes = [axis.astype(np.float32) for axis in axes]
        self.labels = np.zeros([len(axis) for axis in axes], np.uint8)

    def ellipsoid(self, tissue: Tissue, centre: ArrayLike, radii: ArrayLike, *, power: float = 2.0) -> None:
        """Paint an ellipsoid. A greater `power` squares it off along the first axis."""
        centre, radii = np.asarray(centre, np.float32), np.broadcast_to(np.float32(radii), 3)  # type: ignore[arg-type]
        view, offsets = self._box(centre, centre - radii, centre + radii)
        along, down, across = (np.abs(offset) / radius for offset, radius in zip(offsets, radii, strict=True))
        view[down**2 + across**2 < 1 - along**power] = tissue

    def tube(self, tissue: Tissue, points: ArrayLike, radius: float) -> None:
        """Paint everything within `radius` of a line through the points."""
        for start, end in pairwise(np.asarray(points, np.float32)):
            view, offsets = self._box(start, np.minimum(start, end) - radius, np.maximum(start, end) + radius)
            if view.size:
                steps = list(zip(offsets, end - start, strict=True))
                along = np.clip(sum(offset * step for offset, step in steps) / np.sum((end - start) ** 2), 0, 1)
                view[sum((offset - along * step) ** 2 for offset, step in steps) < radius**2] = tissue

    def _box(
        self, origin: NDArray[np.float32], low: NDArray[np.float32], high: NDArray[np.float32]
    ) -> tuple[NDArray[np.uint8], tuple[NDArray[np.float32], ...]]:
        box = tuple(slice(*np.searchsorted(axis, ends)) for axis, *ends in zip(self.axes, low, high, strict=True))
        offsets = np.ix_(*(axis[part] - at for axis, part, at in zip(self.axes, box, origin, strict=True)))
        return self.labels[box], offsets
