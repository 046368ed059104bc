"""How a result says where it came from, and is recognised when it comes back."""

from collections.abc import Iterable

from pydicom import Dataset

from pgssd import __version__
from pgssd.dicom.elements import text
from pgssd.dicom.encoding import encode_item
from pgssd.dicom.output import code, dataset
from pgssd.dicom.scan import Image

_NAME = "pgssd"
_SOURCE_PURPOSE = encode_item(
    CodeValue="121322", CodingSchemeDesignator="DCM", CodeMeaning="Source image for image processing operation"
)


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
        encode_item(
            ReferencedSOPClassUID=image.header.SOPClassUID,
            ReferencedSOPInstanceUID=image.tags["SOPInstanceUID"],
            PurposeOfReferenceCodeSequence=[_SOURCE_PURPOSE],
            **({} if image.frame is None else {"ReferencedFrameNumber": str(image.frame + 1)}),
        )
        for image in images
    ]
