"""A map that stores the body alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pgssd.study.frames import ALL, Array, Mask


@dataclass(frozen=True, eq=False)
class BodyMap:
    """A float32 map with axes (slice, row, column) whose `values` are each slice's voxels of `body`.

    Elsewhere it is 0, or the map `around`. Index it like an array, by integers and slices or by a mask. `np.asarray`
    gives all of it.
    """

    body: Mask
    values: Sequence[Array]
    around: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.body.shape

    def __getitem__(self, key: int | slice | tuple[int | slice, ...] | Mask) -> Array:
        if isinstance(key, np.ndarray):
            parts = [self._image(index)[part] for index, part in enumerate(key) if part.any()]
            return np.concatenate([np.empty(0, np.float32), *parts])
        first, *rest = key if isinstance(key, tuple) else (key,)
        if not isinstance(first, slice):
            return self._image(first)[*rest]
        volume = np.zeros(self.body[key].shape, np.float32)
        for offset, index in enumerate(range(len(self.body))[first]):
            volume[offset] = self._image(index)[*rest]
        return volume

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self[ALL], dtype)

    def sample(self) -> Array:
        """Every seventh voxel of the body, for statistics."""
        return np.concatenate([part[::7] for part in self.values])

    def _image(self, index: int) -> Array:
        image = np.zeros(self.shape[1:], np.float32) if self.around is None else self.around[index].copy()
        image[self.body[index]] = self.values[index]
        return image


Map = Array | BodyMap
