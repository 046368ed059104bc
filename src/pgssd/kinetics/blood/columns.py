"""What the headings of a blood table mean, and the times below them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from pgssd.errors import Refusal
from pgssd.kinetics.blood.table import Table
from pgssd.kinetics.input_function import Times

LONGEST_SCAN_MIN = 360.0
_DAY_MIN = 1440
_MINUTES = {"ms|msec": 1 / 60000, "s|secs?|seconds?": 1 / 60, "mins?|minutes?|minuten": 1.0, "h|hrs?|hours?": 60.0}
_BECQUERELS = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "nci": 37.0, "uci": 37e3, "μci": 37e3, "mci": 37e6}
_ACTIVITY_UNIT = re.compile(r"\b([kmnuμ]? ?(?:bq|ci)) ?(?:per )?(m ?l|cc|ccm|cm|l)\b")
_CLOCK = re.compile(r"(?:\d[\d./-]{5,9}[ t])?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)? ?(?:([ap])\.?m\.?)?")


@dataclass(frozen=True)
class Heading:
    """A column's position, and its name and unit as lower-case words."""

    column: int
    words: str

    @classmethod
    def of(cls, column: int, text: str) -> "Heading":
        text = re.sub(r"(?<=[a-z]{4})(?=[A-Z])", " ", text[:200])
        return cls(column, " ".join(re.findall(r"[^\W\d_²³]+|10+|1e\d", text.casefold())))

    def says(self, pattern: str) -> bool:
        return bool(re.search(rf"\b({pattern})\b", self.words))

    @property
    def is_time(self) -> bool:
        named = self.says("times?|timestamp|datetime|t|clock|zeit|temps") or self.words in ("minutes", "seconds")
        return named and not self.bq_ml and not self.says("count|counted|counting|duration|injection time")

    @property
    def is_plasma(self) -> bool:
        return self.says("plasma|cp|aif|pbif")

    @property
    def is_activity(self) -> bool:
        named = self.is_plasma or self.says("blood|wholeblood|wb")
        return (named or bool(self.bq_ml)) and not self.is_time and not self.says("sd|std|se|error|uncertainty")

    @property
    def minutes(self) -> float | None:
        """The unit of time, in minutes."""
        units = [minutes for names, minutes in _MINUTES.items() if self.says(names)]
        return units[0] if len(units) == 1 else None

    @property
    def bq_ml(self) -> float | None:
        """The unit of activity, in Bq/ml. Letter case is ignored: nobody reports blood in millibecquerels."""
        unit = _ACTIVITY_UNIT.search(self.words)
        if not unit or self.says(r"10+|1e\d"):
            return None
        return _BECQUERELS.get(unit[1].replace(" ", ""), 0.0) / (1000 if unit[2] == "l" else 1) or None

    def numbers(self, table: Table, rows: Sequence[int]) -> list[float]:
        """The values below the heading, whose unit a cell may repeat."""
        return table.numbers(rows, self.column, self._has_unit)

    def _has_unit(self, text: str) -> bool:
        other = Heading.of(0, text)
        return bool(other.minutes or other.bq_ml) and (other.minutes, other.bq_ml) == (self.minutes, self.bq_ml)


def read_times(table: Table, rows: Sequence[int], heading: Heading, injection: datetime | None) -> Times:
    """Minutes from injection, from numbers in the heading's unit, from durations or from times of day."""
    clocks = [_CLOCK.fullmatch(table.cell(row, heading.column).lower()) for row in rows]
    if all(clocks):
        return _read_clocks([clock for clock in clocks if clock], heading, injection)
    numbers = np.array(heading.numbers(table, rows))
    if heading.minutes is None:
        raise Refusal('The time column has no unit. Head it "time (min)" or "time (s)".')
    return numbers * heading.minutes


def _read_clocks(clocks: Sequence[re.Match[str]], heading: Heading, injection: datetime | None) -> Times:
    in_minutes = not heading.says("hh?|clock") and heading.says("mm|mins?|minutes?")
    minutes = np.array([_clock_minutes(clock, in_minutes) for clock in clocks])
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
            f'Times such as "{clocks[-1][0]}" do not fall within {LONGEST_SCAN_MIN / 60:g} hours of a known time of '
            'injection. Give minutes from injection under "time (min)", or head minutes and seconds "time (mm:ss)".'
        )
    if not np.allclose(readings[0], readings[-1]):
        raise Refusal(
            f'"{clocks[-1][0]}" may be a time of day or the time since injection. '
            'Head the column "clock time" or "elapsed time".'
        )
    return readings[0]


def _clock_minutes(clock: re.Match[str], in_minutes: bool) -> float:
    first, second, third, fraction, half = clock.groups()
    rest = float((fraction or "0").replace(",", "."))
    if in_minutes and third is None:
        return int(first) + (int(second) + rest) / 60
    hours = int(first) % 12 + 12 * (half == "p") if half else int(first)
    return hours * 60 + int(second) + (rest if third is None else (int(third) + rest) / 60)
