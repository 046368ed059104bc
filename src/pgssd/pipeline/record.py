"""What `result.json` says of a job: its verdict, its numbers, and all that is needed to get them again."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import torch

from pgssd import RESEARCH_USE, __version__
from pgssd.kinetics.blood.files import file_sha256
from pgssd.pipeline.job import Job
from pgssd.pipeline.stages import Results
from pgssd.regions.tables import summary

RECORD_VERSION = 1
_LIBRARIES = ("torch", "monai", "numpy", "scipy", "pydicom", "highdicom", "SimpleITK", "nibabel")


def describe(job: Job, results: Results) -> dict[str, Any]:
    """The record, but for the files that are written."""
    denoised, settings = results.fit.denoised, job.settings
    kinetics, passes = denoised.kinetics, denoised.kinetics.passes
    study, masks = passes.study, {"aorta": settings.aorta, "voi": settings.voi}
    return {
        "format_version": RECORD_VERSION,
        "intended_use": RESEARCH_USE,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "verdict": job.verdict,
        "failures": job.failures,
        "warnings": job.warnings,
        "settings": settings.model_dump(mode="json"),
        "input": {
            "format": study.origin.format,
            **study.origin.identity,
            "tracer": study.tracer,
            "half_life_min": study.half_life_min,
            "masks_sha256": {name: file_sha256(path) for name, path in masks.items() if path},
            "weights_sha256": job.denoiser.record.get("weights", {}).get("sha256"),
            "passes": len(study.pass_numbers),
            "shape": list(study.grid.shape),
            "spacing_mm": list(study.grid.spacing_mm),
            "notes": list(study.origin.notes),
        },
        "fit": {
            "passes": list(passes.fitted.pass_numbers),
            "start_min": passes.window_min[0],
            "end_min": passes.window_min[1],
        },
        "passes": passes.check.record,
        "motion": passes.motion.record,
        "input_function": {"description": kinetics.input.description, **kinetics.input.record},
        "denoised": denoised.changed,
        "denoiser": denoised.denoiser.record,
        "self_check": denoised.check.record,
        "uncertainty": results.fit.uncertainty.record,
        "regions": [summary(measured, settings, denoised=denoised.changed) for measured in results.regions],
        "versions": {
            "pgssd": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
        "threads": torch.get_num_threads(),
        "seconds": job.seconds,
    }
