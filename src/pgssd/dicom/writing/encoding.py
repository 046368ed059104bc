"""Writing many files that share most of their header, in Explicit VR Little Endian."""

import struct
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

Value = str | int | bytes | memoryview | list[bytes]
"""ASCII text, an unsigned short, binary data, or the encoded items of a sequence."""

_IMPLEMENTATION_CLASS_UID = "2.25.171937402816259683045171592846310457723"


def new_uid() -> str:
    return generate_uid(prefix=None)


@cache
def _definition(keyword: str) -> tuple[int, str, Callable[[int], bytes]]:
    """An element's tag, its VR, and what encodes all that precedes a value of some length."""
    tag, vr = Tag(keyword), dictionary_VR(keyword)[-2:]
    layout = struct.Struct("<HH2sxxL" if vr in ("OB", "OW", "SQ") else "<HH2sH")
    return int(tag), vr, partial(layout.pack, tag.group, tag.element, vr.encode())


def encode_element(keyword: str, value: Value) -> bytes:
    _, vr, head = _definition(keyword)
    if isinstance(value, str):
        value = (value + ("\0" if vr == "UI" else " ") * (len(value) % 2)).encode("latin-1")
    elif isinstance(value, int):
        value = struct.pack("<L" if vr == "UL" else "<H", value)
    elif isinstance(value, list):
        value = b"".join([struct.pack("<HHL", 0xFFFE, 0xE000, len(item)) + item for item in value])
    return head(len(value)) + value


def _by_tag(elements: Mapping[str, Value]) -> dict[int, bytes]:
    return {_definition(keyword)[0]: encode_element(keyword, value) for keyword, value in elements.items()}


def encode_item(**elements: Value) -> bytes:
    """The elements in the order of their tags."""
    return b"".join([data for _, data in sorted(_by_tag(elements).items())])


class Encoder:
    """pydicom encodes the shared header once, which leaves only an image's own few elements to do for each file."""

    def __init__(self, header: Dataset) -> None:
        self._class_uid = str(header.SOPClassUID)
        self._shared: dict[int, bytes] = {}
        for element in header:
            buffer = DicomBytesIO()
            buffer.is_little_endian, buffer.is_implicit_VR = True, False
            write_data_element(buffer, element, header.get("SpecificCharacterSet"))
            self._shared[int(element.tag)] = buffer.getvalue()

    def write(self, path: Path, elements: Mapping[str, Value]) -> None:
        """Write a new instance with the shared header and these elements."""
        uid = new_uid()
        meta = encode_item(
            FileMetaInformationVersion=b"\0\1",
            MediaStorageSOPClassUID=self._class_uid,
            MediaStorageSOPInstanceUID=uid,
            TransferSyntaxUID=ExplicitVRLittleEndian,
            ImplementationClassUID=_IMPLEMENTATION_CLASS_UID,
        )
        encoded = self._shared | _by_tag({**elements, "SOPInstanceUID": uid})
        parts = [bytes(128), b"DICM", encode_element("FileMetaInformationGroupLength", len(meta)), meta]
        data = b"".join(parts + [encoded[tag] for tag in sorted(encoded)])
        with path.open("wb", buffering=0) as file:
            while data:
                data = data[file.write(data) :]
