"""Pixels from the files, when they are asked for."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread
from pydicom.pixels.utils import pixel_array
from pydicom.uid import ExplicitVRLittleEndian

from pgssd.dicom.elements import number
from pgssd.dicom.reading.compression import PHILIPS_PRIVATE
from pgssd.dicom.reading.listing import stamp_of
from pgssd.dicom.reading.scan import Image
from pgssd.errors import Refusal
from pgssd.runtime.progress import Progress
from pgssd.runtime.workers import Workers
from pgssd.study.frames import ALL, Array, ComputedFrames

_BATCH_IMAGES = 32
_SECONDS_PER_BYTE = 1e-8
_CHANGED = "An input file was changed or removed during the job. Leave the folder as it is, and run again."


class Undecodable(Exception):
    """The pixels of `image` cannot be decoded."""

    def __init__(self, image: Image) -> None:
        self.image = image


def require_unchanged(image: Image) -> None:
    try:
        unchanged = stamp_of(image.path) == image.stamp
    except OSError:
        unchanged = False
    if not unchanged:
        raise Refusal(_CHANGED)


def _parse(path: Path) -> Dataset:
    dataset = dcmread(path, force=True)
    if dataset.file_meta.get("TransferSyntaxUID") == PHILIPS_PRIVATE:
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


class Decoder:
    """Gives any image's stored values. It keeps the last files parsed, for their other frames."""

    def __init__(self) -> None:
        self._parse = lru_cache(maxsize=2)(_parse)

    def stored(self, image: Image) -> NDArray[Any]:
        if image.offset is not None:
            return _read_rows(image, image.dtype, range(image.shape[0]), None, image.offset)
        try:
            return pixel_array(self._parse(image.path), index=image.frame).reshape(image.shape)
        except Exception as error:  # Each codec has errors of its own.
            raise Undecodable(image) from error
        finally:
            require_unchanged(image)

    def same(self, first: Image, second: Image) -> bool:
        """Whether two images are copies of each other, however they are encoded."""
        slope, other = (number(image.tags["RescaleSlope"], 1) for image in (first, second))
        try:
            return math.isclose(slope, other, rel_tol=1e-5) and np.array_equal(self.stored(first), self.stored(second))
        except Undecodable:
            return False


class FileFrames(ComputedFrames):
    """Frames that stay on disk. Compressed images are decoded once, into a temporary file that has no name.

    `images` and the rescale to Bq/ml have axes (pass, slice).
    """

    def __init__(self, images: Sequence[Sequence[Image]], slopes: Array, intercepts: Array, progress: Progress) -> None:
        self._images, self._slopes, self._intercepts = images, slopes, intercepts
        self._decoded: dict[Image, tuple[str, int, int]] = {}
        if encoded := [image for row in images for image in row if image.offset is None]:
            self._decode(sorted(encoded, key=lambda one: one.path), progress)

    def _decode(self, images: list[Image], progress: Progress) -> None:
        starts = list(accumulate(map(_size, images), initial=0))
        batches = list(_batches(list(zip(images, starts, strict=False))))
        try:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, descriptor)
            unpack, seconds = partial(_unpack, descriptor), starts[-1] * _SECONDS_PER_BYTE
            with Workers(unpack, batches, seconds=seconds, descriptors=[descriptor]) as results:
                for batch, dtypes in zip(batches, results, strict=True):
                    for (image, offset), dtype in zip(batch, dtypes, strict=True):
                        self._decoded[image] = (dtype, descriptor, offset)
                    progress(len(self._decoded), len(images))
        except OSError as error:
            raise Refusal(
                f"The compressed images cannot be unpacked into {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for the uncompressed study."
            ) from None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._slopes.shape, *self._images[0][0].shape)

    def fill(self, out: Array, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> None:
        image = self._images[pass_index][slice_index]
        dtype, descriptor, offset = self._decoded.get(image) or (image.dtype, None, image.offset or 0)
        wanted = range(image.shape[0])[rows]
        if wanted.step == 1:
            stored = _read_rows(image, dtype, wanted, descriptor, offset)
        else:
            stored = _read_rows(image, dtype, range(image.shape[0]), descriptor, offset)[rows]
        out[...] = stored[:, columns]
        out *= self._slopes[pass_index, slice_index]
        if intercept := self._intercepts[pass_index, slice_index]:
            out += intercept


def _size(image: Image) -> int:
    """The bytes of its stored values."""
    return math.prod(image.shape) * math.ceil(int(image.header.BitsAllocated) / 8)


def _batches(placed: Sequence[tuple[Image, int]]) -> Iterator[list[tuple[Image, int]]]:
    """The frames of one file stay together, so that it is parsed once."""
    batch: list[tuple[Image, int]] = []
    for image, offset in placed:
        if len(batch) >= _BATCH_IMAGES and image.path != batch[-1][0].path:
            yield batch
            batch = []
        batch.append((image, offset))
    yield batch


def _unpack(descriptor: int, placed: Sequence[tuple[Image, int]]) -> list[str]:
    """Write each image's stored values to an open file, at its offset, and return their types."""
    decoder, dtypes = Decoder(), []
    for image, offset in placed:
        stored = decoder.stored(image)
        if stored.nbytes > _size(image):
            raise Undecodable(image)
        data, written = stored.tobytes(), 0
        while written < len(data):
            written += os.pwrite(descriptor, data[written:], offset + written)
        dtypes.append(stored.dtype.str)
    return dtypes


def _read_rows(image: Image, dtype: str, rows: range, descriptor: int | None, offset: int) -> NDArray[Any]:
    """Consecutive rows of the image that starts at `offset`: in an open file, or else in its own."""
    stored = np.empty((len(rows), image.shape[1]), dtype)
    offset += rows.start * image.shape[1] * stored.itemsize
    try:
        source = os.open(image.path, os.O_RDONLY) if descriptor is None else descriptor
        try:
            complete = os.preadv(source, [stored.data], offset) == stored.nbytes
            complete = complete and (descriptor is not None or stamp_of(source) == image.stamp)
        finally:
            if descriptor is None:
                os.close(source)
    except OSError:
        complete = False
    if not complete:
        raise Refusal(_CHANGED)
    return stored
