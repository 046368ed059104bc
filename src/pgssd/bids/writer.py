"""Maps and frames as NIfTI, with PET-BIDS sidecars that identify no patient."""

import gzip
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from pgssd.bids.layout import Layout
from pgssd.bids.timing import SLICE_DIRECTION, SLICE_DURATION, SLICE_START
from pgssd.dicom.writer import Quantity, Volume
from pgssd.runtime.progress import Progress, silent
from pgssd.study import Study
from pgssd.study.frames import Array
from pgssd.study.tracers import nuclide_with

_UNITS = {"ki": "mL/min/mL", "intercept": "mL/mL", "metabolic rate": "umol/min/mL", "ratio": "1"}
_REQUIRED_TEXT = (
    *("Manufacturer", "ManufacturersModelName", "AcquisitionMode", "AttenuationCorrection", "TracerRadionuclide"),
    *("InjectedMass", "InjectedMassUnits", "SpecificRadioactivity", "SpecificRadioactivityUnits"),
    *("ModeOfAdministration", "ReconMethodName", "ReconFilterType"),
)
_REQUIRED_LISTS = (
    *("ReconMethodParameterLabels", "ReconMethodParameterUnits", "ReconMethodParameterValues", "ReconFilterSize"),
)
_TIMING_NOTE = (
    "The slices of a frame were acquired at different times. FrameTimesStart and FrameDuration span each whole pass "
    f"and are wrong for kinetic modelling. Use {SLICE_START} and {SLICE_DURATION}: seconds, by frame and then "
    "by the image's third axis."
)
_DOSE_NOTE = "The dose is unknown. PET-BIDS requires a number, so InjectedRadioactivity is 0."


def write_nifti_frames(study: Study, stem: Path, *, description: str, progress: Progress = silent) -> None:
    """Write the frames to one 4D file, in Bq/ml decay-corrected to injection."""
    layout = _layout(study)
    sidecar = {"Description": description, "Units": "Bq/mL", **_scan(study), **_frame_times(study, layout)}
    _write(stem, study.frames.image, (len(study.pass_numbers),), layout, sidecar, progress)


def write_nifti_map(
    study: Study, volume: Volume, stem: Path, *, quantity: Quantity, description: str, progress: Progress = silent
) -> None:
    """Write a map that was fitted to the study's passes. Its one frame is their span."""
    start_min, end_min = study.start_min.min(), (study.start_min + study.duration_min).max()
    span = {"FrameTimesStart": [_seconds(start_min)], "FrameDuration": [_seconds(end_min - start_min)]}
    sidecar = {"Description": description, "Units": _UNITS[quantity], **_scan(study), **span}
    _write(stem, lambda _, index: volume[index], (), _layout(study), sidecar, progress)


def _layout(study: Study) -> Layout:
    return study.origin.layout or Layout.of_grid(study.grid)


def _scan(study: Study) -> dict[str, Any]:
    """The scanner, the tracer and the clock. Time zero is the injection, without its date."""
    origin, nuclide = study.origin, nuclide_with(study.half_life_min)
    dose_bq, suv = origin.dose_bq or 0, study.suv_per_bq_ml
    assert origin.injection, "A study that was read has a time of injection."
    return {
        **dict.fromkeys(_REQUIRED_TEXT, "n/a"),
        **{name: [] for name in _REQUIRED_LISTS},
        **origin.scanner,
        "TracerName": study.tracer,
        **({"TracerRadionuclide": str(nuclide)} if nuclide else {"RadionuclideHalfLife": study.half_life_min * 60}),
        "InjectedRadioactivity": dose_bq / 1e6,
        "InjectedRadioactivityUnits": "MBq",
        **({} if dose_bq else {"InjectedRadioactivityNote": _DOSE_NOTE}),
        **({"BodyWeight": round(suv * dose_bq / 1000, 3), "BodyWeightUnits": "kg"} if suv and dose_bq else {}),
        "TimeZero": f"{origin.injection:%H:%M:%S}",
        "InjectionStart": 0,
        "ScanStart": _seconds(study.start_min.min()),
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": 0,
    }


def _frame_times(study: Study, layout: Layout) -> dict[str, Any]:
    """PET-BIDS has one time per frame, so the slices' own times, where they are known, get fields of their own."""
    start_min, end_min = study.start_min.min(axis=1), (study.start_min + study.duration_min).max(axis=1)
    simultaneous = np.allclose(study.duration_min, (end_min - start_min)[:, None])
    by_slice = {
        SLICE_START: _seconds(study.start_min[:, layout.slice_order]),
        SLICE_DURATION: _seconds(study.duration_min[:, layout.slice_order]),
        SLICE_DIRECTION: layout.third_axis,
    }
    return {
        **({} if simultaneous else {"FrameTimingNote": _TIMING_NOTE}),
        "PassNumbers": study.pass_numbers,
        "FrameTimesStart": _seconds(start_min),
        "FrameDuration": _seconds(end_min - start_min),
        **(by_slice if study.source or not simultaneous else {}),
    }


def _seconds(minutes: Any) -> Any:
    return np.round(minutes * 60, 3).tolist()


def _write(
    stem: Path,
    image: Callable[[int, int], Array],
    frames: tuple[int, ...],
    layout: Layout,
    sidecar: Mapping[str, Any],
    progress: Progress,
) -> None:
    """nibabel writes only arrays that are whole in memory, so it writes the header, and the voxels follow."""
    header, slabs = nibabel.Nifti1Header(), layout.slabs()
    header.set_data_shape((*layout.shape, *frames))
    header.set_data_dtype(np.float32)
    header.set_sform(layout.affine, "scanner")
    header.set_qform(layout.affine, "scanner")
    header.set_xyzt_units("mm", "sec")
    header["descrip"] = sidecar["Description"].encode("ascii", "replace")[:79]
    stem.parent.mkdir(exist_ok=True)
    with gzip.open(stem.with_suffix(".nii.gz"), "wb", compresslevel=1) as file:
        header.write_to(file)
        for done, (frame, part) in enumerate(np.ndindex(math.prod(frames), len(slabs)), 1):
            slab = np.stack([image(frame, index) for index in slabs[part][1]], dtype=np.float32)
            file.write(layout.to_file(slab).tobytes(order="F"))
            progress(done, math.prod(frames) * len(slabs))
    stem.with_suffix(".json").write_text(json.dumps(sidecar, indent=2) + "\n")
