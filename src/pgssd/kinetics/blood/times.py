"""The times of a blood table: numbers, durations or times of day."""

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from pgssd.errors import Refusal
from pgssd.kinetics.blood.columns import Heading, only_one
from pgssd.kinetics.blood.samples import LONGEST_SCAN_MIN
from pgssd.kinetics.blood.table import Table
from pgssd.kinetics.input_function import Times

_DAY_MIN = 1440
_ROUNDING_MIN = 1.01
_CLOCK = re.compile(r"(?:\d[\d./-]{5,9}[ t])?(\d{1,4}):([0-5]\d)(?::([0-5]\d))?([.,]\d+)? ?(?:([ap])\.?m\.?)?")


def time_columns(headings: Sequence[Heading]) -> list[Heading]:
    """The columns that may say when the samples were really drawn, with the one to use first."""
    times = [each for each in headings if each.is_time]
    times = [each for each in times if not each.says("planned|plan|nominal|scheduled|target|protocol|soll")] or times
    times = [each for each in times if each.says("actual|real|true|exact|recorded|measured")] or times
    chosen = only_one([each for each in times if each.minutes] or times, "time")
    return sorted(times, key=lambda each: each is not chosen)


def read_times(table: Table, rows: Sequence[int], columns: Sequence[Heading], injection: datetime | None) -> Times:
    """Minutes from injection in the first column. Any other column of clock times must keep step with it."""
    heading, *others = columns
    if clocks := _clocks(table, rows, heading):
        time_min = _read_clocks(clocks, heading, injection)
    else:
        numbers = np.array(heading.numbers(table, rows))
        if heading.minutes is None:
            raise Refusal('The time column has no unit that is known here. Head it "time (min)" or "time (s)".')
        time_min = numbers * heading.minutes
    for other in others:
        if (clocks := _clocks(table, rows, other)) and not _keeps_step(clocks, time_min):
            raise Refusal(
                f"The times in columns {heading.column + 1} and {other.column + 1} disagree by over a minute. "
                "Keep the column that says when the samples were really drawn."
            )
    return time_min


def _clocks(table: Table, rows: Sequence[int], heading: Heading) -> list[re.Match[str]]:
    clocks = [clock for row in rows if (clock := _CLOCK.fullmatch(table.cell(row, heading.column).lower()))]
    return clocks if len(clocks) == len(rows) else []


def _keeps_step(clocks: Sequence[re.Match[str]], time_min: Times) -> bool:
    for in_minutes in (False, True):
        offsets = _minutes(clocks, in_minutes) - time_min
        if np.ptp((offsets - offsets[0] + 60) % _DAY_MIN) <= _ROUNDING_MIN:
            return True
    return False


def _read_clocks(clocks: Sequence[re.Match[str]], heading: Heading, injection: datetime | None) -> Times:
    past_a_day = max(int(clock[1]) for clock in clocks) > 24 and not heading.says("hh?|clock")
    in_minutes = past_a_day or (not heading.says("hh?|clock") and heading.says("mm|mins?|minutes?"))
    minutes = _minutes(clocks, in_minutes)
    readings = []
    if not heading.says("clock|day") and minutes.max() <= LONGEST_SCAN_MIN:
        readings.append(minutes)
    if injection and not in_minutes and not heading.says("elapsed|since|after|post|from|p i"):
        midnight = injection.replace(hour=0, minute=0, second=0, microsecond=0)
        elapsed = (minutes - (injection - midnight).total_seconds() / 60 + 60) % _DAY_MIN - 60
        if elapsed.max() <= LONGEST_SCAN_MIN:
            readings.append(elapsed)
    if not readings:
        raise Refusal(
            f"The times in column {heading.column + 1} do not fall within {LONGEST_SCAN_MIN / 60:g} hours of a known "
            'time of injection. Give minutes from injection under "time (min)", or head minutes and seconds '
            '"time (mm:ss)".'
        )
    if not np.allclose(readings[0], readings[-1]):
        raise Refusal(
            f"Column {heading.column + 1} may hold the time of day or the time since injection. "
            'Head it "clock time" or "elapsed time".'
        )
    return readings[0]


def _minutes(clocks: Sequence[re.Match[str]], in_minutes: bool) -> Times:
    """A spreadsheet takes a typed 45:30 for hours and minutes, and saves 45:30:00. Such times are too long to be so."""
    minutes = np.array([_clock_minutes(clock, in_minutes and clock[3] is None) for clock in clocks])
    no_seconds = all(clock[3] is None or not int(clock[3]) + _fraction(clock) for clock in clocks)
    if in_minutes and no_seconds and minutes.max() > LONGEST_SCAN_MIN:
        return np.array([_clock_minutes(clock, True) for clock in clocks])
    return minutes


def _fraction(clock: re.Match[str]) -> float:
    return float((clock[4] or "0").replace(",", "."))


def _clock_minutes(clock: re.Match[str], in_minutes: bool) -> float:
    first, second, third, _, half = clock.groups()
    if in_minutes:
        return int(first) + (int(second) + _fraction(clock)) / 60
    hours = int(first) % 12 + 12 * (half == "p") if half else int(first)
    return hours * 60 + int(second) + (_fraction(clock) if third is None else (int(third) + _fraction(clock)) / 60)
