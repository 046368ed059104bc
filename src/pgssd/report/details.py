"""The last pages: the uncertainty, and the record of the job."""

from collections.abc import Iterator
from typing import Any

from pgssd.pipeline.stages import Fit, Results
from pgssd.report.first_page import MAX_REASON_LINES, reason_lines
from pgssd.report.page import BOTTOM, GREY, LEFT, LINE, RIGHT, TOP, Page, wrap
from pgssd.report.region_pages import draw_plots
from pgssd.report.views import Projection, draw_projections, project
from pgssd.settings import Settings, is_path
from pgssd.study.body import bounding_box

_SD_TOP_PER_MIN, _FIT_ERROR_TOP = 0.006, 4.0
_LABEL_MM = 30.0


def detail_pages(results: Results, record: dict[str, Any]) -> Iterator[Page]:
    page, y = Page(), TOP + 4
    if results.spots:
        note = "No regions were given, so these are boxes on the highest Ki in each third of the body, even in urine."
        draw_plots(page, y, results.spots, note, denoised=record["denoised"])
        y += 66
    y = _draw_uncertainty(page, y, results.fit)
    page.heading(LEFT, y, "Record")
    y += 5
    for label, value in _entries(record):
        for index, line in enumerate(wrap(value, (RIGHT - LEFT - _LABEL_MM) * 0.95)):
            if y > BOTTOM:
                yield page
                page, y = Page(), TOP + 4
            page.text(LEFT, y, "" if index else label, color=GREY)
            page.text(LEFT + _LABEL_MM, y, line)
            y += LINE
    yield page


def _draw_uncertainty(page: Page, y: float, fit: Fit) -> float:
    fitted, uncertainty = fit.denoised.kinetics.passes.fitted, fit.uncertainty
    box, figures = bounding_box(fitted.survey.body, margin=4), uncertainty.record
    page.heading(LEFT, y, "Uncertainty")
    denoised = f" and {figures['median_ki_sd_per_min']:.5f} denoised" * fit.denoised.changed
    y = page.caption(
        LEFT,
        y + 4.5,
        RIGHT - LEFT,
        f"The median standard error of a voxel's Ki is {figures['median_conventional_ki_sd_per_min']:.5f} ml/min/ml "
        f"conventional{denoised}. The fit error is about 1 where the Patlak model holds; urine and "
        f"tissue that moved lie higher. It is over 2 in {figures['body_share_with_fit_error_over_2']:.1%} of the body. "
        "Maximum projections:",
    )
    errors = [("conventional", uncertainty.conventional_sd_per_min), ("denoised", uncertainty.ki_sd_per_min)]
    panels = [
        Projection(f"Standard error, {name}", project(error[box], fitted.grid), _SD_TOP_PER_MIN, "ml/min/ml")
        for name, error in errors[: 1 + fit.denoised.changed]
    ]
    misfit = project(uncertainty.fit_error[box], fitted.grid)
    panels.append(Projection("Fit error", misfit, _FIT_ERROR_TOP, "Residuals over the noise"))
    draw_projections(page, y + 3, 105, fitted.grid, panels)
    return y + 116


def _entries(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What the record holds for a reader. Paths are left out, since they can name a patient."""
    source, blood, reasons = record["input"], record["input_function"], [*record["failures"], *record["warnings"]]
    if len(reason_lines(reasons)) > MAX_REASON_LINES:
        yield from (("Reason", reason) for reason in reasons)
    if "study_uid" in source:
        yield "Study UID", source["study_uid"]
    yield "Tracer", f"{source['tracer']}, half-life {source['half_life_min']:.4g} min"
    stored = f"{len(source['series_uids'])} series" if "series_uids" in source else source["format"]
    shape, spacing = (" x ".join(f"{round(n, 2):g}" for n in source[key][::-1]) for key in ("shape", "spacing_mm"))
    yield "Images", f"{source['passes']} passes in {stored}; {shape} voxels of {spacing} mm"
    yield from (("Assumed in reading", note) for note in source["notes"])
    yield from (("Blood", conversion) for conversion in blood.get("conversions", ()))
    hashes = {
        "Image": source.get("image_sha256"),
        "Weights": record["denoiser"].get("weights", {}).get("sha256"),
        "Blood file": blood.get("blood_sha256"),
        "Population curve": blood["population_sha256"],
        **{f"--{name}": digest for name, digest in source["masks_sha256"].items()},
    }
    yield from ((name, f"SHA-256 {digest}") for name, digest in hashes.items() if digest)
    defaults = Settings().model_dump(mode="json")
    changed = [f"{k}: {v}" for k, v in record["settings"].items() if v != defaults[k] and not is_path(k)]
    yield "Settings", "; ".join([*changed, "otherwise the defaults"]) if changed else "The defaults"
    yield "Software", ", ".join(f"{name} {number}" for name, number in record["versions"].items())
