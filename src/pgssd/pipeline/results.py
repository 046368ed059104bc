"""The last stage: the DICOM series, the region tables, the report and `result.json`."""

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset

from pgssd import RESEARCH_USE
from pgssd.bids.writer import write_nifti_frames, write_nifti_map
from pgssd.dicom.writer import Quantity, Volume, write_frames, write_map
from pgssd.dicom.writing.documents import first_image, write_pdf
from pgssd.pipeline.job import RECORD_NAME, Job
from pgssd.pipeline.record import describe
from pgssd.pipeline.stages import Fit, Results
from pgssd.regions.tables import curve
from pgssd.report.document import render
from pgssd.report.spreadsheet import write_csv
from pgssd.runtime.staging import writing_to

Written = Iterator[tuple[str, dict[str, Any]]]
"""Each series' folder, and what the record says of it."""


@dataclass(frozen=True)
class _Labels:
    """How the series describe themselves: `state` in their description, and the rest in their derivation."""

    state: str
    motion: str
    denoising: str
    fitting: str

    @classmethod
    def of(cls, job: Job, fit: Fit) -> "_Labels":
        denoised, kinetics = fit.denoised, fit.denoised.kinetics
        weights, corrected = denoised.denoiser.record.get("weights"), kinetics.passes.motion.corrected
        method = denoised.denoiser.description + (f", weights SHA-256 {weights['sha256']}" if weights else "")
        undenoised = (
            "Not denoised." if denoised.check.accepted else "Not denoised: the self-check rejected the network."
        )
        return cls(
            f"denoised with {job.settings.denoiser}" if denoised.changed else "not denoised",
            f"Motion corrected in passes {', '.join(map(str, corrected))}." if corrected else "",
            f"Denoiser: {method}." if denoised.changed else undenoised,
            f"Patlak fit of passes {', '.join(map(str, kinetics.passes.fitted.pass_numbers))} after t* = "
            f"{job.settings.t_star:g} min. Input function: {kinetics.input.description}.",
        )

    def description(self, title: str) -> str:
        return f"{title}, {self.state} (research use)"

    def derivation(self, *steps: str) -> str:
        return " ".join(filter(None, (RESEARCH_USE, self.motion, *steps)))


def write(job: Job, results: Results) -> dict[str, Any]:
    """Write every result, and return the record."""
    with writing_to(job.output):
        labels, record = _Labels.of(job, results.fit), describe(job, results)
        series = dict(_write_images(job, results.fit, labels))
        image = first_image(job.staging / "ki")
        if job.settings.parametric_map:
            series.update(_write_parametric_map(job, results.fit, labels))
        if job.settings.nifti:
            _write_nifti(job, results.fit, labels)
        if results.regions:
            series.update(_write_regions(job, results, labels, image, record["regions"]))
        series.update(_write_report(job, results, labels, image, record))
        record |= {"series": series, "files": sorted({path.name for path in job.staging.iterdir()} - set(series))}
        (job.staging / RECORD_NAME).write_text(json.dumps(record, indent=2) + "\n")
    return record


def _write_images(job: Job, fit: Fit, labels: _Labels) -> Written:
    description = labels.description("Frames")
    with job.step("Writing denoised") as progress:
        folder, derivation = job.staging / "denoised", labels.derivation(labels.denoising)
        uids = write_frames(
            fit.denoised.study, folder, description=description, derivation=derivation, progress=progress
        )
    yield "denoised", {"description": description, "series_uids": uids}

    for name, quantity, volume, description, derivation in _maps(job, fit, labels):
        with job.step(f"Writing {name}") as progress, ThreadPoolExecutor(1) as beside:
            digest = beside.submit(_sha256, volume)
            uids = write_map(
                fit.denoised.kinetics.passes.fitted,
                volume,
                job.staging / name,
                quantity=quantity,
                description=description,
                derivation=derivation,
                progress=progress,
            )
        yield name, {"description": description, "series_uids": uids, "values_sha256": digest.result()}


