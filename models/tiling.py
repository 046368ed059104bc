"""Dividing a body into boxes that fit in memory."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from pgssd.models.network import STRIDE
from pgssd.study.body import bounding_box
from pgssd.study.frames import Mask

HALO = 16
"""The voxels of context that a box has on each inner side, and whose results are not used."""

_AIR_MARGIN = 4
_LEAST_SIDE = 3 * HALO
_CPU_BYTES = 1.4e9
_HELD_BYTES = 32
_MOST_VOXELS = 2**25
"""Convolutions index a tensor with 32 bits."""


@dataclass(frozen=True)
class Slab:
    """The slices that are `wanted`, and the box around their body that holds the halo too.

    The box lies on the networks' stride, so that results do not depend on the tiling. It may end past the images.
    """

    wanted: slice
    box: tuple[slice, slice, slice]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.box)


@dataclass(frozen=True)
class Tiling:
    """How many voxels go through a method at once, and how many a slab may have that is held and cut into tiles."""

    voxels: int
    held_voxels: int = 0

    @classmethod
    def within_memory(cls, bytes_per_voxel: int, passes: int, device: torch.device) -> "Tiling":
        memory = 0.6 * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else _CPU_BYTES
        voxels = min(max(int(memory / bytes_per_voxel), _LEAST_SIDE**3), _MOST_VOXELS)
        return cls(voxels, int(memory / (_HELD_BYTES * passes)))

    def tile(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The whole of a box if that fits, or else a part of its rows and columns."""
        if math.prod(shape) <= self.voxels:
            return shape
        side = max(math.isqrt(self.voxels // shape[0]) // STRIDE * STRIDE, _LEAST_SIDE)
        return (shape[0], *(min(size, side) for size in shape[1:]))

    def slabs(self, body: Mask) -> list[Slab]:
        """The slabs that cover the body with the least work on air and halo."""
        rows, columns = (np.asarray(body.any(axis=axis)) for axis in (2, 1))
        edges = [*range(0, len(body), 2 * STRIDE), len(body)]
        plans: dict[int, tuple[float, list[Slab]]] = {0: (0, [])}
        for count, (last, end) in enumerate(pairwise(edges), 1):
            if not rows[last:end].any():
                plans[end] = plans[last]
                continue
            options = []
            for first in reversed(edges[:count]):
                slices = slice(max(first - HALO, 0), _round_up(min(end + HALO, len(body))))
                slab = Slab(slice(first, end), (slices, _span(rows[slices]), _span(columns[slices])))
                if slab.shape[0] > _LEAST_SIDE and not self._fits(slab.shape):
                    break
                options.append((plans[first][0] + self._work(slab.shape), [*plans[first][1], slab]))
            plans[end] = min(options, key=lambda option: option[0])
        return plans[len(body)][1]

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return math.prod(shape) <= max(self.voxels, self.held_voxels) and math.prod(self.tile(shape)) <= self.voxels

    def _work(self, shape: tuple[int, ...]) -> int:
        return math.prod(
            side * (1 if side == size else math.ceil((size - 2 * HALO) / (side - 2 * HALO)))
            for size, side in zip(shape, self.tile(shape), strict=True)
        )


def _span(used: Mask) -> slice:
    """The rows or columns that some slices use, with some air."""
    (part,) = bounding_box(np.logical_or.reduce(used), margin=_AIR_MARGIN)
    return slice(part.start // STRIDE * STRIDE, _round_up(part.stop))


def _round_up(size: int) -> int:
    return -(-size // STRIDE) * STRIDE
