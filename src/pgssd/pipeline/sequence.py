"""The whole job without MONAI Deploy."""

from pathlib import Path
from typing import Any

from pgssd.own_settings import with_own_settings
from pgssd.pipeline import results, stages
from pgssd.pipeline.job import Adapt, Display, Job, open_job
from pgssd.settings import Settings


def run(
    input: Path | str,
    output: Path | str,
    settings: Settings | None = None,
    *,
    adapt: Adapt | None = None,
    display: Display | None = None,
) -> dict[str, Any]:
    """Turn a folder of DICOM, or PET-BIDS, into a folder of results, and return what its `result.json` holds.

    Raises `Refusal`, and leaves no results, when they could not be right.

    >>> run("study", "results", Settings(aif="blood.csv", t_star=30))["series"]["ki"]
    """
    settings = settings or Settings()
    settings = with_own_settings(settings, Path(input), keep=settings.model_fields_set)
    with open_job(Path(input), Path(output), settings, adapt=adapt, display=display) as job:
        return results.write(job, compute(job, stages.read(job)))


def compute(job: Job, passes: stages.Passes) -> stages.Results:
    """The stages between reading and writing."""
    aligned = stages.align(job, passes)
    kinetics = stages.find_input(job, aligned)
    denoised = stages.denoise(job, kinetics)
    return stages.measure(job, stages.fit(job, denoised))
