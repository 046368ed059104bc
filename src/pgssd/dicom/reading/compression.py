"""Whether a file's pixels can be had without loss."""

import struct
from functools import lru_cache
from typing import BinaryIO

from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

PHILIPS_PRIVATE = "1.3.46.670589.33.1.4.1"
"""Explicit VR little endian, whose pixels are either plain or compressed into a private tag."""

PLAIN = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, PHILIPS_PRIVATE)
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_MAYBE_LOSSY = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.JPEG2000MC, uid.HTJ2K)
_HEAD_BYTES = 4096
_JPEG_2000_START, _CODING_STYLE, _START_OF_SCAN = b"\xff\x4f\xff\x51", 0xFF52, 0xFFDA


@lru_cache(maxsize=64)
def has_decoder(syntax: str) -> bool:
    try:
        return syntax in PLAIN or get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def is_lossy(syntax: str, flag: object, file: BinaryIO, pixels_at: int) -> bool:
    """`flag` is LossyImageCompression. Without it, and if the syntax allows both, the first frame's header tells."""
    if flag == "01" or syntax in _ALWAYS_LOSSY:
        return True
    if flag == "00" or syntax not in _MAYBE_LOSSY:
        return False
    file.seek(pixels_at + 4)
    (offset_table_bytes,) = struct.unpack("<I", file.read(4))
    file.seek(offset_table_bytes + 8, 1)
    head = file.read(_HEAD_BYTES)
    if syntax == uid.JPEGLSNearLossless:  # ITU-T T.87: NEAR follows the components of the scan header.
        scan = _segment(head, _START_OF_SCAN)
        return scan[1 + 2 * scan[0]] > 0
    # ITU-T T.800: the tenth byte of the coding style is 1 for the reversible wavelet.
    return _segment(head[head.index(_JPEG_2000_START) :], _CODING_STYLE)[9] != 1


def _segment(codestream: bytes, wanted: int) -> bytes:
    """The contents of a marker segment."""
    at = 2
    while (found := struct.unpack_from(">HH", codestream, at))[0] != wanted:
        at += 2 + found[1]
    return codestream[at + 4 :]