def _sha256(volume: Volume) -> str:
    digest = hashlib.sha256()
    for index in range(volume.shape[0]):
        digest.update(volume[index].data)
    return digest.hexdigest()


def _maps(job: Job, fit: Fit, labels: _Labels) -> Iterator[tuple[str, Quantity, Volume, str, str]]:
    """Each map's folder, quantity, values, description and derivation."""
    settings, uncertainty, titled = job.settings, fit.uncertainty, labels.description
    denoised, undenoised = labels.derivation(labels.denoising, labels.fitting), labels.derivation(labels.fitting)
    conventional, fit_error = (
        f"{title} (research use)" if fit.denoised.changed else titled(title)
        for title in ("Patlak Ki, conventional", "Patlak fit error")
    )
    yield "ki", "ki", fit.maps.ki_per_min, titled("Patlak Ki"), denoised
    yield "intercept", "intercept", fit.maps.intercept, titled("Patlak intercept"), denoised
    yield "ki_conventional", "ki", fit.conventional.ki_per_min, conventional, undenoised
    yield "ki_sd", "ki", uncertainty.ki_sd_per_min, titled("Standard error of Ki"), denoised
    yield "fit_error", "ratio", uncertainty.fit_error, fit_error, f"{undenoised} Residuals over the noise."
    if settings.mrglu_per_ki:
        title = titled(f"MRGlu, LC {settings.lumped_constant:g}")
        stated = f"{denoised} Glucose {settings.glucose:g} mmol/l, lumped constant {settings.lumped_constant:g}."
        yield "mrglu", "metabolic rate", fit.maps.ki_per_min * settings.mrglu_per_ki, title, stated


def _write_parametric_map(job: Job, fit: Fit, labels: _Labels) -> Written:
    from pgssd.dicom.writing.parametric_map import write_parametric_map  # highdicom is slow to load

    name, description = "ki_parametric_map", labels.description("Patlak Ki parametric map")
    with job.step(f"Writing {name}"):
        uids = write_parametric_map(
            fit.maps.ki_per_min, job.staging / "ki", job.staging / name, description=description
        )
    yield name, {"description": description, "series_uids": uids}


def _write_nifti(job: Job, fit: Fit, labels: _Labels) -> None:
    study, folder = fit.denoised.study, job.staging / "nifti"
    with job.step("Writing nifti/denoised") as progress:
        description = f"{labels.description('Frames')}. {labels.derivation(labels.denoising)}"
        write_nifti_frames(study, folder / "denoised", description=description, progress=progress)
    for name, quantity, volume, title, derivation in _maps(job, fit, labels):
        with job.step(f"Writing nifti/{name}") as progress:
            description = f"{title}. {derivation}"
            write_nifti_map(study, volume, folder / name, quantity=quantity, description=description, progress=progress)


def _write_regions(job: Job, results: Results, labels: _Labels, image: Dataset, rows: list[dict[str, Any]]) -> Written:
    from pgssd.regions.structured_report import write_measurements  # highdicom is slow to load

    denoised, description = results.fit.denoised, labels.description("Region measurements")
    with job.step("Writing the regions"):
        write_csv(job.staging / "regions.csv", rows)
        curves = [row for measured in results.regions for row in curve(measured, denoised.study.pass_numbers)]
        write_csv(job.staging / "region_curves.csv", curves)
        uids = write_measurements(
            results.regions,
            image,
            job.staging / "regions_sr",
            job.settings,
            denoised=denoised.changed,
            description=description,
            derivation=f"{image.DerivationDescription} Verdict: {job.verdict}.",
        )
    yield "regions_sr", {"description": description, "series_uids": uids}


def _write_report(job: Job, results: Results, labels: _Labels, image: Dataset, record: dict[str, Any]) -> Written:
    description = labels.description(f"Patlak report: {job.verdict.upper()}")
    with job.step("Writing the report"):
        pdf = render(job.settings, results, record, image)
        (job.staging / "report.pdf").write_bytes(pdf)
        uids = write_pdf(pdf, image, job.staging / "report_dicom", description=description)
    yield "report_dicom", {"description": description, "series_uids": uids}
