"""Masks drawn elsewhere, brought onto a study's grid by patient coordinates."""

import gzip
import itertools
import math
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.misc import is_dicom
from scipy import ndimage

from pgssd.dicom.elements import text
from pgssd.errors import Refusal
from pgssd.study import Study
from pgssd.study.body import bounding_box
from pgssd.study.frames import Mask
from pgssd.study.grid import Grid
from pgssd.volumes import to_image, to_index

MAX_VOXELS = 600_000_000
MAX_REGIONS = 500
_DAMAGE = (
    *(OSError, EOFError, RuntimeError, ValueError, TypeError, LookupError, AttributeError),
    *(InvalidDicomError, BytesLengthException, struct.error, zlib.error),
)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_FORMATS = "Give a NIfTI file (.nii or .nii.gz), a DICOM SEG or an RTSTRUCT."

Box = tuple[slice, ...]
_NOWHERE = (slice(0, 0),) * 3


@dataclass(frozen=True, eq=False)
class Region:
    """A label, segment or structure: the voxels `inside` a box of the grid. It may have none."""

    number: int
    name: str
    box: Box
    inside: Mask

    @classmethod
    def of(cls, number: int, name: str, mask: Mask, box: Box = _NOWHERE) -> "Region":
        """The region of a mask that starts where `box` does, cropped to its voxels."""
        tight = bounding_box(mask) if mask.any() else _NOWHERE
        name = "".join(char if char.isprintable() else " " for char in name).strip() or f"Region {number}"
        return cls(number, name, _within(box, tight), mask[tight].copy())

    def on(self, grid: Grid) -> Mask:
        mask = np.zeros(grid.shape, bool)
        mask[self.box] = self.inside
        return mask


def read_regions(path: Path, study: Study, *, named: str | None = None) -> list[Region]:
    """Each region of a NIfTI mask, a DICOM SEG or an RTSTRUCT, as the study's voxels whose centres lie in it.

    If `named` is given, a file with several regions must have some named so, and only those are read.
    """
    if not path.is_file():
        raise Refusal(f"The mask does not exist, or is a folder. {_FORMATS}")
    try:
        regions = list(_read_dicom(path, study, named) if is_dicom(path) else _read_nifti(path, study.grid, named))
    except _DAMAGE as error:
        raise Refusal(f"The mask is damaged or of another format. {_FORMATS}") from error
    if not any(region.inside.size for region in regions):
        raise Refusal(
            "The mask covers no voxel of the study: it is empty, or lies elsewhere in patient coordinates. "
            "Draw it on this study's PET or CT, and save it with the image's position and orientation."
        )
    return regions


def read_mask(path: Path, study: Study, *, region: str | None = None) -> Mask:
    """A file's regions joined, or those of them named `region`."""
    mask = np.zeros(study.grid.shape, bool)
    for one in read_regions(path, study, named=region):
        mask[one.box] |= one.inside
    return mask


def _check_size(voxels: int) -> None:
    if voxels > MAX_VOXELS:
        raise Refusal(f"The mask has {voxels:,} voxels, and the limit is {MAX_VOXELS:,}. Crop it.")


def _resample(image: sitk.Image, grid: Grid) -> tuple[NDArray[Any], Box]:
    """The image's nearest values in the box of the grid that it reaches, and that box."""
    edges = itertools.product(*((-0.5, size - 0.5) for size in image.GetSize()))
    corners = to_index(np.array([image.TransformContinuousIndexToPhysicalPoint(edge) for edge in edges]), grid)
    low = np.clip(corners.min(axis=0), 0, np.subtract(grid.shape, 1)).astype(int)
    high = np.clip(corners.max(axis=0) + 2, low + 1, grid.shape).astype(int)
    reference = to_image(np.zeros(high - low, np.uint8), replace(grid, origin_mm=tuple(grid.position_mm(low))))
    values = sitk.GetArrayFromImage(sitk.Resample(image, reference, interpolator=sitk.sitkNearestNeighbor))
    return values, tuple(map(slice, low.tolist(), high.tolist()))


def _read_nifti(path: Path, grid: Grid, region: str | None) -> Iterator[Region]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NiftiImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    _check_size(math.prod(reader.GetSize()))
    if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1:
        raise Refusal("The mask is not one three-dimensional volume. Save a single volume.")
    if reader.GetMetaData("qform_code") == reader.GetMetaData("sform_code") == "0":
        raise Refusal("The mask has no position in the patient (qform and sform are unset). Save it with the image's.")
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        stored_bytes = file.seek(0, os.SEEK_END) - float(reader.GetMetaData("vox_offset"))
    if stored_bytes < math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) / 8:
        raise EOFError  # ITK would make up the missing voxels.
    image = reader.Execute()
    voxels = sitk.GetArrayViewFromImage(image)
    values = np.unique(voxels[voxels > 0])
    are_labels = bool((values == values.round()).all())
    if region and are_labels and len(values) > 1:
        raise Refusal(f"The mask holds {len(values)} different values. Save the {region} alone, as 1 on 0.")
    if not are_labels:
        image, values = image > float(values[-1]) / 2, np.ones(1)
    if len(values) > MAX_REGIONS:
        raise Refusal(
            f"The mask holds {len(values):,} different values, and the limit is {MAX_REGIONS} regions. "
            "Give a label map, not an image."
        )
    labels, box = _resample(image, grid)
    ranks = np.zeros(labels.shape, np.uint16)
    for rank, label in zip(ranks, labels, strict=True):
        rank[label > 0] = np.searchsorted(values, label[label > 0]) + 1
    parts = ndimage.find_objects(ranks, len(values)) if len(values) else []
    for index, (value, part) in enumerate(zip(map(int, values), parts, strict=True), 1):
        part = part or _NOWHERE
        yield Region(value, f"Label {value}", _within(box, part), ranks[part] == index)


