"""Masks drawn elsewhere, brought onto a study's grid by patient coordinates."""

import gzip
import math
import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.misc import is_dicom

from pgssd.errors import Refusal
from pgssd.frames import Mask
from pgssd.grid import Grid
from pgssd.study import Study
from pgssd.volumes import to_image, to_index

MAX_VOXELS = 600_000_000
_DAMAGE = (
    *(OSError, EOFError, RuntimeError, ValueError, TypeError, LookupError, AttributeError),
    *(InvalidDicomError, BytesLengthException, struct.error, zlib.error),
)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_FORMATS = "Give a NIfTI file (.nii or .nii.gz), a DICOM SEG or an RTSTRUCT."


def read_mask(path: Path, study: Study, *, region: str | None = None) -> Mask:
    """The voxels of the study whose centres lie in a NIfTI mask, a DICOM SEG or an RTSTRUCT.

    All of the file's regions are joined. If `region` is given, a file with several must have one named so.
    """
    if not path.is_file():
        raise Refusal(f"The mask does not exist, or is a folder. {_FORMATS}")
    try:
        mask = _read_dicom(path, study, region) if is_dicom(path) else _read_nifti(path, study.grid, region)
    except _DAMAGE as error:
        raise Refusal(f"The mask is damaged or of another format. {_FORMATS}") from error
    if not mask.any():
        raise Refusal(
            "The mask covers no voxel of the study: it is empty, or lies elsewhere in patient coordinates. "
            "Draw it on this study's PET or CT, and save it with the image's position and orientation."
        )
    return mask


def _check_size(voxels: int) -> None:
    if voxels > MAX_VOXELS:
        raise Refusal(f"The mask has {voxels:,} voxels, and the limit is {MAX_VOXELS:,}. Crop it.")


def _resample(mask: sitk.Image, grid: Grid) -> Mask:
    reference = to_image(np.zeros(grid.shape, np.uint8), grid)
    return sitk.GetArrayFromImage(sitk.Resample(mask, reference, interpolator=sitk.sitkNearestNeighbor)).view(bool)


def _read_nifti(path: Path, grid: Grid, region: str | None) -> Mask:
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
    return _resample(image > (0 if are_labels else float(values[-1]) / 2), grid)


def _read_dicom(path: Path, study: Study, region: str | None) -> Mask:
    dataset = pydicom.dcmread(path)
    for element in dataset.elements():
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < _UNDEFINED_LENGTH:
            raise EOFError  # pydicom would read the contours up to the cut.
    if dataset.get("Modality") == "SEG":
        _check_frame_of_reference({dataset.FrameOfReferenceUID}, study)
        return _read_segmentation(dataset, study.grid, region)
    if dataset.get("Modality") != "RTSTRUCT":
        raise Refusal(f"The mask is a DICOM object of modality {dataset.get('Modality')}. {_FORMATS}")
    structures = dataset.StructureSetROISequence
    chosen = _choose({int(item.ROINumber): str(item.ROIName) for item in structures}, region)
    _check_frame_of_reference(
        {item.ReferencedFrameOfReferenceUID for item in structures if item.ROINumber in chosen}, study
    )
    mask = np.zeros(study.grid.shape, bool)
    for item in dataset.ROIContourSequence:
        closed = [each for each in item.get("ContourSequence", []) if each.ContourGeometricType.startswith("CLOSED")]
        if item.ReferencedROINumber in chosen and closed:
            _fill(mask, [to_index(np.array(each.ContourData, float).reshape(-1, 3), study.grid) for each in closed])
    return mask


def _check_frame_of_reference(uids: set[str], study: Study) -> None:
    if study.source is not None and uids - {study.source.frame_of_reference_uid}:
        raise Refusal(
            "The mask belongs to another frame of reference than the PET, so its coordinates mean nothing here. "
            "Draw it on this study's PET or CT."
        )


def _choose(names: Mapping[int, str], region: str | None) -> list[int]:
    if region is None or len(names) == 1:
        return list(names)
    if chosen := [number for number, name in names.items() if region.casefold() in name.casefold()]:
        return chosen
    raise Refusal(f'None of the mask\'s {len(names)} regions has "{region}" in its name. Rename it, or save it alone.')


def _read_segmentation(dataset: pydicom.Dataset, grid: Grid, region: str | None) -> Mask:
    from highdicom.seg import Segmentation

    _check_size(dataset.Rows * dataset.Columns * int(dataset.NumberOfFrames))
    segmentation = Segmentation.from_dataset(dataset, copy=False)
    names = {
        number: segmentation.get_segment_description(number).segment_label for number in segmentation.segment_numbers
    }
    mask = np.zeros(grid.shape, bool)
    for number in _choose(names, region):
        volume = segmentation.get_volume(segment_numbers=[number])
        image = sitk.GetImageFromArray((volume.array[..., 0] >= 0.5).view(np.uint8).T)
        image.SetOrigin(volume.position)
        image.SetSpacing(volume.spacing)
        image.SetDirection(volume.direction.ravel().tolist())
        mask |= _resample(image, grid)
    return mask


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
