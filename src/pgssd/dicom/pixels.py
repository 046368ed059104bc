"""Pixels from the files, when they are asked for."""

import math
import os
import tempfile
import weakref
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import dcmread
from pydicom.pixels.utils import pixel_array

from pgssd.dicom.elements import number
from pgssd.dicom.scan import Image
from pgssd.errors import Refusal
from pgssd.frames import ALL, Array, Frames
from pgssd.progress import Progress


class Undecodable(Exception):
    """The pixels of `image` cannot be decoded."""

    def __init__(self, image: Image) -> None:
        self.image = image


class Decoder:
    """Gives any image's stored values. It keeps the last files parsed, for their other frames."""

    def __init__(self) -> None:
        self._parse = lru_cache(maxsize=2)(partial(dcmread, force=True))

    def stored(self, image: Image) -> NDArray[Any]:
        if image.offset is not None:
            return _read_rows(image, image.dtype, range(image.shape[0]), None, image.offset)
        try:
            return pixel_array(self._parse(image.path), index=image.frame).reshape(image.shape)
        except Exception as error:  # Each codec has errors of its own.
            raise Undecodable(image) from error

    def same(self, first: Image, second: Image) -> bool:
        """Whether two images are copies of each other, however they are encoded."""
        slope, other = (number(image.tags["RescaleSlope"], 1) for image in (first, second))
        try:
            return math.isclose(slope, other, rel_tol=1e-5) and np.array_equal(self.stored(first), self.stored(second))
        except Undecodable:
            return False


class FileFrames(Frames):
    """Frames that stay on disk. Compressed images are decoded once, into a temporary file that has no name.

    `images` and the rescale to Bq/ml have axes (pass, slice).
    """

    def __init__(self, images: Sequence[Sequence[Image]], slopes: Array, intercepts: Array, progress: Progress) -> None:
        self._images, self._slopes, self._intercepts = images, slopes, intercepts
        self._decoded: dict[Image, tuple[str, int, int]] = {}
        encoded = sorted((image for row in images for image in row if image.offset is None), key=lambda one: one.path)
        if encoded:
            self._decode(encoded, progress)

    def _decode(self, images: list[Image], progress: Progress) -> None:
        decoder = Decoder()
        try:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, descriptor)
                for done, image in enumerate(images, 1):
                    stored = decoder.stored(image)
                    self._decoded[image] = (stored.dtype.str, descriptor, file.tell())
                    file.write(stored.tobytes())
                    progress(done, len(images))
        except OSError as error:
            raise Refusal(
                f"The compressed images cannot be unpacked into {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for the uncompressed study."
            ) from None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._slopes.shape, *self._images[0][0].shape)

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        image = self._images[pass_index][slice_index]
        dtype, descriptor, offset = self._decoded.get(image) or (image.dtype, None, image.offset or 0)
        wanted = range(image.shape[0])[rows]
        if wanted.step == 1:
            stored = _read_rows(image, dtype, wanted, descriptor, offset)
        else:
            stored = _read_rows(image, dtype, range(image.shape[0]), descriptor, offset)[rows]
        values = stored[:, columns].astype(np.float32)
        values *= self._slopes[pass_index, slice_index]
        if intercept := self._intercepts[pass_index, slice_index]:
            values += intercept
        return values


def _read_rows(image: Image, dtype: str, rows: range, descriptor: int | None, offset: int) -> NDArray[Any]:
    """Consecutive rows of the image that starts at `offset`: in an open file, or else in its own."""
    stored = np.empty((len(rows), image.shape[1]), dtype)
    offset += rows.start * image.shape[1] * stored.itemsize
    try:
        source = os.open(image.path, os.O_RDONLY) if descriptor is None else descriptor
        try:
            complete = os.preadv(source, [stored.data], offset) == stored.nbytes
        finally:
            if descriptor is None:
                os.close(source)
    except OSError:
        complete = False
    if not complete:
        raise Refusal("An input file was changed or removed during the job. Leave the folder as it is, and run again.")
    return stored
