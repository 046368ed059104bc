"""Moving a pass back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from pgssd.runtime.threads import in_threads
from pgssd.study import Study
from pgssd.study.body import bounding_box
from pgssd.study.cells import Cells
from pgssd.study.frames import ALL, Array, ComputedFrames, Frames, Mask, SelectedFrames

Fields = Iterable[tuple[int, Tensor]]
"""The index of each pass to move, and its offsets in mm on cells, with axes (slice, row, column, 3)."""

_SLAB = 64
_KERNEL_REACH = 6
_FINE_MM = 2.2


@dataclass(frozen=True, eq=False)
class Rectangle:
    """New values for part of an image, as float16 multiples of `scale_bq_ml`."""

    box: tuple[slice, ...]
    values: NDArray[np.float16]
    scale_bq_ml: float


@dataclass(frozen=True, eq=False)
class MovedFrames(ComputedFrames):
    """Other frames with some passes resampled: by pass index, then by slice."""

    base: Frames
    rectangles: Mapping[int, Mapping[int, Rectangle]]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def fill(self, out: Array, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> None:
        if (new := self.rectangles.get(pass_index, {}).get(slice_index)) is None:
            self.base.fill(out, pass_index, slice_index, rows, columns)
        elif rows == columns == ALL:
            self.base.fill(out, pass_index, slice_index)
            np.multiply(new.values, new.scale_bq_ml, out=out[new.box], dtype=np.float32)
        else:
            out[...] = self.image(pass_index, slice_index)[rows, columns]


def moved_back(study: Study, body: Mask, cells: Cells, fields_mm: Fields) -> Study:
    """The study with some passes resampled within `body`."""
    rectangles = {index: _resample(study, index, body, cells, field_mm.numpy()) for index, field_mm in fields_mm}
    return replace(study, frames=MovedFrames(study.frames, rectangles))


def _resample(study: Study, pass_index: int, body: Mask, cells: Cells, offsets_mm: Array) -> dict[int, Rectangle]:
    """The body and its surroundings in one pass, moved back by cubic splines, by slice index."""
    spacing_mm, frames = np.array(study.grid.spacing_mm), SelectedFrames(study.frames, [pass_index])
    field = sitk.GetImageFromArray(offsets_mm[..., ::-1].astype(float), isVector=True)
    first_cell = [part.start + (size - 1) / 2 for part, size in zip(cells.box, cells.voxels, strict=True)]
    _place(field, first_cell * spacing_mm, cells.spacing_mm)
    transform = sitk.DisplacementFieldTransform(field)
    reach = np.ceil(np.abs(offsets_mm).max(axis=(0, 1, 2)) / spacing_mm).astype(int)

    def move(first: int) -> dict[int, Rectangle]:
        part, rectangles = body[first : first + _SLAB], {}
        used, rows, columns = bounding_box(part, margin=int(reach.max()))
        slices = slice(first + used.start, first + used.stop)
        wider = [
            slice(max(axis.start - extra, 0), axis.stop + extra)
            for axis, extra in zip((slices, rows, columns), reach + _KERNEL_REACH, strict=True)
        ]
        values = frames.block(*wider)[0]
        finer, finer_mm = oversample(values, spacing_mm)
        source = sitk.GetImageFromArray(finer)
        _place(source, [axis.start for axis in wider] * spacing_mm, finer_mm)
        target = sitk.Image([axis.stop - axis.start for axis in (columns, rows, slices)], sitk.sitkUInt8)
        _place(target, (slices.start, rows.start, columns.start) * spacing_mm, study.grid.spacing_mm)
        moved = sitk.Resample(source, target, transform, sitk.sitkBSpline, useNearestNeighborExtrapolator=True)
        for index, image in enumerate(sitk.GetArrayFromImage(moved).clip(min(values.min(), 0)), slices.start):
            scale = float(np.abs(image).max()) / 3e4 or 1.0
            rectangles[index] = Rectangle((rows, columns), (image / scale).astype(np.float16), scale)
        return rectangles

    slabs = in_threads(move, [first for first in range(0, len(body), _SLAB) if body[first : first + _SLAB].any()])
    return {index: rectangle for slab in slabs for index, rectangle in slab.items()}


def oversample(volume: Array, spacing_mm: Sequence[float] | NDArray[np.float64]) -> tuple[Array, list[float]]:
    """The volume with its coarse axes doubled by a windowed sinc, and its spacing. The first voxel stays in place.

    On 4 mm voxels, cubic splines alone would take 5% from the Ki of small lesions.
    """
    from scipy.signal import resample_poly  # slow to import, and still studies do without it

    coarse = np.greater(spacing_mm, _FINE_MM)
    for axis in np.flatnonzero(coarse):
        matrix = resample_poly(np.eye(volume.shape[axis], dtype=np.float32), 2, 1, padtype="edge")
        volume = volume @ matrix.T if axis == 2 else np.moveaxis(matrix @ np.moveaxis(volume, axis, 1), 1, axis)
    return volume, (spacing_mm / (1 + coarse)).tolist()


def _place(image: sitk.Image, origin_mm: ArrayLike, spacing_mm: ArrayLike) -> None:
    """Along the array's own axes, as the offsets are."""
    image.SetOrigin(np.flip(origin_mm).tolist())
    image.SetSpacing(np.flip(spacing_mm).tolist())
