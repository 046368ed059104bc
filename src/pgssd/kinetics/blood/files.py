"""Blood files, read and written."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.kinetics.blood.columns import LONGEST_SCAN_MIN, Heading, read_times
from pgssd.kinetics.blood.table import Table, read_tables
from pgssd.kinetics.input_function import InputFunction, Times
from pgssd.kinetics.options import InputOptions
from pgssd.study import F18_HALF_LIFE_MIN

PLAIN_HEADER = "time (min),plasma (kBq/mL)"
MIN_SAMPLES = 3
_FILE_NAME = re.compile(r"[^.].*_blood\.tsv|blood\.(csv|tsv|xlsx)", re.IGNORECASE)
_UNCORRECTED = (
    r"(not|non|no|without) decay|decay (uncorrected|correct\w+ (no|none|false|off))|(un|not )corrected for decay"
)
_HEADER_ROWS = 200
_REPLICATE_SPREAD = 0.15


@dataclass(frozen=True, eq=False)
class BloodSamples:
    """Plasma activity, decay-corrected to injection, at increasing times from injection."""

    time_min: Times
    plasma_bq_ml: NDArray[np.float64]
    sha256: str = ""
    conversions: tuple[str, ...] = ()
    incomplete_lines: tuple[int, ...] = ()


def write_blood(path: Path, samples: InputFunction | BloodSamples) -> None:
    """Write a plain blood file."""
    table = np.column_stack([samples.time_min, samples.plasma_bq_ml / 1000])
    np.savetxt(path, table, fmt="%.8g", delimiter=",", header=PLAIN_HEADER, comments="")


def find_blood(folder: Path) -> Path | None:
    """The blood file that lies in a study's folder, at any depth."""
    found = sorted(path for path in folder.rglob("*") if _FILE_NAME.fullmatch(path.name) and path.is_file())
    if len(found) > 1:
        raise Refusal(f"The input folder holds {len(found)} blood files. Name the one to use with --aif.")
    return found[0] if found else None


def file_sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_blood(
    path: Path,
    options: InputOptions | None = None,
    *,
    injection: datetime | None = None,
    half_life_min: float = F18_HALF_LIFE_MIN,
    any_scale: bool = False,
) -> BloodSamples:
    """Read CSV, TSV, xlsx or PET-BIDS. Times of day need `injection`. With `any_scale`, activity needs no unit."""
    options = options or InputOptions()
    table, top, headings = _find_header(path)
    time, plasma, whole = _choose_columns(headings, any_scale)
    sources = [heading for heading in (plasma, whole) if heading]
    rows, incomplete = _sample_rows(table, top, time, sources)
    activity, conversions = _plasma_activity(table, rows, plasma, whole, options.plasma_to_blood)

    scan = _read_json(path.with_name(re.sub(r"(_recording-[^_]*)?_blood\.tsv$|$", "_pet.json", path.name, count=1)))
    injection_s = _seconds(scan, "InjectionStart", 0.0)
    shift_s = injection_s + options.blood_delay_s
    time_min = read_times(table, rows, time, injection) - shift_s / 60
    if not (np.abs(time_min).max() <= LONGEST_SCAN_MIN and np.isfinite(activity).all()):
        raise Refusal(
            f"The samples reach {np.abs(time_min).max():g} min and {activity.max():g} Bq/ml, which no scan does. "
            "Check the units in the header, and that times count from injection."
        )
    if shift_s:
        conversions.append(f"{shift_s:g} s subtracted from the times")

    if (options.blood_decay or _stated_decay(table.rows[:top], sources)) == "uncorrected":
        activity *= 2 ** (time_min / half_life_min)
        conversions.append("decay-corrected to injection")
    elif reference_s := _seconds(scan, "ImageDecayCorrectionTime", injection_s) - injection_s:
        activity *= 2 ** (reference_s / 60 / half_life_min)
        conversions.append(f"decay reference moved from {reference_s:g} s to injection")
    return BloodSamples(*_merge_repeats(time_min, activity), file_sha256(path), tuple(conversions), tuple(incomplete))


