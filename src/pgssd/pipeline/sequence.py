"""The whole job without MONAI Deploy."""

from pathlib import Path
from typing import Any

from pgssd.pipeline import results, stages
from pgssd.pipeline.job import Adapt, Display, open_job
from pgssd.settings import Settings


def run(
    input: Path | str,
    output: Path | str,
    settings: Settings | None = None,
    *,
    adapt: Adapt | None = None,
    display: Display | None = None,
) -> dict[str, Any]:
    """Turn a folder of DICOM into a folder of results, and return what its `result.json` holds.

    Raises `Refusal`, and leaves no results, when they could not be right.

    >>> run("study", "results", Settings(aif="blood.csv", t_star=30))["series"]["ki"]
    """
    with open_job(Path(input), Path(output), settings or Settings(), adapt=adapt, display=display) as job:
        passes = stages.read(job)
        aligned = stages.align(job, passes)
        kinetics = stages.find_input(job, aligned)
        denoised = stages.denoise(job, kinetics)
        fit = stages.fit(job, denoised)
        return results.write(job, stages.measure(job, fit))
