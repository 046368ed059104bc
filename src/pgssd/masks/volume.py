"""A volume of labels, placed in the patient by any affine map."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pgssd.errors import Refusal
from pgssd.masks.region import NOWHERE, Box, Points, Region, within
from pgssd.study.grid import Grid
from pgssd.volumes import to_index

_TIE = 1e-4
"""A centre on the face between two voxels always takes the same one, whatever the rounding errors."""


@dataclass(frozen=True, eq=False)
class LabelVolume:
    """Small whole numbers, 0 for none. The voxel at an index lies at `origin_mm + index @ steps_mm`, in LPS."""

    labels: NDArray[np.integer[Any]]
    origin_mm: Points
    steps_mm: Points

    def regions(self, grid: Grid, names: Mapping[int, tuple[int, str]]) -> Iterator[Region]:
        """`names` gives the number and the name of the region of each label that is wanted."""
        self._require_placed(grid)
        if not names:
            return
        sampled, box = self._on(grid)
        own, parts = (ndimage.find_objects(labels, max(names)) for labels in (self.labels, sampled))
        for label, (number, name) in names.items():
            part, source = parts[label - 1] or NOWHERE, own[label - 1]
            outside_share = self._outside_share(label, source, grid) if source else 0.0
            yield Region.of(number, name, sampled[part] == label, within(box, part), outside_share)

    def _require_placed(self, grid: Grid) -> None:
        corners = _corners(tuple(slice(0, size) for size in grid.shape))
        grid_at_zero = np.linalg.norm(grid.position_mm(corners), axis=1).min() < 2 * max(grid.spacing_mm)
        if not (self.origin_mm.any() or grid_at_zero) or not abs(np.linalg.det(self.steps_mm)) > 1e-9:
            raise Refusal(
                "The mask has lost its position in the patient: its origin or its axes are a default of 0. Save it "
                "with the position and orientation of the image that it was drawn on."
            )

    def _grid_index(self, indices: Points, grid: Grid) -> Points:
        return to_index(self.origin_mm + indices @ self.steps_mm, grid)

    def _on(self, grid: Grid) -> tuple[NDArray[Any], Box]:
        """The nearest labels in the box of the grid that the volume reaches, and that box."""
        corners = self._grid_index(_corners(tuple(slice(0, size) for size in self.labels.shape)), grid)
        low = np.clip(corners.min(axis=0), 0, np.subtract(grid.shape, 1)).astype(int)
        high = np.clip(corners.max(axis=0) + 2, low + 1, grid.shape).astype(int)
        inverse = np.linalg.inv(self.steps_mm)
        matrix = (np.array(grid.spacing_mm)[:, None] * grid.directions) @ inverse
        offset = (grid.position_mm(low) - self.origin_mm) @ inverse + _TIE
        sampled = ndimage.affine_transform(
            self.labels, matrix.T, offset, tuple(high - low), order=0, mode="grid-constant"
        )
        return sampled, tuple(map(slice, low.tolist(), high.tolist()))

    def _outside_share(self, label: int, box: Box, grid: Grid) -> float:
        def beyond(indices: Points) -> NDArray[np.bool_]:
            places = self._grid_index(indices, grid) + 0.5
            return np.asarray(((places < 0) | (places > grid.shape)).any(axis=1))

        if not beyond(_corners(box)).any():
            return 0.0
        outside = total = 0
        for index, plane in enumerate(self.labels[box], box[0].start):
            rows, columns = np.nonzero(plane == label)
            places = np.column_stack([np.full(len(rows), index), rows + box[1].start, columns + box[2].start])
            outside, total = outside + int(beyond(places).sum()), total + len(places)
        return outside / total


def _corners(box: Box) -> Points:
    return np.array(list(itertools.product(*((part.start - 0.5, part.stop - 0.5) for part in box))))
