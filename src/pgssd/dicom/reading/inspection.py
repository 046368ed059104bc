"""What a folder holds, what would be used, and the tag behind each time and unit."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydicom import Dataset

from pgssd.dicom.elements import quiet_pydicom, text
from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reader import NO_OPTIONS, Reading
from pgssd.dicom.reading.passes import Passes
from pgssd.dicom.reading.stacks import Slice
from pgssd.dicom.reading.units import weight_kg
from pgssd.dicom.times import clock_text
from pgssd.errors import Refusal
from pgssd.runtime.threads import in_threads
from pgssd.study import Study
from pgssd.study.dose import dose_conflict
from pgssd.study.grid import Grid


def inspect_folder(folder: Path, options: ReadOptions = NO_OPTIONS) -> dict[str, Any]:
    """All that can be told of a folder, ready for JSON. `refusal` says why `read_study` would stop, or is None.

    What a refusal leaves unknown is None, or 0 for a count. A folder without usable PET is refused here too.
    """
    with quiet_pydicom():
        reading = Reading(folder, options)
        found: dict[str, Any] = {"passes": 0, "slices": 0, "suv_bw_max": None, "refusal": None, "notes": []}
        try:
            reading.require_dynamic()
            reading.study  # noqa: B018
        except Refusal as refusal:
            if not reading.scan.images:
                raise
            found["refusal"] = str(refusal)
        found |= {"format": "DICOM", **_series(reading)}
        for part in (_geometry, _tracer, _times, _activity):
            with suppress(Refusal):
                found |= part(reading)
        return found


def _series(reading: Reading) -> dict[str, Any]:
    def entry(header: Dataset, images: int, **rest: object) -> dict[str, Any]:
        names = {"number": "SeriesNumber", "description": "SeriesDescription", "uid": "SeriesInstanceUID"}
        return {name: text(header, keyword) for name, keyword in names.items()} | {"images": images, **rest}

    roles, left_out = dict.fromkeys(reading.stacks, "candidate"), reading.unfit
    with suppress(Refusal):
        selection = reading.selection
        roles = dict.fromkeys(selection.early_bed, "early bed") | dict.fromkeys(selection.passes, "passes")
        left_out = left_out + selection.left_out
    damaged = {"damaged PET": len(reading.scan.damaged)} if reading.scan.damaged else {}
    return {
        "series": [entry(one.header, len(one.slices), role=role, volumes=one.volumes) for one, role in roles.items()],
        "left_out": [entry(one.header, one.images, reason=one.reason) for one in left_out],
        "other_files": dict(reading.scan.other_files) | damaged,
    }


def geometry(passes: int, grid: Grid) -> dict[str, Any]:
    sizes = dict(zip(("slices", "rows", "columns"), grid.shape, strict=True))
    return {"passes": passes, **sizes, "spacing_mm": list(grid.spacing_mm)}


def _geometry(reading: Reading) -> dict[str, Any]:
    return geometry(len(reading.passes.slices), reading.passes.grid)


def _tracer(reading: Reading) -> dict[str, Any]:
    tracer = reading.tracer
    figures = {
        "half_life_min": tracer.half_life_s / 60,
        "dose_mbq": tracer.dose_bq / 1e6,
        "weight_kg": weight_kg(reading.selection.passes[0].header),
    }
    return {"tracer": tracer.name} | {name: value if math.isfinite(value) else None for name, value in figures.items()}


def _times(reading: Reading) -> dict[str, Any]:
    try:
        injection_s, source = reading.injection
        injection = {"time": clock_text(injection_s), "from": source}
    except Refusal:
        injection_s, injection = math.nan, None

    def minutes(seconds: float) -> float | None:
        return round((seconds - injection_s) / 60, 3) if injection else None

    def entry(number: int, slices: Sequence[Slice], flaw: str | None) -> dict[str, Any]:
        first, start_s = slices[0], min(one.start_s for one in slices)
        assert first.clock, "A series with a problem is refused before this."
        reference_s = first.clock.reference_s[first.index]
        one_reference = first.clock.decay != "NONE" and math.isfinite(reference_s)
        units = text(first.image.header, "Units")
        with suppress(Refusal):
            units = reading.unit(first).evidence
        return {
            "number": number,
            "series": text(first.image.header, "SeriesNumber"),
            "start": clock_text(start_s),
            "start_min": minutes(start_s),
            "end_min": minutes(max(one.end_s for one in slices)),
            "slice_duration_s": [round(pick(one.duration_s for one in slices), 3) for pick in (min, max)],
            "decay_reference": clock_text(reference_s) if one_reference else None,
            "times_from": first.clock.start_evidence,
            "decay_from": first.clock.decay_evidence,
            "units_from": units,
            "flaw": flaw,
        }

    def entries(passes: Passes | None) -> list[dict[str, Any]]:
        return [entry(key, row, passes.flaws.get(key)) for key, row in passes.slices.items()] if passes else []

    return {"injection": injection, "pass_details": entries(reading.passes), "early_bed": entries(reading.early_bed)}


def _activity(reading: Reading) -> dict[str, Any]:
    return activity(reading.study)


def activity(study: Study) -> dict[str, Any]:
    """The highest values by the dose as it is stated, and what a job would note or warn of."""
    peak = max(in_threads(lambda at: float(study.frames.block(slice(at, at + 1)).max()), range(study.grid.shape[0])))
    return {
        "activity_max_bq_ml": peak,
        "suv_bw_max": peak * study.suv_per_bq_ml if study.suv_per_bq_ml else None,
        "notes": [*study.origin.notes, *study.origin.warnings, *filter(None, [dose_conflict(study)])],
    }


def describe(inspection: dict[str, Any]) -> str:
    """An inspection, for people."""
    return "\n".join(_lines(inspection))


def _figure(value: float | None, layout: str, unit: str = "") -> str:
    return "unknown" if value is None else f"{value:{layout}}{unit}"


def _lines(found: dict[str, Any]) -> Iterator[str]:
    if found["passes"]:
        size = f"{found['slices']} slices of {found['rows']} x {found['columns']}"
        spacing = " x ".join(f"{step:.4g}" for step in found["spacing_mm"])
        yield f"Study      {found['passes']} pass{'es' * (found['passes'] > 1)}, {size}, voxels of {spacing} mm"
    if "tracer" in found:
        yield (
            f"Tracer     {found['tracer'] or 'not named'}, half-life {_figure(found['half_life_min'], '.2f', ' min')}, "
            f"dose {_figure(found['dose_mbq'], '.1f', ' MBq')}, weight {_figure(found['weight_kg'], 'g', ' kg')}"
        )
    if found.get("injection"):
        yield "Injection  {time}, from {from}".format_map(found["injection"])
    details, early_bed = found.get("pass_details", []), found.get("early_bed", [])
    for label, key in (("Times", "times_from"), ("Decay", "decay_from"), ("Units", "units_from")):
        yield from (f"{label:<11}{evidence}" for evidence in dict.fromkeys(one[key] for one in details + early_bed))
    yield f"SUVbw max  {_figure(found['suv_bw_max'], '.2f')}"
    if early_bed:
        start, end = _figure(early_bed[0]["start_min"], ".2f"), _figure(early_bed[-1]["end_min"], ".2f", " min")
        yield f"Early bed  {len(early_bed)} frame(s), {start} to {end}"
    if details:
        yield "\nPass  Series  Start     From (min)  To (min)  Per slice (s)  Corrected to"
    for one in details:
        durations = "-".join(dict.fromkeys(f"{seconds:.4g}" for seconds in one["slice_duration_s"]))
        start, end = _figure(one["start_min"], ".2f"), _figure(one["end_min"], ".2f")
        yield (
            f"{one['number']:>4}  {one['series']:>6}  {one['start']}  {start:>10}  {end:>8}  {durations:>13}  "
            f"{one['decay_reference'] or '-'}  {one['flaw'] or ''}"
        ).rstrip()
    series = '  Series {number} "{description}", {images} images: '
    sections = {
        "Series": [(series + "{role}").format_map(one) for one in found["series"]],
        "Left out": [(series + "{reason}").format_map(one) for one in found["left_out"]]
        + [f"  {count} file(s): {kind}" for kind, count in found["other_files"].items()],
        "Notes": [f"  {note}" for note in found["notes"]],
        "`pgssd run` would refuse this folder": [f"  {found['refusal']}"] * bool(found["refusal"]),
    }
    for title, lines in sections.items():
        if lines:
            yield from (f"\n{title}", *lines)
