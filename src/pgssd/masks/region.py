"""A region of a mask, and the rules that every format shares."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.study.body import bounding_box
from pgssd.study.frames import Mask
from pgssd.study.grid import Grid

MAX_VOXELS = 600_000_000
MAX_REGIONS = 500

Box = tuple[slice, ...]
Points = NDArray[np.float64]
NOWHERE = (slice(0, 0),) * 3


@dataclass(frozen=True, eq=False)
class Region:
    """A label, segment or structure: the voxels `inside` a box of the grid. It may have none.

    `outside_share` is the part of its volume that lies beyond the images.
    """

    number: int
    name: str
    box: Box
    inside: Mask
    outside_share: float = 0.0

    @classmethod
    def of(cls, number: int, name: str, mask: Mask, box: Box = NOWHERE, outside_share: float = 0.0) -> "Region":
        """The region of a mask that starts where `box` does, cropped to its voxels."""
        tight = bounding_box(mask) if mask.any() else NOWHERE
        name = "".join(char if char.isprintable() else " " for char in name).strip() or f"Region {number}"
        return cls(number, name, within(box, tight), mask[tight].copy(), outside_share)

    def on(self, grid: Grid) -> Mask:
        mask = np.zeros(grid.shape, bool)
        mask[self.box] = self.inside
        return mask


def within(box: Box, part: Box) -> Box:
    """A part of a box, in the indices of the whole."""
    return tuple(slice(at.start + one.start, at.start + one.stop) for at, one in zip(box, part, strict=True))


def require_size(voxels: int) -> None:
    if voxels > MAX_VOXELS:
        raise Refusal(f"The mask has {voxels:,} voxels, and the limit is {MAX_VOXELS:,}. Crop it.")


def choose(names: Mapping[int, str], named: str | None) -> dict[int, str]:
    """The regions to read, by number: all of them, or those with `named` in their name."""
    if len(names) > MAX_REGIONS and named is None:
        raise Refusal(f"The mask has {len(names):,} regions, and the limit is {MAX_REGIONS}. Save fewer.")
    if named is None or len(names) <= 1:
        return dict(names)
    if chosen := {number: name for number, name in names.items() if named.casefold() in name.casefold()}:
        return chosen
    raise Refusal(f'None of the mask\'s {len(names)} regions has "{named}" in its name. Rename it, or save it alone.')
