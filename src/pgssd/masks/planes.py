"""A region that is given plane by plane, with no word of the planes on which it is absent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pgssd.errors import Refusal
from pgssd.masks.region import NOWHERE, Points, Region
from pgssd.study.frames import Mask
from pgssd.study.grid import Grid
from pgssd.volumes import to_index

SAME_PLANE_MM = 0.1
_NEXT_PLANE = 1.5
"""Planes are neighbours up to this many steps apart."""

_THICKEST_SLICE_MM, _WIDEST_GAP_MM = 5.0, 15.0
_TIE_MM = 0.01
_MOST_VOXELS_PER_PLANE = 2e7


@dataclass(frozen=True, eq=False)
class Plane:
    """A cross-section. `outline_mm` holds points that enclose it, and `contains` tests points projected on to it."""

    outline_mm: Points
    contains: Callable[[Points], Mask]


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel planes. `spacing_mm` is the stated distance between slices, and `thickness_mm` a hint at it."""

    planes: Sequence[Plane]
    normal: Points
    spacing_mm: float = math.nan
    thickness_mm: float = math.nan

    def region(self, number: int, name: str, grid: Grid) -> Region:
        """The voxels whose centres lie in the slab that each plane stands for."""
        planes = sorted(self.planes, key=self._height_mm)
        slabs_mm = self._slabs_mm(planes, grid) if planes else []
        parts = [self._voxels(plane, slab, grid) for plane, slab in zip(planes, slabs_mm, strict=True)]
        indices = np.concatenate([np.empty((0, 3), np.int32), *parts])
        within = ((indices >= 0) & (indices < grid.shape)).all(axis=1)
        if not within.any():
            return Region.of(number, name, np.zeros((0, 0, 0), bool), NOWHERE, float(len(indices) > 0))
        low, high = indices[within].min(axis=0), indices[within].max(axis=0) + 1
        mask = np.zeros(high - low, bool)
        mask[*(indices[within] - low).T] = True
        return Region.of(number, name, mask, tuple(map(slice, low.tolist(), high.tolist())), float(1 - within.mean()))

    def _height_mm(self, plane: Plane) -> float:
        return float(plane.outline_mm.mean(axis=0) @ self.normal)

    def _slabs_mm(self, planes: Sequence[Plane], grid: Grid) -> list[tuple[float, float]]:
        """A plane reaches halfway to its neighbours. Beside a gap it is as thick as on its other side, or one step.

        Planes further apart than a step are neighbours where that distance recurs between outlines that overlap:
        the slices were thicker there, or only every other one was drawn.
        """
        heights_mm = np.array([self._height_mm(plane) for plane in planes])
        gaps_mm = np.diff(heights_mm)
        step_mm = self._step_mm(planes, gaps_mm[gaps_mm > SAME_PLANE_MM].min(initial=np.inf), grid)
        joined = gaps_mm <= _NEXT_PLANE * step_mm
        if not self.spacing_mm > 0:
            likely = (gaps_mm <= _WIDEST_GAP_MM) & np.array([self._overlap(*pair) for pair in pairwise(planes)], bool)
            joined |= likely & (np.isclose(gaps_mm[:, None], gaps_mm[likely], rtol=0.1).sum(axis=1) > 1)
        reach_mm = np.r_[np.nan, np.where(joined, gaps_mm / 2, np.nan), np.nan]
        below_mm, above_mm = (
            np.where(np.isnan(own), np.fmax(other, step_mm / 2), own)
            for own, other in ((reach_mm[:-1], reach_mm[1:]), (reach_mm[1:], reach_mm[:-1]))
        )
        return list(zip(heights_mm - below_mm, heights_mm + above_mm, strict=True))

    def _step_mm(self, planes: Sequence[Plane], least_gap_mm: float, grid: Grid) -> float:
        """The least distance between the slices that were drawn on."""
        if stated_mm := next((value for value in (self.spacing_mm, self.thickness_mm) if value > 0), None):
            return min(stated_mm, least_gap_mm)
        slice_mm, levels = grid.spacing_mm[0], to_index(np.array([plane.outline_mm[0] for plane in planes]), grid)[:, 0]
        on_the_pet = np.allclose(levels, levels.round(), atol=0.1)
        plausible_mm = slice_mm if on_the_pet else max(slice_mm, _THICKEST_SLICE_MM)
        return least_gap_mm if least_gap_mm <= _NEXT_PLANE * plausible_mm else slice_mm

    def _overlap(self, one: Plane, other: Plane) -> bool:
        """Whether the boxes around two outlines overlap, seen along the normal."""
        first, second = (plane.outline_mm - self._height_mm(plane) * self.normal for plane in (one, other))
        low, high = np.maximum(first.min(axis=0), second.min(axis=0)), np.minimum(first.max(axis=0), second.max(axis=0))
        return bool((low <= high + 1).all())

    def _voxels(self, plane: Plane, slab_mm: tuple[float, float], grid: Grid) -> np.ndarray:
        """The indices of the voxels in a slab, on a grid that goes on beyond the images."""
        faces_mm = [plane.outline_mm + (side_mm - self._height_mm(plane)) * self.normal for side_mm in slab_mm]
        corners = to_index(np.concatenate(faces_mm), grid)
        low, high = np.ceil(corners.min(axis=0) - 0.5), np.floor(corners.max(axis=0) + 0.5) + 1
        if not np.prod(high - low) <= _MOST_VOXELS_PER_PLANE:
            raise Refusal("An outline in the mask is far larger than a patient. Check its coordinates and their unit.")
        indices = (np.indices((high - low).astype(int)).reshape(3, -1).T + low).astype(np.int32)
        points_mm = grid.position_mm(indices.astype(float))
        heights_mm = points_mm @ self.normal + _TIE_MM
        near = (slab_mm[0] <= heights_mm) & (heights_mm < slab_mm[1])
        return indices[near][plane.contains(points_mm[near])] if near.any() else indices[:0]
