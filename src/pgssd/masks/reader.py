"""Masks drawn elsewhere, brought onto a study's grid by patient coordinates."""

import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from pydicom.errors import BytesLengthException, InvalidDicomError

from pgssd.dicom.elements import looks_like_dicom, quiet_pydicom
from pgssd.errors import Refusal
from pgssd.masks.dicom import read_dicom
from pgssd.masks.nifti import read_nifti
from pgssd.masks.nrrd import read_nrrd
from pgssd.masks.region import Region
from pgssd.study import Study
from pgssd.study.frames import Mask

_DAMAGE = (
    *(OSError, EOFError, RuntimeError, ValueError, TypeError, LookupError, AttributeError),
    *(InvalidDicomError, BytesLengthException, ImageFileError, HeaderDataError, struct.error, zlib.error),
)
_FORMATS = "Give a NIfTI file (.nii or .nii.gz), an NRRD file, a DICOM SEG or an RTSTRUCT."

_Reader = Callable[[Path, Study, str | None], Iterator[Region]]


def read_regions(path: Path, study: Study, *, named: str | None = None) -> list[Region]:
    """Each region of a NIfTI or NRRD mask, a DICOM SEG or an RTSTRUCT, as the study's voxels whose centres lie in it.

    If `named` is given, a file with several regions must have some named so, and only those are read.
    """
    kind, read = _format(path)
    try:
        with quiet_pydicom():
            regions = list(read(path, study, named))
    except MemoryError:
        raise Refusal("There is too little memory to read the mask. Crop it, or save it on a coarser grid.") from None
    except _DAMAGE as error:
        raise Refusal(f"The {kind} mask is truncated or damaged. Save it again.") from error
    if not any(region.inside.size for region in regions):
        if any(region.outside_share for region in regions):
            raise Refusal(
                "The mask covers no voxel of the study: it lies elsewhere in patient coordinates. Draw it on this "
                "study's PET or CT, and save it with the image's position and orientation."
            )
        raise Refusal("The mask covers no voxel of the study: it is empty, or thinner than a voxel. Draw it again.")
    return regions


def read_mask(path: Path, study: Study, *, region: str | None = None) -> Mask:
    """A file's regions joined, or those of them named `region`."""
    mask = np.zeros(study.grid.shape, bool)
    for one in read_regions(path, study, named=region):
        mask[one.box] |= one.inside
    return mask


def _format(path: Path) -> tuple[str, _Reader]:
    if not path.is_file():
        raise Refusal(f"The mask does not exist, or is a folder. {_FORMATS}")
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError as error:
        raise Refusal(f"The mask cannot be opened: {error.strerror}. Check its permissions.") from None
    if start.startswith(b"NRRD"):
        return "NRRD", read_nrrd
    if looks_like_dicom(start):
        return "DICOM", read_dicom
    if path.name.lower().endswith((".nii", ".nii.gz", ".hdr")):
        return "NIfTI", read_nifti
    raise Refusal(f"The mask is {'of another format' if start else 'an empty file'}. {_FORMATS}")
