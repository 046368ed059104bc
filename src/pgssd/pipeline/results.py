"""The last stage: the images, the region tables, the report and `result.json`. Only DICOM in gives DICOM out."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydicom import Dataset

from pgssd.dicom.writer import write_frames, write_map
from pgssd.dicom.writing.documents import first_image, write_pdf
from pgssd.pipeline.job import RECORD_NAME, FolderJob
from pgssd.pipeline.labels import Labels, labelled_maps
from pgssd.pipeline.record import describe
from pgssd.pipeline.stages import Fit, Results
from pgssd.regions.tables import curve
from pgssd.report.document import render
from pgssd.report.spreadsheet import write_csv
from pgssd.runtime.staging import writing_to

Written = Iterator[tuple[str, dict[str, Any]]]
"""Each image's or series' name, and what the record says of it."""


def write(job: FolderJob, results: Results) -> dict[str, Any]:
    """Write every result, and return the record."""
    fit, source = results.fit, results.fit.denoised.study.source
    if source:
        job.warnings.extend(source.snapshot.warnings(job.staging))
    with writing_to(job.output):
        labels, record = Labels.of(job, fit), describe(job, results)
        series = dict(_write_images(job, fit, labels)) if source else {}
        image = first_image(job.staging / "ki") if source else None
        if job.settings.parametric_map:
            series.update(_write_parametric_map(job, fit, labels))
        nifti = dict(_write_nifti(job, fit, labels)) if job.settings.nifti or not source else {}
        if results.regions:
            series.update(_write_regions(job, results, labels, image, record["regions"]))
        series.update(_write_report(job, results, labels, image, record))
        files = sorted({path.name for path in job.staging.iterdir()} - set(series))
        record |= {"series": series, "nifti": nifti, "files": files}
        (job.staging / RECORD_NAME).write_text(json.dumps(record, indent=2) + "\n")
    return record


def _write_images(job: FolderJob, fit: Fit, labels: Labels) -> Written:
    description = labels.description("Frames")
    with job.step("Writing denoised") as progress:
        uids = write_frames(
            fit.denoised.study,
            job.staging / "denoised",
            description=description,
            derivation=labels.derivation(labels.denoising),
            comments=labels.comments,
            progress=progress,
        )
    yield "denoised", {"description": description, "series_uids": uids}

    for one in labelled_maps(job, fit, labels):
        with job.step(f"Writing {one.name}") as progress, ThreadPoolExecutor(1) as beside:
            digest = beside.submit(one.sha256)
            uids = write_map(
                fit.denoised.kinetics.passes.fitted,
                one.volume,
                job.staging / one.name,
                quantity=one.quantity,
                description=one.description,
                derivation=one.derivation,
                comments=labels.comments,
                progress=progress,
            )
        yield one.name, {"description": one.description, "series_uids": uids, "values_sha256": digest.result()}


def _write_parametric_map(job: FolderJob, fit: Fit, labels: Labels) -> Written:
    from pgssd.dicom.writing.parametric_map import write_parametric_map  # highdicom is slow to load

    name, description = "ki_parametric_map", labels.description("Patlak Ki parametric map")
    with job.step(f"Writing {name}"):
        uids = write_parametric_map(
            fit.maps.ki_per_min, job.staging / "ki", job.staging / name, description=description
        )
    yield name, {"description": description, "series_uids": uids}


def _write_nifti(job: FolderJob, fit: Fit, labels: Labels) -> Written:
    from pgssd.bids.writer import write_nifti_frames, write_nifti_map  # nibabel is slow to load

    study, folder, title = fit.denoised.study, job.staging / "nifti", labels.description("Frames")
    with job.step("Writing nifti/denoised") as progress:
        description = f"{title}. {labels.derivation(labels.denoising, labels.comments)}"
        write_nifti_frames(study, folder / "denoised", description=description, progress=progress)
    yield "denoised", {"description": title}

    for one in labelled_maps(job, fit, labels):
        with job.step(f"Writing nifti/{one.name}") as progress:
            description = f"{one.description}. {one.derivation} {labels.comments}".strip()
            write_nifti_map(
                study, one.volume, folder / one.name, quantity=one.quantity, description=description, progress=progress
            )
        yield one.name, {"description": one.description, "values_sha256": one.sha256()}


def _write_regions(
    job: FolderJob, results: Results, labels: Labels, image: Dataset | None, rows: list[dict[str, Any]]
) -> Written:
    denoised, description = results.fit.denoised, labels.description("Region measurements")
    with job.step("Writing the regions"):
        write_csv(job.staging / "regions.csv", rows)
        curves = [row for measured in results.regions for row in curve(measured, denoised.study.pass_numbers)]
        write_csv(job.staging / "region_curves.csv", curves)
        if image is None:
            return
        from pgssd.regions.structured_report import write_measurements  # highdicom is slow to load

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


def _write_report(
    job: FolderJob, results: Results, labels: Labels, image: Dataset | None, record: dict[str, Any]
) -> Written:
    description = labels.description(f"Patlak report: {job.verdict.upper()}")
    with job.step("Writing the report"):
        pdf = render(job.settings, results, record, image)
        (job.staging / "report.pdf").write_bytes(pdf)
        if image is None:
            return
        uids = write_pdf(pdf, image, job.staging / "report_dicom", description=description)
    yield "report_dicom", {"description": description, "series_uids": uids}
