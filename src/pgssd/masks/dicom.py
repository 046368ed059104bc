"""What DICOM SEG and RTSTRUCT share."""

from collections.abc import Iterator
from pathlib import Path

import pydicom
from pydicom.dataelem import RawDataElement

from pgssd.dicom.elements import text
from pgssd.errors import Refusal
from pgssd.masks.region import Region, choose
from pgssd.masks.segmentation import read_segments
from pgssd.masks.structure_set import read_structures
from pgssd.study import Study

_UNDEFINED_LENGTH = 0xFFFFFFFF


def read_dicom(path: Path, study: Study, named: str | None) -> Iterator[Region]:
    dataset = pydicom.dcmread(path, force=True)
    for element in dataset.elements():
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < _UNDEFINED_LENGTH:
            raise EOFError  # pydicom would read the contours up to the cut.
    if dataset.Modality == "SEG":
        _require_frame_of_reference({text(dataset, "FrameOfReferenceUID")}, study)
        names = {int(item.SegmentNumber): text(item, "SegmentLabel") for item in dataset.SegmentSequence}
        names.pop(0, None)  # a label map's background
        return read_segments(dataset, choose(names, named), study.grid)
    if dataset.Modality != "RTSTRUCT":
        raise Refusal(f"The mask is a DICOM object of modality {dataset.Modality}. Give a SEG or an RTSTRUCT.")
    structures = dataset.StructureSetROISequence
    chosen = choose({int(item.ROINumber): text(item, "ROIName") for item in structures}, named)
    uids = {text(item, "ReferencedFrameOfReferenceUID") for item in structures if item.ROINumber in chosen}
    _require_frame_of_reference(uids, study)
    return read_structures(dataset, chosen, study.grid)


def _require_frame_of_reference(uids: set[str], study: Study) -> None:
    if study.source is not None and uids - {study.source.frame_of_reference_uid}:
        found = "names no frame of reference" if "" in uids else "belongs to another frame of reference than the PET"
        raise Refusal(f"The mask {found}, so its coordinates mean nothing here. Draw it on this study's PET or CT.")
