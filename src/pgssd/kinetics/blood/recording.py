"""One blood file, as columns of numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from pgssd.bids.sidecars import read_sidecar
from pgssd.errors import Refusal
from pgssd.kinetics.blood.columns import Heading, only_one
from pgssd.kinetics.blood.notes import (
    Note,
    check_units,
    decay_statement,
    mentions_decay,
    notes_of,
    says_parent,
    stated_decay,
)
from pgssd.kinetics.blood.samples import LONGEST_SCAN_MIN, Values
from pgssd.kinetics.blood.table import Table, read_tables
from pgssd.kinetics.blood.times import read_times, time_columns
from pgssd.kinetics.input_function import Times
from pgssd.kinetics.options import InputOptions

PLAIN_HEADER = "time (min),plasma (kBq/mL)"
_BIDS_COLUMNS = "plasma radioactivity|whole blood radioactivity|metabolite parent fraction"
_CORRECTED = ("corrected", "injection")
_HEADER_ROWS = 200
_MOST_BQ_ML = 1e12
_NUMBER_LIKE = re.compile(r"<? ?[+\-\N{MINUS SIGN}]?[.,]?\d")
_SUMMARY = re.compile(r"(total|sum|mean|average|median|sd)s?:?", re.IGNORECASE)
_SAMPLE_ID = re.compile(r"# ?\d+")


@dataclass(frozen=True, eq=False)
class Recording:
    """The rows of a file, on the file's own clock. What a row lacks is NaN.

    `is_bids` means that times count from PET-BIDS's TimeZero. `decay` is `uncorrected`, `corrected` to time zero, or
    corrected to `injection`. `is_parent` means that the plasma is already corrected for metabolites.
    """

    time_min: Times
    plasma_bq_ml: Values
    blood_bq_ml: Values
    parent_fraction: Values
    decay: str
    is_parent: bool
    promises_metabolites: bool
    is_bids: bool
    incomplete_lines: tuple[int, ...]


@dataclass(frozen=True)
class _Header:
    """The rows from `top` to before `end` name the columns of `table`."""

    table: Table
    top: int
    end: int
    headings: list[Heading]


def holds_blood(path: Path) -> bool:
    """Whether a file has the header of a blood table."""
    try:
        return any(_header(table, {}) for table in read_tables(path))
    except Refusal:
        return False


def read_recording(path: Path, options: InputOptions, injection: datetime | None, *, any_scale: bool) -> Recording:
    sidecar = read_sidecar(path)
    header, other_sheets = _find_header(path, sidecar)
    table, times = header.table, time_columns(header.headings)
    if times[0].says(r"(scan|acquisition|pet|imaging) start|start of") and not options.blood_delay_s:
        raise Refusal(
            f"The times in column {times[0].column + 1} do not count from injection. Give the seconds from injection "
            "to their start as a negative --blood-delay-s."
        )
    plasma, whole = _activity_columns(header, any_scale)
    parent = _parent_column(header)
    activities = [each for each in (plasma, whole) if each]
    rows, incomplete = _sample_rows(header, times[0], [each for each in (plasma, whole, parent) if each])
    plasma_bq_ml, blood_bq_ml = (_values(table, rows, each) * ((each and each.bq_ml) or 1) for each in (plasma, whole))
    time_min = read_times(table, rows, times, injection)
    too_much = np.abs(np.fmax(plasma_bq_ml, blood_bq_ml)) > _MOST_BQ_ML
    if (wrong := np.flatnonzero((np.abs(time_min) > LONGEST_SCAN_MIN) | too_much)).size:
        raise Refusal(
            f"The sample in line {table.line(rows[wrong[0]])} lies over {LONGEST_SCAN_MIN:g} min from injection, or "
            "holds more than any blood. Check the units in the header, and that times count from injection."
        )

    around = sorted(set(range(len(table.rows))) - {*range(header.top, header.end), *rows})
    notes = [*notes_of(table, (row for row in around if not _repeats(header, row))), *other_sheets]
    if not any_scale:
        check_units(notes, activities)
    decay = "injection" if options.blood_decay == "corrected" else options.blood_decay
    is_parent = plasma is not None and says_parent(_own_notes(header, plasma, sidecar), notes)
    metabolites = [each for each in _filled(header) if each.says("metabolites?") and not each.is_activity]
    if metabolites and not (parent or is_parent):
        raise Refusal(
            f"Column {metabolites[0].column + 1} is about metabolites, and no column gives the unchanged tracer's "
            'share. Give that under "parent fraction".'
        )
    return Recording(
        time_min,
        plasma_bq_ml,
        blood_bq_ml,
        _fractions(table, rows, parent),
        decay or stated_decay([*notes, *_column_notes(header, rows, activities, sidecar)]),
        is_parent,
        str(sidecar.get("MetaboliteAvail")).lower() == "true",
        any(each.says(_BIDS_COLUMNS) for each in header.headings) and times[0].minutes is not None,
        tuple(map(table.line, incomplete)),
    )


def _find_header(path: Path, sidecar: Mapping[str, Any]) -> tuple[_Header, list[Note]]:
    """The header of the samples, and the text of a workbook's other sheets."""
    is_workbook, found = path.suffix.lower() in (".xlsx", ".xlsm"), []
    others: list[Note] = []
    for number, table in enumerate(read_tables(path), 1):
        if header := _header(table, sidecar):
            found.append(header)
            if not is_workbook and _names_both(_filled(header)):
                return header, []
        elif is_workbook:
            others += notes_of(table, range(min(len(table.rows), _HEADER_ROWS)), f" of sheet {number}")
    if not found:
        raise Refusal(
            f'No header names a time and an activity. Put "{PLAIN_HEADER}" above the samples, with your own units, '
            "and save the file as CSV or as xlsx."
        )
    if len(found) > 1 and is_workbook:
        raise Refusal(f"{len(found)} sheets hold blood samples. Keep the one for this study.")
    return found[0], others


