"""The PET images in a folder, from their headers alone."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator, read_file_meta_info
from pydicom.tag import Tag

from pgssd.dicom.elements import Element, element_text, looks_like_dicom, repair_character_set, text
from pgssd.dicom.reading.compression import PLAIN, has_decoder, is_lossy
from pgssd.dicom.reading.enhanced import classic_frames
from pgssd.dicom.reading.listing import Stamp, list_files, stamp_of
from pgssd.errors import Refusal
from pgssd.runtime.batching import in_batches
from pgssd.runtime.progress import Progress
from pgssd.runtime.workers import Workers

_MULTI_FRAME = (uid.EnhancedPETImageStorage, uid.LegacyConvertedEnhancedPETImageStorage)
_CLASSIC = uid.PositronEmissionTomographyImageStorage
PET_CLASSES = (_CLASSIC, *_MULTI_FRAME)
_TRANSFER_SYNTAX, _SOP_CLASS, _PIXEL_DATA = 0x00020010, 0x00080016, 0x7FE00010
_PHILIPS_PIXEL_DATA = 0x07A1100A
_DEFER_BYTES = 8192
_BATCH_FILES, _BATCH_BYTES = 256, 2**27
_SECONDS_PER_FILE, _SECONDS_PER_BYTE = 1e-4, 3e-10

_OWN_TAGS = {
    **{
        keyword: int(Tag(keyword))
        for keyword in (
            *("SOPClassUID", "SOPInstanceUID"),
            *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceLocation"),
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
        *("ImageType", "SeriesType", "Units", "SUVType", "DecayCorrection", "CorrectedImage"),
        *("RadiopharmaceuticalInformationSequence", "LossyImageCompression", "Rows", "Columns", "SamplesPerPixel"),
        *("BitsAllocated", "BitsStored", "PixelRepresentation"),
    )
]
_USED_TAGS = [*_OWN_TAGS.values(), *_SHARED_TAGS, _PIXEL_DATA]


@dataclass(frozen=True, eq=False, slots=True)
class Image:
    """A classic PET image, or one frame of a multi-frame object.

    `header` is shared by the images of a series that agree in everything that matters, and `tags` holds the text of
    the attributes that vary by image. `offset` locates pixels that can be used as they lie in the file, as `dtype`.
    `defect` says why the pixels cannot be used at all. `stamp` is the file's when its header was read.
    """

    header: Dataset
    tags: dict[str, str]
    shape: tuple[int, int]
    path: Path
    frame: int | None
    offset: int | None
    dtype: str
    defect: str | None
    stamp: Stamp


@dataclass
class Scan:
    """`other_files` counts what is no PET image, by kind. `damaged` lists the PET files that cannot be parsed.

    `sizes` holds every file below `folder`, by its path.
    """

    images: list[Image] = field(default_factory=list)
    other_files: Counter[str] = field(default_factory=Counter)
    damaged: list[Dataset] = field(default_factory=list)
    folder: Path = Path()
    sizes: dict[str, int] = field(default_factory=dict)

    @property
    def lost(self) -> list[Dataset]:
        """The file meta information of the damaged files that have no other copy."""
        found = {image.tags["SOPInstanceUID"] for image in self.images} if self.damaged else set()
        return [meta for meta in self.damaged if text(meta, "MediaStorageSOPInstanceUID") not in found]

    @property
    def lost_multi_frame(self) -> bool:
        return any(text(meta, "MediaStorageSOPClassUID") in _MULTI_FRAME for meta in self.lost)


class _Kind(NamedTuple):
    """What the images of one SOP class with the same `_SHARED_TAGS` have in common. `raw` pixels fill their bytes."""

    header: Dataset
    shape: tuple[int, int]
    size: int
    dtype: str
    raw: bool
    lossy: object


class _File(NamedTuple):
    stream: BinaryIO
    path: Path
    stamp: Stamp


_Kinds = dict[Hashable, _Kind]


class FolderScan:
    """A scan that begins at once, in other processes, while this one may do something else."""

    def __init__(self, folder: Path) -> None:
        self._folder, files = folder, list(list_files(folder.absolute()))
        self._sizes = dict(files)
        self._batches = list(in_batches(files, most_items=_BATCH_FILES, most_bytes=_BATCH_BYTES))
        seconds = sum(_SECONDS_PER_FILE + size * _SECONDS_PER_BYTE for _, size in files)
        self._workers = Workers(scan_files, self._batches, seconds=seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._workers.close()

    def finish(self, progress: Progress) -> Scan:
        """Help with the files that are left, and give the whole scan. It can be asked for once."""
        if not self._folder.is_dir():
            raise Refusal("The input is not a folder. Give the folder that holds the study's DICOM files.")
        scan, kinds = Scan(folder=self._folder.absolute(), sizes=self._sizes), _Kinds()
        with self._workers:
            for done, (part, own) in enumerate(self._workers, 1):
                headers = {id(kind.header): kinds.setdefault(key, kind).header for key, kind in own.items()}
                scan.images += [replace(image, header=headers[id(image.header)]) for image in part.images]
                scan.other_files += part.other_files
                scan.damaged += part.damaged
                progress(done, len(self._batches))
        return scan


def scan_folder(folder: Path, progress: Progress) -> Scan:
    return FolderScan(folder).finish(progress)


def scan_files(paths: Sequence[str]) -> tuple[Scan, _Kinds]:
    scan, kinds = Scan(), _Kinds()
    for path in map(Path, paths):
        try:
            with path.open("rb") as file:
                _scan_file(file, path, scan, kinds)
        except OSError:
            scan.other_files["cannot be opened"] += 1
    return scan, kinds


def _scan_file(file: BinaryIO, path: Path, scan: Scan, kinds: _Kinds) -> None:
    source = _File(file, path, stamp_of(file.fileno()))
    start = file.read(132)
    if not looks_like_dicom(start):
        scan.other_files["not DICOM" if start else "empty"] += 1
        return
    if kinds and start[128:] == b"DICM":
        with suppress(Exception):
            scan.images.append(_image_of_known_kind(source, kinds))
            return
    try:
        file.seek(0)
        dataset = dcmread(file, defer_size=_DEFER_BYTES, force=True)
        sop_class = dataset.SOPClassUID
        if sop_class in PET_CLASSES:
            scan.images += list(_images(dataset, source, kinds))
            return
    except Exception:  # A damaged file can make the parser raise anything.
        sop_class = None
    try:
        meta: Dataset = read_file_meta_info(path)
    except Exception:
        meta = Dataset()
    kind = uid.UID(text(meta, "MediaStorageSOPClassUID") or sop_class or "")
    if kind in PET_CLASSES:
        scan.damaged.append(meta)
    else:
        scan.other_files[f"not PET: {kind.name}" if kind.keyword else "not a readable PET image"] += 1


def _image_of_known_kind(source: _File, kinds: _Kinds) -> Image:
    """A classic image like an earlier one, from pydicom's bare elements, in half the time that a Dataset takes.

    Any other file raises an error, and is left to `dcmread`, which knows the ways in which files stray.
    """
    file = source.stream
    meta = data_element_generator(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
    syntax = _little_endian_syntax(element_text({int(one.tag): one for one in meta}[_TRANSFER_SYNTAX]))
    implicit = syntax == uid.ImplicitVRLittleEndian
    parsed = data_element_generator(file, implicit, True, defer_size=_DEFER_BYTES, specific_tags=_USED_TAGS)
    elements = {}
    for element in parsed:
        if (tag := int(element.tag)) == _SOP_CLASS and element_text(element) != _CLASSIC:
            raise ValueError("The file is no classic PET image.")
        elements[tag] = element
    return _image(kinds[_key(elements)], elements, syntax, source, None)


@lru_cache(maxsize=64)
def _little_endian_syntax(value: str) -> str:
    if not (syntax := uid.UID(value)).is_little_endian or syntax.is_deflated:
        raise ValueError("The elements do not lie in the file in little endian order.")
    return value


def _images(dataset: Dataset, source: _File, kinds: _Kinds) -> Iterator[Image]:
    syntax = dataset.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    multi_frame = dataset.SOPClassUID in _MULTI_FRAME
    for index, frame in enumerate(classic_frames(dataset) if multi_frame else [dataset]):
        elements = {int(tag): element for tag, element in frame.items()}
        if (key := _key(elements)) not in kinds:
            kinds[key] = _kind(_without_bulk(frame))
        yield _image(kinds[key], elements, syntax, source, index if multi_frame else None)


def _kind(header: Dataset) -> _Kind:
    rows, columns, bits = int(header.Rows), int(header.Columns), int(header.BitsAllocated)
    dtype = f"<{'i' if header.PixelRepresentation else 'u'}{bits // 8}"
    raw = header.get("BitsStored") == bits and bits in (8, 16, 32)
    return _Kind(header, (rows, columns), rows * columns * bits // 8, dtype, raw, header.get("LossyImageCompression"))


def _image(kind: _Kind, elements: Mapping[int, Element], syntax: str, source: _File, frame: int | None) -> Image:
    plain = syntax in PLAIN
    pixels, before, offset, defect = elements.get(_PIXEL_DATA), (frame or 0) * kind.size, None, None
    if not has_decoder(syntax) or (pixels is None and _PHILIPS_PIXEL_DATA in elements):
        defect = f"is compressed by a method that cannot be read (transfer syntax {uid.UID(syntax).name[:64]})"
    elif not isinstance(pixels, RawDataElement):
        raise EOFError("The file ends before its pixels.")
    elif is_lossy(syntax, kind.lossy, source.stream, pixels.value_tell):
        defect = "is compressed with loss"
    elif plain and min(pixels.length, source.stamp.size - pixels.value_tell) < before + kind.size:
        defect = "is truncated"
    elif plain and frame is None and pixels.length > kind.size + 1:
        defect = "has more pixels than its Rows and Columns say"
    elif plain and kind.raw:
        offset = pixels.value_tell + before
    tags = {name: sys.intern(element_text(elements[t])) if t in elements else "" for name, t in _OWN_TAGS.items()}
    return Image(kind.header, tags, kind.shape, source.path, frame, offset, kind.dtype, defect, source.stamp)


def _key(elements: Mapping[int, Element]) -> Hashable:
    return element_text(elements[_SOP_CLASS]), *map(_fingerprint, map(elements.get, _SHARED_TAGS))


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
    header = Dataset({tag: element for tag, element in kept.items() if element.value is not None})
    repair_character_set(header)
    return header
