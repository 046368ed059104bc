"""The PET images in a folder, from their headers alone."""

import os
import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_file_meta_info
from pydicom.tag import Tag

from pgssd.dicom.elements import Element, element_text, text
from pgssd.dicom.enhanced import classic_frames
from pgssd.errors import Refusal
from pgssd.progress import Progress

_MULTI_FRAME = (uid.EnhancedPETImageStorage, uid.LegacyConvertedEnhancedPETImageStorage)
_PET = (uid.PositronEmissionTomographyImageStorage, *_MULTI_FRAME)
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_MAYBE_LOSSY = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.JPEG2000MC, uid.HTJ2K)
_PIXEL_DATA = 0x7FE00010
_DEFER_BYTES = 8192

_OWN_TAGS = {
    **{
        keyword: int(Tag(keyword))
        for keyword in (
            *("SOPInstanceUID", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceLocation"),
            *("SeriesDate", "SeriesTime", "AcquisitionDate", "AcquisitionTime", "ActualFrameDuration"),
            *("FrameReferenceTime", "DecayFactor", "DecayCorrectionDateTime", "RescaleSlope", "RescaleIntercept"),
        )
    },
    "GE (0009,100D)": 0x0009100D,
    "Siemens (0071,1022)": 0x00711022,
    "Philips (7053,1000)": 0x70531000,
    "Philips (7053,1009)": 0x70531009,
}
_SHARED_TAGS = [
    int(Tag(keyword))
    for keyword in (
        *("PatientID", "PatientName", "PatientWeight", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"),
        *("SOPClassUID", "ImageType", "SeriesType", "Units", "SUVType", "DecayCorrection", "CorrectedImage"),
        *("RadiopharmaceuticalInformationSequence", "LossyImageCompression", "Rows", "Columns", "SamplesPerPixel"),
        *("BitsAllocated", "BitsStored", "PixelRepresentation"),
    )
]


@dataclass(frozen=True, eq=False, slots=True)
class Image:
    """A classic PET image, or one frame of a multi-frame object.

    `header` is shared by the images of a series that agree in everything that matters, and `tags` holds the text of
    the attributes that vary by image. `offset` locates pixels that can be used as they lie in the file, as `dtype`.
    `defect` says why the pixels cannot be used at all.
    """

    header: Dataset
    tags: dict[str, str]
    shape: tuple[int, int]
    path: Path
    frame: int | None
    offset: int | None
    dtype: str
    defect: str | None


@dataclass
class Scan:
    """`other_files` counts what is no PET image, by kind. `damaged` lists the PET files that cannot be parsed."""

    images: list[Image] = field(default_factory=list)
    other_files: Counter[str] = field(default_factory=Counter)
    damaged: list[Dataset] = field(default_factory=list)

    @property
    def lost(self) -> list[Dataset]:
        """The file meta information of the damaged files that have no other copy."""
        found = {image.tags["SOPInstanceUID"] for image in self.images} if self.damaged else set()
        return [meta for meta in self.damaged if text(meta, "MediaStorageSOPInstanceUID") not in found]

    @property
    def lost_multi_frame(self) -> bool:
        return any(text(meta, "MediaStorageSOPClassUID") in _MULTI_FRAME for meta in self.lost)


def scan_folder(folder: Path, progress: Progress) -> Scan:
    if not folder.is_dir():
        raise Refusal("The input is not a folder. Give the folder that holds the study's DICOM files.")
    scan, paths = Scan(), list(_files(folder.absolute()))
    headers: dict[Hashable, Dataset] = {}
    for done, path in enumerate(paths, 1):
        try:
            with path.open("rb") as file:
                _scan_file(file, path, scan, headers)
        except OSError:
            scan.other_files["cannot be opened"] += 1
        progress(done, len(paths))
    return scan


def _files(folder: Path) -> Iterator[Path]:
    """Every regular file below the folder. Links are followed, and each folder is entered once."""
    entered = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders.sort()
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))


def _scan_file(file: BinaryIO, path: Path, scan: Scan, headers: dict[Hashable, Dataset]) -> None:
    start = file.read(132)
    if start[128:] != b"DICM" and start[:2] not in (b"\2\0", b"\x08\0"):
        scan.other_files["not DICOM"] += 1
        return
    try:
        file.seek(0)
        dataset = dcmread(file, defer_size=_DEFER_BYTES, force=True)
        sop_class = dataset.SOPClassUID
        if sop_class in _PET:
            scan.images += list(_images(dataset, path, os.fstat(file.fileno()).st_size, headers))
            return
    except Exception:  # A damaged file can make the parser raise anything.
        sop_class = None
    try:
        meta: Dataset = read_file_meta_info(path)
    except Exception:
        meta = Dataset()
    kind = uid.UID(text(meta, "MediaStorageSOPClassUID") or sop_class or "")
    if kind in _PET:
        scan.damaged.append(meta)
    else:
        scan.other_files[f"not PET: {kind.name}" if kind.keyword else "not a readable PET image"] += 1


def _images(dataset: Dataset, path: Path, file_size: int, headers: dict[Hashable, Dataset]) -> Iterator[Image]:
    syntax = dataset.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    plain = syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    multi_frame = dataset.SOPClassUID in _MULTI_FRAME
    for index, frame in enumerate(classic_frames(dataset) if multi_frame else [dataset]):
        elements = {int(tag): element for tag, element in frame.items()}
        key = tuple(_fingerprint(elements.get(tag)) for tag in _SHARED_TAGS)
        if key not in headers:
            headers[key] = _without_bulk(frame)
        header, pixels = headers[key], elements.get(_PIXEL_DATA)
        shape, bits = (int(header.Rows), int(header.Columns)), int(header.BitsAllocated)
        size, offset, defect = shape[0] * shape[1] * bits // 8, None, None
        lossy = header.get("LossyImageCompression")
        if not isinstance(pixels, RawDataElement):
            raise EOFError("The file ends before its pixels.")
        if lossy == "01" or syntax in _ALWAYS_LOSSY or (syntax in _MAYBE_LOSSY and lossy != "00"):
            defect = "is compressed with loss"
        elif plain and min(pixels.length, file_size - pixels.value_tell) < (index + 1) * size:
            defect = "is truncated"
        elif plain and not multi_frame and pixels.length > size + 1:
            defect = "has more pixels than its Rows and Columns say"
        elif plain and header.get("BitsStored") == bits and bits in (8, 16, 32):
            offset = pixels.value_tell + index * size
        tags = {name: sys.intern(element_text(elements[t])) if t in elements else "" for name, t in _OWN_TAGS.items()}
        dtype = f"<{'i' if header.PixelRepresentation else 'u'}{bits // 8}"
        yield Image(header, tags, shape, path, index if multi_frame else None, offset, sys.intern(dtype), defect)


def _fingerprint(element: Element | None) -> Hashable:
    if element is None:
        return None
    if isinstance(element, RawDataElement):
        return element.value
    if element.VR == "SQ":
        return tuple(_fingerprint(inner) for item in element.value for inner in item.values())
    return element_text(element)


def _without_bulk(dataset: Dataset) -> Dataset:
    """The public attributes whose value is in memory, without the pixels."""
    kept = {tag: element for tag, element in dataset.items() if not tag.is_private and tag < _PIXEL_DATA}
    return Dataset({tag: element for tag, element in kept.items() if element.value is not None})