def _read_json(path: Path) -> dict[str, Any]:
    """A BIDS sidecar, which is empty if there is none."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (OSError, ValueError, TypeError) as error:
        raise Refusal("A JSON sidecar beside the file cannot be read. Correct it or remove it.") from error


def _seconds(scan: dict[str, Any], key: str, default: float) -> float:
    try:
        return float(scan.get(key, default))
    except (TypeError, ValueError) as error:
        raise Refusal(f"{key} in the _pet.json beside the file is no number. Give it in seconds.") from error


def _find_header(path: Path) -> tuple[Table, int, list[Heading]]:
    """The table, the row of its header and its headings."""
    found = [(table, *header) for table in read_tables(path) if (header := _header(table, path.with_suffix(".json")))]
    if not found:
        raise Refusal(
            f'No header names a time and an activity. Put "{PLAIN_HEADER}" above the samples, with your own units, '
            "and save the file as UTF-8 CSV or as xlsx."
        )
    if len(found) > 1 and path.suffix.lower() in (".xlsx", ".xlsm"):
        raise Refusal(f"{len(found)} sheets hold blood samples. Keep the one for this study.")
    return found[0]


def _header(table: Table, sidecar: Path) -> tuple[int, list[Heading]] | None:
    """The last row of headings above the first sample, with units from the row below it or from the sidecar."""
    found = None
    for top, cells in enumerate(table.rows[:_HEADER_ROWS]):
        is_unit_row = found == top - 1 and not any(Heading.of(0, cell).says("plasma|blood") for cell in cells)
        if _is_header(cells) and not is_unit_row:
            found = top
        elif found is not None and sum(cell[:1].isdigit() for cell in cells) > 1:
            break
    if found is None:
        return None
    below = table.rows[found + 1] if found + 1 < len(table.rows) else []
    has_units = not any(cell[:1].isdigit() for cell in below)
    described = _read_json(sidecar)
    headings = []
    for column, name in enumerate(table.rows[found]):
        entry = described.get(name)
        unit = entry.get("Units", "") if isinstance(entry, dict) else ""
        headings.append(
            Heading.of(column, f"{name} {unit} {table.cell(found + 1, column) if below and has_units else ''}")
        )
    if any(heading.says("plasma radioactivity|whole blood radioactivity") for heading in headings):  # BIDS: seconds.
        headings = [replace(each, words="time s") if each.words == "time" else each for each in headings]
    return found, headings


def _is_header(cells: Sequence[str]) -> bool:
    headings = [Heading.of(column, cell) for column, cell in enumerate(cells) if cell]
    return any(each.is_time for each in headings) and any(each.is_activity for each in headings)


def _choose_columns(headings: Sequence[Heading], any_scale: bool) -> tuple[Heading, Heading | None, Heading | None]:
    """The columns of time, plasma and whole blood."""
    times = [each for each in headings if each.is_time]
    activities = [each for each in headings if each.is_activity and (each.bq_ml or any_scale)]
    if not activities or not times:
        raise Refusal(
            "The activity column has no unit that is known here. Give Bq, kBq, MBq, nCi or uCi per mL in its heading, "
            'as in "plasma (kBq/mL)", or keep a BIDS file beside its JSON sidecar.'
        )
    plasma = [each for each in activities if each.is_plasma]
    whole = [each for each in activities if not each.is_plasma and each.says("blood|wholeblood|wb")]
    if not plasma and not whole:
        raise Refusal(
            f'The heading "{activities[0].words}" does not say what was counted. Put "plasma" or "whole blood" in it.'
        )
    times = [each for each in times if each.minutes] or times
    for rivals in (times, plasma, whole):
        if len(rivals) > 1:
            raise Refusal(f'The columns "{rivals[0].words}" and "{rivals[1].words}" compete. Keep one of them.')
    return times[0], next(iter(plasma), None), next(iter(whole), None)


def _has_value(table: Table, row: int, heading: Heading) -> bool:
    """Blanks and remarks (n/a, clotted, #DIV/0!) stand for missing values."""
    cell = table.cell(row, heading.column)
    return bool(re.search(r"\d", cell)) and not cell.startswith("#")


def _sample_rows(table: Table, top: int, time: Heading, sources: Sequence[Heading]) -> tuple[list[int], list[int]]:
    """The rows that hold a sample, and the numbers of the lines that hold half of one."""
    rows, incomplete = [], []
    width = len(table.rows[top])
    for row, cells in enumerate(table.rows[top + 1 :], top + 1):
        if not any(cells) or cells[0].startswith("#"):
            continue
        halves = _has_value(table, row, time), any(_has_value(table, row, each) for each in sources)
        if all(halves):
            if any(cell[:1].isdigit() for cell in cells[width:]):
                raise Refusal(
                    f"Line {row + 1} has more numbers than the header has columns. "
                    "With decimal commas, separate the columns by semicolons."
                )
            rows.append(row)
        elif _is_header(cells) and rows and cells not in table.rows[top : top + 2]:
            raise Refusal(f"Line {row + 1} starts a second table. Put all samples under one header.")
        elif any(halves) and not _is_header(cells):
            incomplete.append(row + 1)
    if not rows:
        raise Refusal("There are no samples below the header. Check that the file is complete.")
    return rows, incomplete


def _plasma_activity(
    table: Table, rows: Sequence[int], plasma: Heading | None, whole: Heading | None, plasma_to_blood: float
) -> tuple[NDArray[np.float64], list[str]]:
    """Plasma where it was counted, and elsewhere whole blood times the ratio: the file's own, if it has one."""
    in_plasma, in_blood = np.full((2, len(rows)), np.nan)
    for values, heading in ((in_plasma, plasma), (in_blood, whole)):
        if heading:
            given = [index for index, row in enumerate(rows) if _has_value(table, row, heading)]
            values[given] = heading.numbers(table, [rows[index] for index in given])
            values *= heading.bq_ml or 1.0
    if not np.isnan(in_plasma).any():
        return in_plasma, []
    if (paired := (in_plasma > 0) & (in_blood > 0)).any():
        plasma_to_blood = float(np.median(in_plasma[paired] / in_blood[paired]))
    converted = np.where(np.isnan(in_plasma), in_blood * plasma_to_blood, in_plasma)
    return converted, [f"whole blood multiplied by {plasma_to_blood:.3g}"]


def _stated_decay(titles: Sequence[Sequence[str]], sources: Sequence[Heading]) -> str:
    if any(each.says(_UNCORRECTED) for each in (*sources, *(Heading.of(0, " ".join(row)) for row in titles))):
        return "uncorrected"
    if any(each.says("uncorrected|raw") for each in sources):
        raise Refusal("The heading leaves open whether decay is corrected. Say so with --blood-decay.")
    return "corrected"


def _merge_repeats(time_min: Times, activity: NDArray[np.float64]) -> tuple[Times, NDArray[np.float64]]:
    """Sort by time, drop repeated rows and average replicates."""
    time_min, activity = np.unique(np.column_stack([time_min.round(9), activity]), axis=0).T
    times, first, counts = np.unique(time_min, return_index=True, return_counts=True)
    low, high = activity[first], activity[first + counts - 1]
    if (clash := np.flatnonzero(high - low > _REPLICATE_SPREAD * np.abs(high) + 1e-3 * abs(activity.max()))).size:
        raise Refusal(
            f"Two samples at {times[clash[0]]:g} min disagree: {low[clash[0]] / 1000:g} and {high[clash[0]] / 1000:g} "
            "kBq/ml. Delete the wrong one, or give times to the second."
        )
    if len(times) < MIN_SAMPLES:
        raise Refusal(
            f"A curve needs {MIN_SAMPLES} samples, and there are {len(times)}. Check that the file is complete."
        )
    return times, np.add.reduceat(activity, first) / counts
