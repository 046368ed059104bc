"""The last stage: the DICOM series and `result.json`."""

import hashlib
import json
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from pgssd import __version__
from pgssd.dicom.writer import write_frames, write_map
from pgssd.job import RECORD_NAME, Job
from pgssd.stages import Fit
from pgssd.staging import writing_to

RECORD_VERSION = 1
RESEARCH_USE = "For research use only. Not a certified medical device."
_LIBRARIES = ("torch", "monai", "numpy", "scipy", "pydicom")


def write(job: Job, fit: Fit) -> dict[str, Any]:
    """Write every result, and return the record."""
    with writing_to(job.output):
        record = _record(job, fit, _write_series(job, fit))
        (job.staging / RECORD_NAME).write_text(json.dumps(record, indent=2) + "\n")
    return record


def _write_series(job: Job, fit: Fit) -> dict[str, dict[str, Any]]:
    denoised, kinetics = fit.denoised, fit.denoised.kinetics
    fitted = kinetics.passes.fitted
    state = f"denoised with {job.settings.denoiser}" if denoised.changed else "not denoised"
    weights = denoised.denoiser.record.get("weights")
    method = denoised.denoiser.description + (f", weights SHA-256 {weights['sha256']}" if weights else "")
    denoising = f"Denoiser: {method}." if denoised.changed else "Not denoised."
    fitting = (
        f"Patlak fit of passes {', '.join(map(str, fitted.pass_numbers))} after t* = {job.settings.t_star:g} min. "
        f"Input function: {kinetics.input.description}."
    )
    conventional = "Patlak Ki, conventional" + ("" if denoised.changed else f", {state}")

    series = {}
    for name, title, derivation, volume in (
        ("denoised", f"Frames, {state}", denoising, None),
        ("ki", f"Patlak Ki, {state}", f"{denoising} {fitting}", fit.maps.ki_per_min),
        ("intercept", f"Patlak intercept, {state}", f"{denoising} {fitting}", fit.maps.intercept),
        ("ki_conventional", conventional, fitting, fit.conventional.ki_per_min),
    ):
        folder, description, derivation = job.staging / name, f"{title} (research use)", f"{RESEARCH_USE} {derivation}"
        with job.step(f"Writing {name}") as progress:
            if volume is None:
                uids = write_frames(
                    denoised.study, folder, description=description, derivation=derivation, progress=progress
                )
            else:
                uids = write_map(
                    fitted,
                    volume,
                    folder,
                    quantity="intercept" if name == "intercept" else "ki",
                    description=description,
                    derivation=derivation,
                    progress=progress,
                )
        series[name] = {"description": description, "series_uids": list(uids)}
        if volume is not None:
            series[name]["values_sha256"] = hashlib.sha256(volume.data).hexdigest()
    return series


def _record(job: Job, fit: Fit, series: dict[str, dict[str, Any]]) -> dict[str, Any]:
    denoised, kinetics = fit.denoised, fit.denoised.kinetics
    study, fitted = kinetics.passes.study, kinetics.passes.fitted
    assert study.source, "A study that was read has a source."
    return {
        "format_version": RECORD_VERSION,
        "intended_use": RESEARCH_USE,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "warnings": job.warnings,
        "settings": job.settings.model_dump(mode="json"),
        "input": {
            "study_uid": study.source.study_uid,
            "series_uids": list(study.source.series_uids),
            "passes": len(study.pass_numbers),
            "shape": list(study.grid.shape),
            "spacing_mm": list(study.grid.spacing_mm),
            "notes": list(study.source.notes),
        },
        "fit": {
            "passes": list(fitted.pass_numbers),
            "start_min": float(fitted.start_min.min()),
            "end_min": float((fitted.start_min + fitted.duration_min).max()),
        },
        "input_function": {"description": kinetics.input.description, **kinetics.input.record},
        "denoised": denoised.changed,
        "denoiser": denoised.denoiser.record,
        "series": series,
        "versions": {
            "pgssd": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
        "seconds": job.seconds,
    }