def _header(table: Table, sidecar: Mapping[str, Any]) -> _Header | None:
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
    has_units = sum(map(bool, below)) > 1 or any(Heading.of(0, cell).bq_ml for cell in below[1:])
    has_units = has_units and not any(_NUMBER_LIKE.match(cell) for cell in below)
    headings = []
    for column, name in enumerate(table.rows[found]):
        second = table.cell(found + 1, column) if has_units else ""
        headings.append(Heading.of(column, f"{name} {_described(sidecar, name, 'Units')} {second}"))
    if any(heading.says(_BIDS_COLUMNS) for heading in headings):  # BIDS: seconds.
        headings = [replace(each, words="time s") if each.words == "time" else each for each in headings]
    return _Header(table, found, found + 1 + has_units, headings)


def _described(sidecar: Mapping[str, Any], column: str, field: str) -> str:
    entry = sidecar.get(column)
    return str(entry.get(field, "")) if isinstance(entry, dict) else ""


def _is_header(cells: Sequence[str]) -> bool:
    return _names_both([Heading.of(column, cell) for column, cell in enumerate(cells) if cell])


def _names_both(headings: Sequence[Heading]) -> bool:
    return any(each.is_time for each in headings) and any(one.is_activity or one.is_parent_fraction for one in headings)


def _repeats(header: _Header, row: int) -> bool:
    return header.table.rows[row] in header.table.rows[header.top : header.end]


def _filled(header: _Header) -> list[Heading]:
    """The headings with a number below them."""
    rows = range(header.end, len(header.table.rows))
    return [each for each in header.headings if any(_has_value(header.table, row, each) for row in rows)]


def _activity_columns(header: _Header, any_scale: bool) -> tuple[Heading | None, Heading | None]:
    """The columns of plasma and of whole blood. Plasma without a unit is never passed over for whole blood."""
    columns = [each for each in _filled(header) if each.is_activity]
    plasma, whole = [each for each in columns if each.is_plasma], [each for each in columns if each.is_whole_blood]
    if columns and not (plasma or whole):
        raise Refusal(
            f'Column {columns[0].column + 1} does not say what was counted. Put "plasma" or "whole blood" in its '
            "heading."
        )
    if (first := plasma or whole) and not (any_scale or any(each.bq_ml for each in first)):
        raise Refusal(
            f"The activity in column {first[0].column + 1} has no unit that is known here. Give Bq, kBq, MBq, nCi or "
            'uCi per mL without a factor, as in "plasma (kBq/mL)", or as Units in a BIDS sidecar.'
        )
    chosen = []
    for rivals, quantity in ((plasma, "plasma"), (whole, "whole blood")):
        known = [each for each in rivals if each.bq_ml] or (rivals if any_scale and rivals is first else [])
        corrected = [each for each in known if decay_statement(each.words) in _CORRECTED]
        chosen.append(only_one(corrected or known, quantity))
    return chosen[0], chosen[1]


def _parent_column(header: _Header) -> Heading | None:
    return only_one([each for each in _filled(header) if each.is_parent_fraction], "parent fraction")