def _within(box: Box, part: Box) -> Box:
    """A part of a box, in the indices of the whole."""
    return tuple(slice(at.start + one.start, at.start + one.stop) for at, one in zip(box, part, strict=True))


def _read_dicom(path: Path, study: Study, region: str | None) -> Iterator[Region]:
    dataset = pydicom.dcmread(path)
    for element in dataset.elements():
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < _UNDEFINED_LENGTH:
            raise EOFError  # pydicom would read the contours up to the cut.
    if dataset.get("Modality") == "SEG":
        _check_frame_of_reference({dataset.FrameOfReferenceUID}, study)
        yield from _read_segmentation(dataset, study.grid, region)
        return
    if dataset.get("Modality") != "RTSTRUCT":
        raise Refusal(f"The mask is a DICOM object of modality {dataset.get('Modality')}. {_FORMATS}")
    structures = dataset.StructureSetROISequence
    chosen = _choose({int(item.ROINumber): text(item, "ROIName") for item in structures}, region)
    _check_frame_of_reference(
        {item.ReferencedFrameOfReferenceUID for item in structures if item.ROINumber in chosen}, study
    )
    drawn = dataset.ROIContourSequence
    for number, name in chosen.items():
        contours = [
            to_index(np.array(contour.ContourData, float).reshape(-1, 3), study.grid)
            for item in drawn
            if item.ReferencedROINumber == number
            for contour in item.get("ContourSequence", [])
            if contour.ContourGeometricType.startswith("CLOSED")
        ]
        mask = np.zeros(study.grid.shape, bool)
        if contours:
            _fill(mask, contours)
        yield Region.of(number, name, mask)


def _check_frame_of_reference(uids: set[str], study: Study) -> None:
    if study.source is not None and uids - {study.source.frame_of_reference_uid}:
        raise Refusal(
            "The mask belongs to another frame of reference than the PET, so its coordinates mean nothing here. "
            "Draw it on this study's PET or CT."
        )


def _choose(names: Mapping[int, str], region: str | None) -> dict[int, str]:
    if region is None or len(names) == 1:
        return dict(names)
    if chosen := {number: name for number, name in names.items() if region.casefold() in name.casefold()}:
        return chosen
    raise Refusal(f'None of the mask\'s {len(names)} regions has "{region}" in its name. Rename it, or save it alone.')


def _read_segmentation(dataset: pydicom.Dataset, grid: Grid, region: str | None) -> Iterator[Region]:
    from highdicom.seg import Segmentation

    _check_size(dataset.Rows * dataset.Columns * int(dataset.NumberOfFrames))
    segmentation = Segmentation.from_dataset(dataset, copy=False)
    names = {
        number: text(segmentation.get_segment_description(number), "SegmentLabel")
        for number in segmentation.segment_numbers
    }
    for number, name in _choose(names, region).items():
        volume = segmentation.get_volume(segment_numbers=[number])
        image = sitk.GetImageFromArray((volume.array[..., 0] >= 0.5).view(np.uint8).T)
        image.SetOrigin(volume.position)
        image.SetSpacing(volume.spacing)
        image.SetDirection(volume.direction.ravel().tolist())
        values, box = _resample(image, grid)
        yield Region.of(number, name, values > 0, box)


def _fill(mask: Mask, contours: list[NDArray[np.float64]]) -> None:
    """Add one structure, given as (slice, row, column) indices. A contour inside another is a hole.

    Each slice takes the nearest plane of contours, if that lies within half the distance between planes.
    """
    from matplotlib.path import Path as Polygon

    if any(np.ptp(contour[:, 0]) > 0.5 for contour in contours):
        raise Refusal("The RTSTRUCT's contours are not parallel to the PET slices. Export it as DICOM SEG or NIfTI.")
    levels = np.array([contour[:, 0].mean() for contour in contours]).round(2)
    planes = np.unique(levels)
    reach = (np.diff(planes).min() if len(planes) > 1 else 1.0) / 2 + 0.02
    for index, image in enumerate(mask):
        plane = planes[np.abs(planes - index).argmin()]
        if abs(plane - index) > reach:
            continue
        inside = np.zeros_like(image)
        for member in np.flatnonzero(levels == plane):
            corners = contours[member][:, 1:]
            low, high = (np.clip(edge, 0, image.shape).astype(int) for edge in (corners.min(0), corners.max(0) + 1))
            rows, columns = np.mgrid[low[0] : high[0], low[1] : high[1]].reshape(2, -1)
            inside[rows, columns] ^= Polygon(corners).contains_points(np.column_stack([rows, columns]))
        image |= inside
