"""What the numbers in a mask without names mean: labels, or the probabilities of one region."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.masks.region import MAX_REGIONS

Planes = Callable[[], Iterable[NDArray[Any]]]
"""Gives a volume's planes, one at a time so that a large volume of floats is never in memory."""

_ROUNDING = 0.05
"""A scale factor in the header leaves labels this close to whole numbers."""

_WHITE = 255
_RAMP_SHARE, _LEAST_FACES = 0.2, 30
_SAMPLED_VOXELS = 1e6


def to_labels(
    planes: Planes, shape: tuple[int, ...], named: str | None
) -> tuple[NDArray[np.integer[Any]], dict[int, tuple[int, str]]]:
    """The volume as ranks from 1, and each rank's number and name."""
    values, are_whole, most = _survey(planes)
    if are_whole and len(values) > MAX_REGIONS:
        raise Refusal(
            f"The mask holds over {MAX_REGIONS} different values, which is the limit of regions. "
            "Give a label map, not an image."
        )
    ranks = np.zeros(shape, np.uint8 if len(values) < 256 or not are_whole else np.uint16)
    if are_whole:
        for rank, plane in zip(ranks, planes(), strict=True):
            inside = plane > 0.5
            rank[inside] = np.searchsorted(values, np.rint(plane[inside])) + 1
        if not _has_ramps(ranks):
            if named and len(values) > 1:
                raise Refusal(f"The mask holds {len(values)} different values. Save the {named} alone, as 1 on 0.")
            return ranks, {rank: (value, f"Label {value}") for rank, value in enumerate(map(int, values), 1)}
    if most > 1 + _ROUNDING and round(most) != _WHITE:
        raise Refusal(
            "The mask's values blend into each other, as after linear resampling, so its labels cannot be told apart. "
            "Give a label map, not an image: the one that was drawn, on any grid, or resampled by nearest neighbour."
        )
    for rank, plane in zip(ranks, planes(), strict=True):
        rank[:] = plane > most / 2
    return ranks, {1: (1, "Label 1")}


def _survey(planes: Planes) -> tuple[NDArray[np.float64], bool, float]:
    """The positive values as whole numbers, whether that is what they are, and the greatest value."""
    values, are_whole, most = np.empty(0), True, 0.0
    for plane in planes():
        positive = plane[plane > 0].astype(float)
        most, whole = max(most, positive.max(initial=0)), np.rint(positive)
        are_whole = are_whole and bool((np.abs(positive - whole) <= _ROUNDING).all())
        if are_whole and len(values) <= MAX_REGIONS:
            values = np.union1d(values, whole[whole > 0])
    if not np.isfinite(most):
        raise Refusal("The mask holds infinite values. Give a label map, not an image.")
    return values, are_whole, most


def _has_ramps(ranks: NDArray[np.integer[Any]]) -> bool:
    """Whether labels were interpolated and then rounded, which wraps the higher ones in a skin of lower ones."""
    step, ramps, faces = int(np.sqrt(ranks.size / _SAMPLED_VOXELS)) + 1, 0, 0
    for axis in range(3):
        lines = np.moveaxis(ranks, axis, 0)[:, ::step, ::step]
        for one_way in (lines, lines[::-1]):
            outer, middle, inner = one_way[:-2], one_way[1:-1], one_way[2:]
            rises = (inner > 1) & (middle < inner)
            ramps += int(np.count_nonzero(rises & (outer < middle)))
            faces += int(np.count_nonzero(rises))
    return ramps > _RAMP_SHARE * max(faces, _LEAST_FACES)