def _has_value(table: Table, row: int, heading: Heading) -> bool:
    """Blanks and remarks (n/a, clotted, #DIV/0!) stand for missing values."""
    return bool(_NUMBER_LIKE.match(table.cell(row, heading.column)))


def _sample_rows(header: _Header, time: Heading, sources: Sequence[Heading]) -> tuple[list[int], list[int]]:
    """The rows that hold a sample, and those that hold a value which cannot be used."""
    table, rows, incomplete = header.table, [], []
    body = [(row, cells) for row, cells in enumerate(table.rows) if row >= header.end and any(cells)]
    numbered = sum(bool(_SAMPLE_ID.fullmatch(cells[0])) for _, cells in body)
    has_ids = time.column > 0 and numbered > sum(cells[0].isdigit() for _, cells in body)
    for row, cells in body:
        if (cells[0].startswith("#") and not (has_ids and _SAMPLE_ID.match(cells[0]))) or _repeats(header, row):
            continue
        if _SUMMARY.fullmatch(cells[0]):
            continue
        is_timed, is_counted = _has_value(table, row, time), any(_has_value(table, row, each) for each in sources)
        if is_timed and is_counted:
            if any(cell[:1].isdigit() for cell in cells[len(table.rows[header.top]) :]):
                raise Refusal(
                    f"Line {table.line(row)} has more numbers than the header has columns. "
                    "With decimal commas, separate the columns by semicolons."
                )
            rows.append(row)
        elif rows and _is_header(cells):
            raise Refusal(f"Line {table.line(row)} starts a second table. Put all samples under one header.")
        elif _loses_value(table, row, time, sources):
            incomplete.append(row)
    if not rows:
        raise Refusal("There are no samples below the header. Check that the file is complete.")
    return rows, incomplete


def _loses_value(table: Table, row: int, time: Heading, sources: Sequence[Heading]) -> bool:
    """Whether a row that is no sample holds a garbled value, or one without a time. A label (Dose) is no time."""
    if _has_value(table, row, time):
        return any(re.match(r"[^#]*\d", table.cell(row, each.column)) for each in sources)
    is_label = re.fullmatch(r"\D{4,}", table.cell(row, time.column))
    return not is_label and any(_has_value(table, row, each) for each in sources)


def _values(table: Table, rows: Sequence[int], heading: Heading | None) -> Values:
    values = np.full(len(rows), np.nan)
    if heading:
        given = [index for index, row in enumerate(rows) if _has_value(table, row, heading)]
        values[given] = heading.numbers(table, [rows[index] for index in given])
    return values


def _fractions(table: Table, rows: Sequence[int], heading: Heading | None) -> Values:
    values = _values(table, rows, heading)
    if heading and heading.says("percent|percentage") and (values > 1.05).any():
        values /= 100
    if heading and (wrong := np.flatnonzero((values < 0) | (values > 1.05))).size:
        raise Refusal(
            f"The parent fraction in {table.place(rows[wrong[0]], heading.column)} is not between 0 and 1. "
            "For percentages, put % in its heading or its Units."
        )
    return values


def _own_notes(header: _Header, heading: Heading, sidecar: Mapping[str, Any]) -> Iterator[Note]:
    """A column's heading, and the sentences of its description."""
    yield Note(header.table.place(header.top, heading.column), heading.words)
    description = _described(sidecar, header.table.cell(header.top, heading.column), "Description")
    yield from (Note("the _blood.json", sentence) for sentence in description.split(". "))


def _column_notes(
    header: _Header, rows: Sequence[int], activities: Sequence[Heading], sidecar: Mapping[str, Any]
) -> Iterator[Note]:
    """What the headings, the sidecar and remarks beside the samples say of decay.

    A column such as "decay factor" leaves open what the activity holds, unless the activity's own heading says.
    """
    table, is_stated = header.table, all(mentions_decay(each.words) for each in activities)
    for each in header.headings:
        place = table.place(header.top, each.column)
        if each in activities:
            if each.says("raw") and not mentions_decay(each.words):
                yield Note(place, "decay?")
            yield from _own_notes(header, each, sidecar)
        elif mentions_decay(each.words) and not is_stated:
            yield Note(place, "decay?")
    for key, value in sidecar.items():
        if mentions_decay(key):
            yield Note("the _blood.json", f"{key} {value}")
    for note in notes_of(table, rows):
        if mentions_decay(note.text) and decay_statement(note.text) not in _CORRECTED:
            yield Note(note.place, "decay?")
