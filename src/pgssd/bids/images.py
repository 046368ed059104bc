"""The voxels of a 4D NIfTI file, without holding it in memory."""

import logging
import math
import os
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from pgssd.bids.layout import Layout
from pgssd.errors import Refusal
from pgssd.runtime.progress import Progress
from pgssd.study.frames import ALL, Array, ComputedFrames

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
"""By the spatial code in xyzt_units. Files that state none are in millimetres."""

_DAMAGE = (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, OverflowError, zlib.error)
_MOST_INCOMPLETE = 0.2

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # it prints each header field that it mends


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        if not path.exists():
            raise Refusal("The image is a link to a missing file. In a DataLad dataset, run `datalad get`.") from None
        if not os.access(path, os.R_OK):
            raise Refusal("The image cannot be opened. Let this user read it.") from None
        raise Refusal("The image is truncated or damaged, or is not NIfTI. Copy or download it again.") from None


@dataclass(frozen=True, eq=False)
class NiftiFile:
    """An image's header. `shape` has the axes (i, j, k, frame), and `affine` is in millimetres."""

    path: Path
    shape: tuple[int, ...]
    affine: NDArray[np.float64]
    voxels: ArrayProxy

    @classmethod
    def open(cls, path: Path) -> Self:
        with _reading(path):
            image = nibabel.load(path)
            if not isinstance(image, nibabel.Nifti1Image) or min(image.shape, default=0) < 1:
                raise ValueError
        header, shape = image.header, tuple(map(int, (*image.shape, 1, 1, 1)[:4]))
        if math.prod(shape) != math.prod(image.shape) or header.get_data_dtype().kind not in "iuf":
            raise Refusal(
                f"The image has {len(image.shape)} axes of type {header.get_data_dtype()}. Give one real number per "
                "voxel and frame, with time as the fourth axis."
            )
        if not (header["sform_code"] or header["qform_code"]):
            raise Refusal(
                "The image has neither an sform nor a qform, so left, right and head are unknown. Convert the study "
                "to NIfTI again, or set its sform."
            )
        affine = np.array(image.affine, float)
        affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
        assert isinstance(image.dataobj, ArrayProxy)
        return cls(path, shape, affine, image.dataobj)

    def slabs(self, layout: Layout) -> Iterator[tuple[int, range, Array]]:
        """Each frame's index, some of its slices and their values, in one pass through the file."""
        stored, parts = self.voxels, layout.slabs()
        with _reading(self.path), ImageOpener(str(self.path)) as file:
            voxels = ArrayProxy(file, (self.shape, stored.dtype, stored.offset, stored.slope, stored.inter), mmap=False)
            for frame in range(self.shape[3]):
                for part, slices in parts:
                    yield frame, slices, np.array(layout.to_study(voxels[:, :, part, frame]), np.float32, order="C")
            file.read(1)  # gzip compares its checksum at the end


class UnpackedFrames(ComputedFrames):
    """A file's frames, copied to a temporary file that has no name. gzip cannot be read in any other order.

    `factors` turn the file's values into Bq/ml at injection, with axes (pass, slice). A voxel that is NaN in any frame
    is 0 in all, and `incomplete` counts those of them that have a value in some frame.
    """

    def __init__(self, file: NiftiFile, layout: Layout, factors: NDArray[np.float64], progress: Progress) -> None:
        self._shape = (file.shape[3], *layout.grid.shape)
        self._missing: dict[int, NDArray[np.uint16]] = {}
        size = 4 * math.prod(self._shape)
        try:
            with tempfile.TemporaryFile() as copy:
                if shutil.disk_usage(tempfile.gettempdir()).free < size:
                    raise OSError(0, "too little space is left")
                for done, (frame, slices, slab) in enumerate(file.slabs(layout), 1):
                    slab *= factors[frame, slices, None, None].astype(np.float32)
                    self._note_missing(frame, slices, slab)
                    copy.seek(self._offset(frame, slices.start))
                    copy.write(slab.data)
                    progress(done * len(slices), factors.size)
                self._descriptor = os.dup(copy.fileno())
                weakref.finalize(self, os.close, self._descriptor)
        except OSError as error:
            raise Refusal(
                f"The image cannot be unpacked into {tempfile.gettempdir()}: {error.strerror}. "
                f"Set TMPDIR to a folder with room for {size / 1e9:.2g} GB."
            ) from None
        self.incomplete = self._count_incomplete()

    def _note_missing(self, frame: int, slices: range, slab: Array) -> None:
        if np.isfinite(slab).all():
            return
        if np.isinf(slab).any():
            raise Refusal(f"Frame {frame + 1} of the image holds infinite values. Convert the study to NIfTI again.")
        for index, image in zip(slices, slab, strict=True):
            self._missing[index] = self._missing.get(index, np.uint16(0)) + np.isnan(image)

    def _count_incomplete(self) -> int:
        passes, *shape = self._shape
        absent = sum(np.count_nonzero(counts == passes) for counts in self._missing.values())
        incomplete = sum(map(np.count_nonzero, self._missing.values())) - absent
        if incomplete >= _MOST_INCOMPLETE * (math.prod(shape) - absent):
            raise Refusal(
                f"{(absent + incomplete) / math.prod(shape):.0%} of the voxels are NaN in one frame or more. Take any "
                "empty frame out of the image and its sidecar, or give the image as it was reconstructed."
            )
        return int(incomplete)

    def _offset(self, pass_index: int, slice_index: int, row: int = 0) -> int:
        _, slices, rows, columns = self._shape
        return 4 * columns * (rows * (slices * pass_index + slice_index) + row)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def fill(self, out: Array, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> None:
        wanted = range(self._shape[2])[rows]
        read = wanted if wanted.step == 1 else range(self._shape[2])
        image = np.empty((len(read), self._shape[3]), np.float32)
        os.preadv(self._descriptor, [image.data], self._offset(pass_index, slice_index, read.start))
        out[...] = image[ALL if read is wanted else rows, columns]
        if (missing := self._missing.get(slice_index)) is not None:
            out[missing[rows, columns] > 0] = 0
