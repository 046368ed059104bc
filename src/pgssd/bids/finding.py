"""Whether an input is PET-BIDS, and which images it holds."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from pgssd.bids.sidecars import read_sidecar, suffix_of
from pgssd.errors import Refusal

DATASET_DESCRIPTION = "dataset_description.json"
NOT_RAW_DATA = ("derivatives", "sourcedata", "code")
_NIFTI = re.compile(r"([^.].*)\.nii(\.gz)?", re.IGNORECASE)


def find_image(input: Path) -> Path | None:
    """The image that `input` is or holds, or None if the input is to be read as DICOM."""
    if not input.is_dir():
        return input if _NIFTI.fullmatch(input.name) and os.path.lexists(input) else None
    images = find_images(input)
    if len(images) > 1:
        raise Refusal(
            f"The folder holds {len(images)} PET images. Give the one to use as the input, or run them all with "
            "`pgssd batch`."
        )
    return next(iter(images), None)


def find_images(folder: Path) -> list[Path]:
    """The `_pet` images below a folder, or else those with frames in their sidecar, as pgssd's own have.

    DICOM comes first, since it has each slice's time: beside it, a NIfTI file is a mask or a conversion.
    """
    files = [parent / name for parent, names in _walk(folder) for name in names if _NIFTI.fullmatch(name)]
    images = [path for path in files if suffix_of(path) == "pet"] or list(filter(_has_frames, files))
    declared = any((folder / name).exists() for name in (DATASET_DESCRIPTION, "result.json"))
    return sorted(images) if images and (declared or not _holds_dicom(folder)) else []


def images_in(folder: Path) -> list[Path]:
    """The `_pet` images that lie in a folder itself."""
    return sorted(path for path in folder.iterdir() if _NIFTI.fullmatch(path.name) and suffix_of(path) == "pet")


def own_folders(study: Path) -> list[Path]:
    """A folder and those in it, or an image's folder with its session's and its subject's."""
    if study.is_dir():
        return [parent for parent, _ in _walk(study)]
    if not _NIFTI.fullmatch(study.name):
        return []
    above = takewhile(lambda folder: folder.name.startswith(("sub-", "ses-")), study.absolute().parents[1:])
    return [study.parent, *above]


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in NOT_RAW_DATA and not name.startswith("."))
        yield Path(parent), names


def label(image: Path) -> str:
    """An image's name without `_pet` and the extension."""
    return re.sub(r"(_pet)?\.nii(\.gz)?$", "", image.name, flags=re.IGNORECASE)


def _has_frames(image: Path) -> bool:
    with suppress(Refusal):
        starts = read_sidecar(image).get("FrameTimesStart")
        return isinstance(starts, list) and len(starts) > 1
    return False


def _holds_dicom(folder: Path) -> bool:
    from pgssd.dicom.elements import quiet_pydicom  # pydicom is slow to load
    from pgssd.dicom.reading.scan import scan_folder
    from pgssd.runtime.progress import silent

    with quiet_pydicom():
        return bool(scan_folder(folder, silent).images)
