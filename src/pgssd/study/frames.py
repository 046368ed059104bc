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

    def fill(self, out: Array, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> None:
        """Write one image, or a rectangle of it, to `out`."""
        out[...] = self.image(pass_index, slice_index, rows, columns)

    def block(self, slices: slice = ALL, rows: slice = ALL, columns: slice = ALL) -> Array:
        """A box of every pass, as a new array. Several threads may ask at once."""
        passes, *sizes = self.shape
        box = [range(size)[part] for size, part in zip(sizes, (slices, rows, columns), strict=True)]
        block = np.empty((passes, *map(len, box)), np.float32)
        for offset, slice_index in enumerate(box[0]):
            for pass_index in range(passes):
                self.fill(block[pass_index, offset], pass_index, slice_index, rows, columns)
        return block


class ComputedFrames(Frames):
    """Frames that make each image when it is asked for, and so can make it right where it is wanted."""

    @abstractmethod
    def fill(self, out: Array, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> None: ...

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        height, width = self.shape[2:]
        image = np.empty((len(range(height)[rows]), len(range(width)[columns])), np.float32)
        self.fill(image, pass_index, slice_index, rows, columns)
        return image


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

    def fill(self, out: Array, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> None:
        self.base.fill(out, self.pass_indices[pass_index], slice_index, rows, columns)


@dataclass(frozen=True, eq=False)
class PatchedFrames(ComputedFrames):
    """Other frames with new values inside a mask: per slice, an array with axes (pass, voxel of the mask)."""

    base: Frames
    mask: Mask
    values_bq_ml: Sequence[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def fill(self, out: Array, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> None:
        if rows == columns == ALL:
            self.base.fill(out, pass_index, slice_index)
            out[self.mask[slice_index]] = self.values_bq_ml[slice_index][pass_index]
        else:
            out[...] = self.image(pass_index, slice_index)[rows, columns]
