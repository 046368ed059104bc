"""How a result says where it came from, and is recognised when it comes back."""

from collections.abc import Iterable
from functools import cache

from pydicom import Dataset

from pgssd import __version__
from pgssd.dicom.elements import text
from pgssd.dicom.reading.scan import Image
from pgssd.dicom.writing.encoding import encode_element, encode_item
from pgssd.dicom.writing.output import code, dataset

_NAME = "pgssd"
_SOURCE_CODE = encode_item(
    CodeValue="121322", CodingSchemeDesignator="DCM", CodeMeaning="Source image for image processing operation"
)
_SOURCE_PURPOSE = encode_item(PurposeOfReferenceCodeSequence=[_SOURCE_CODE])


def processing_equipment() -> Dataset:
    """This program, as an item of ContributingEquipmentSequence."""
    return dataset(
        Manufacturer=_NAME,
        SoftwareVersions=__version__,
        PurposeOfReferenceCodeSequence=[code("109102", "DCM", "Processing Equipment")],
    )


def is_own_result(header: Dataset) -> bool:
    return any(text(item, "Manufacturer") == _NAME for item in header.get("ContributingEquipmentSequence") or ())


def source_items(images: Iterable[Image]) -> list[bytes]:
    """The encoded items of SourceImageSequence."""
    return [
        _class_reference(image.tags["SOPClassUID"])
        + encode_element("ReferencedSOPInstanceUID", image.tags["SOPInstanceUID"])
        + (b"" if image.frame is None else encode_element("ReferencedFrameNumber", str(image.frame + 1)))
        + _SOURCE_PURPOSE
        for image in images
    ]


@cache
def _class_reference(uid: str) -> bytes:
    return encode_element("ReferencedSOPClassUID", uid)
