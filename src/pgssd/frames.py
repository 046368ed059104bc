"""The voxels of a study, handed out an image at a time so that a whole study is never in memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
ALL = slice(None)


class Frames(ABC):
    """Activity in Bq/ml, decay-corrected to injection, with axes (pass, slice, row, column)."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        """One image, or a rectangle of it. The caller must not write to it."""

    def block(self, slices: slice = ALL, rows: slice = ALL, columns: slice = ALL) -> Array:
        """A box of every pass, as a new array."""
        passes, *sizes = self.shape
        box = [range(size)[part] for size, part in zip(sizes, (slices, rows, columns), strict=True)]
        block = np.empty((passes, *map(len, box)), np.float32)
        for offset, slice_index in enumerate(box[0]):
            for pass_index in range(passes):
                block[pass_index, offset] = self.image(pass_index, slice_index, rows, columns)
        return block


@dataclass(frozen=True, eq=False)
class ArrayFrames(Frames):
    """Frames held in one array."""

    activity_bq_ml: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.activity_bq_ml.shape

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        return self.activity_bq_ml[pass_index, slice_index, rows, columns]


@dataclass(frozen=True, eq=False)
class SelectedFrames(Frames):
    """Some of the passes of other frames."""

    base: Frames
    pass_indices: Sequence[int]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.pass_indices), *self.base.shape[1:])

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        return self.base.image(self.pass_indices[pass_index], slice_index, rows, columns)


@dataclass(frozen=True, eq=False)
class PatchedFrames(Frames):
    """Other frames with new values inside a mask: per slice, an array with axes (pass, voxel of the mask)."""

    base: Frames
    mask: Mask
    values_bq_ml: Sequence[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        image = self.base.image(pass_index, slice_index).copy()
        image[self.mask[slice_index]] = self.values_bq_ml[slice_index][pass_index]
        return image[rows, columns]
