"""How a result says where it came from, and is recognised when it comes back."""

from collections.abc import Iterable
from functools import cache

from pydicom import Dataset

from pgssd import __version__
from pgssd.dicom.elements import first_item, text
from pgssd.dicom.reading.scan import Image
from pgssd.dicom.writing.encoding import encode_element, encode_item
from pgssd.dicom.writing.output import code, dataset

_NAME = "pgssd"
_ACQUISITION = ("109101", "DCM", "Acquisition Equipment")
_OF_A_SCANNER = ("Manufacturer", "ManufacturerModelName", "SoftwareVersions")
_SOURCE_CODE = encode_item(
    CodeValue="121322", CodingSchemeDesignator="DCM", CodeMeaning="Source image for image processing operation"
)
_SOURCE_PURPOSE = encode_item(PurposeOfReferenceCodeSequence=[_SOURCE_CODE])


def equipment(origin: Dataset) -> Dataset:
    """The attributes that name this program as the maker of a result, and the scanner as a contributor.

    `origin` is the header of a scanner's image, or of another result. This program is listed among the contributors
    too, which tells its results from its simulated studies.
    """
    own = {"Manufacturer": _NAME, "ManufacturerModelName": _NAME, "SoftwareVersions": __version__}
    processing = dataset(**own, PurposeOfReferenceCodeSequence=[code("109102", "DCM", "Processing Equipment")])
    return dataset(**own, ContributingEquipmentSequence=[*_scanner(origin), processing])


def _scanner(origin: Dataset) -> list[Dataset]:
    if is_own_result(origin):
        items = origin.ContributingEquipmentSequence
        purposes = [text(first_item(item, "PurposeOfReferenceCodeSequence"), "CodeValue") for item in items]
        origin = items[purposes.index(_ACQUISITION[0])] if _ACQUISITION[0] in purposes else Dataset()
    if not text(origin, "Manufacturer"):  # an item must name one
        return []
    stated = {keyword: value for keyword in _OF_A_SCANNER if (value := text(origin, keyword))}
    return [dataset(**stated, PurposeOfReferenceCodeSequence=[code(*_ACQUISITION)])]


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
