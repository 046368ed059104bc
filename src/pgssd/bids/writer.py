"""Maps and frames as NIfTI, with PET-BIDS sidecars that identify no patient."""

import gzip
import json
import math
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import SimpleITK as sitk

from pgssd.dicom.elements import text
from pgssd.dicom.writer import Quantity, Volume
from pgssd.runtime.progress import Progress, silent
from pgssd.study import Study
from pgssd.study.frames import Array
from pgssd.study.grid import Grid
from pgssd.volumes import to_image

_UNITS = {"ki": "mL/min/mL", "intercept": "mL/mL", "metabolic rate": "umol/min/mL", "ratio": "1"}
_FROM_DICOM = {
    "Manufacturer": "Manufacturer",
    "ManufacturersModelName": "ManufacturerModelName",
    "ReconMethodName": "ReconstructionMethod",
    "ReconFilterType": "ConvolutionKernel",
    "AttenuationCorrection": "AttenuationCorrectionMethod",
}
_NOT_IN_DICOM = (
    *("InjectedMass", "InjectedMassUnits", "SpecificRadioactivity", "SpecificRadioactivityUnits"),
    *("ModeOfAdministration", "AcquisitionMode"),
)
_TIMING_NOTE = (
    "The slices of a frame were acquired at different times. FrameTimesStart and FrameDuration span each whole pass "
    "and are wrong for kinetic modelling. Use SliceFrameTimesStart and SliceFrameDuration: seconds, by frame and then "
    "by the image's third axis."
)
_DIM_OFFSET = 40
"""Where a NIfTI-1 header holds the number of axes, and then their sizes."""


def write_nifti_frames(study: Study, stem: Path, *, description: str, progress: Progress = silent) -> None:
    """Write the frames to one 4D file, in Bq/ml decay-corrected to injection."""
    passes, slices = study.start_min.shape
    images = (study.frames.image(*index) for index in np.ndindex(passes, slices))
    sidecar = {"Description": description, "Units": "Bq/mL", **_scan(study), **_frame_times(study)}
    _write(stem, images, (passes, *study.grid.shape), study.grid, sidecar, progress)


def write_nifti_map(
    study: Study, volume: Volume, stem: Path, *, quantity: Quantity, description: str, progress: Progress = silent
) -> None:
    """Write a map that was fitted to the study's passes."""
    images = (volume[index] for index in range(volume.shape[0]))
    sidecar = {"Description": description, "Units": _UNITS[quantity], **_scan(study)}
    _write(stem, images, volume.shape, study.grid, sidecar, progress)


def _scan(study: Study) -> dict[str, Any]:
    """The scanner, the tracer and the clock. Time zero is the injection, without its date."""
    assert study.source, "A study that was read has a source."
    header, dose_bq = study.source.header(study.pass_numbers[0]), study.source.dose_bq
    return {
        **{field: text(header, keyword) or "n/a" for field, keyword in _FROM_DICOM.items()},
        "TracerName": "FDG",
        "TracerRadionuclide": "F18",
        **({"InjectedRadioactivity": dose_bq / 1e6, "InjectedRadioactivityUnits": "MBq"} if dose_bq else {}),
        **dict.fromkeys(_NOT_IN_DICOM, "n/a"),
        "TimeZero": f"{study.source.injection:%H:%M:%S}",
        "InjectionStart": 0,
        "ScanStart": _seconds(study.start_min.min()),
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": 0,
    }


def _frame_times(study: Study) -> dict[str, Any]:
    """PET-BIDS has one time per frame, so the slices' own times get fields of their own."""
    start_min, end_min = study.start_min.min(axis=1), (study.start_min + study.duration_min).max(axis=1)
    simultaneous = np.allclose(study.duration_min, (end_min - start_min)[:, None])
    return {
        **({} if simultaneous else {"FrameTimingNote": _TIMING_NOTE}),
        "PassNumbers": study.pass_numbers,
        "FrameTimesStart": _seconds(start_min),
        "FrameDuration": _seconds(end_min - start_min),
        "SliceFrameTimesStart": _seconds(study.start_min),
        "SliceFrameDuration": _seconds(study.duration_min),
    }


def _seconds(minutes: Any) -> Any:
    return np.round(minutes * 60, 3).tolist()


def _write(
    stem: Path,
    images: Iterable[Array],
    shape: tuple[int, ...],
    grid: Grid,
    sidecar: Mapping[str, Any],
    progress: Progress,
) -> None:
    stem.parent.mkdir(exist_ok=True)
    with gzip.open(stem.with_suffix(".nii.gz"), "wb", compresslevel=1) as file:
        file.write(_header(shape, grid))
        for done, image in enumerate(images, 1):
            file.write(image.astype(np.float32, copy=False).tobytes())
            progress(done, math.prod(shape[:-2]))
    stem.with_suffix(".json").write_text(json.dumps(sidecar, indent=2) + "\n")


def _header(shape: tuple[int, ...], grid: Grid) -> bytearray:
    """SimpleITK writes only images that are whole in memory, so this is its header for one voxel, with other sizes."""
    voxel = np.zeros((1, 1, 1), np.float32)
    with NamedTemporaryFile(suffix=".nii") as file:
        sitk.WriteImage(to_image(voxel, grid), file.name)
        header = bytearray(Path(file.name).read_bytes()[: -voxel.nbytes])
    struct.pack_into(f"={len(shape) + 1}h", header, _DIM_OFFSET, len(shape), *reversed(shape))
    return header
