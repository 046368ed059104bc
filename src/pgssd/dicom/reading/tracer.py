"""What was injected, and when."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time

from pydicom import Dataset

from pgssd.dicom.elements import first_item, number, text
from pgssd.dicom.times import (
    DAY_S,
    F18_HALF_LIFE_S,
    agree,
    clock_text,
    nearest_day,
    parse_date_time,
    parse_time,
)
from pgssd.errors import Refusal
from pgssd.study.tracers import FDG, names_another, names_fdg, nuclide_in, require_own_nuclide

_FDG_CODES = ("C-B1031", "35321007")
_EARLIEST_START_S = -300.0
_LATEST_START_HALF_LIVES = 4.0
_ASK_FOR_TIME = "Give the time of injection with --injection-time HH:MM:SS."


@dataclass(frozen=True)
class Tracer:
    """One header's account of the injection. What it does not state is NaN."""

    name: str
    stated_half_life_s: float
    dose_bq: float
    date_time_s: float
    time_s: float

    @classmethod
    def from_header(cls, header: Dataset, scan_s: float) -> "Tracer":
        item = first_item(header, "RadiopharmaceuticalInformationSequence")
        half_life_s = number(text(item, "RadionuclideHalfLife"), 0)
        if half_life_s <= 0:
            half_life_s = _half_life_s(text(first_item(item, "RadionuclideCodeSequence"), "CodeMeaning"))
        date_time_s = parse_date_time(
            text(item, "RadiopharmaceuticalStartDateTime"), text(header, "TimezoneOffsetFromUTC")
        )
        return cls(
            _name(item),
            half_life_s,
            _dose_bq(number(text(item, "RadionuclideTotalDose"))),
            date_time_s if half_life_s > DAY_S / 8 else float(nearest_day(date_time_s, scan_s)),
            float(nearest_day(parse_time("", text(item, "RadiopharmaceuticalStartTime")), scan_s)),
        )

    def named(self, name: str | None) -> "Tracer":
        return replace(self, name=name or self.name)

    @property
    def half_life_s(self) -> float:
        """Without a nuclide, the name tells it. A header with neither is read as fluorine-18 until it is named."""
        if self.stated_half_life_s > 0:
            return self.stated_half_life_s
        return _half_life_s(self.name) if self.name else F18_HALF_LIFE_S

    @property
    def injection_s(self) -> float:
        return self.time_s if math.isnan(self.date_time_s) else self.date_time_s


def _name(item: Dataset) -> str:
    """The text and the code together. A scanner's default of FDG, left in one of them, yields to another tracer."""
    coded = first_item(item, "RadiopharmaceuticalCodeSequence")
    meaning = FDG if text(coded, "CodeValue") in _FDG_CODES else text(coded, "CodeMeaning")
    names = list(dict.fromkeys(filter(None, (text(item, "Radiopharmaceutical"), meaning))))
    if any(map(names_another, names)):
        names = [name for name in names if not names_fdg(name)]
    return " / ".join(names)


def _half_life_s(name: str) -> float:
    nuclide = nuclide_in(name)
    return nuclide.half_life_min * 60 if nuclide else math.nan


def _dose_bq(stated: float) -> float:
    """Enhanced PET states MBq, and so do some classic exports. No dose is plausible in both units."""
    if 1 <= stated < 1e4:
        return stated * 1e6
    return stated if 1e6 <= stated < 1e10 else math.nan


def require_named(tracers: Sequence[Tracer]) -> None:
    """Every header that names the tracer must mean the same one, and its nuclide."""
    named = [one for one in tracers if one.name]
    if not named:
        raise Refusal(
            "The tracer is not named in the headers. Name it with --tracer, as in --tracer NaF, or add --assume-fdg."
        )
    if len({names_fdg(one.name) for one in named}) > 1:
        raise Refusal("Some series name FDG as the tracer, and some another. Say which it was with --tracer.")
    for one in named:
        require_own_nuclide(one.name, one.half_life_s / 60)


def find_injection(tracers: Sequence[Tracer], start_s: float, given: time | datetime | None) -> tuple[float, str]:
    """The time of injection for a scan that starts at `start_s`, and the tag or option behind it."""
    if given is not None:
        injection_s = float(nearest_day(parse_time("", f"{given:%H%M%S.%f}"), start_s))
        source = "--injection-time"
    else:
        injection_s, source = _stated_injection(tracers)
    wait_s = start_s - injection_s
    if wait_s < _EARLIEST_START_S or wait_s > _LATEST_START_HALF_LIVES * max(tracers[0].half_life_s, F18_HALF_LIFE_S):
        raise Refusal(
            f"The injection at {clock_text(injection_s)}, from {source}, lies {abs(wait_s) / 60:.0f} min "
            f"{'before' if wait_s > 0 else 'after'} the scan's start at {clock_text(start_s)}, which cannot be right. "
            + _ASK_FOR_TIME
        )
    return injection_s, source


def _stated_injection(tracers: Sequence[Tracer]) -> tuple[float, str]:
    stated = [
        (seconds, tag)
        for tracer in tracers
        for seconds, tag in (
            (tracer.date_time_s, "RadiopharmaceuticalStartDateTime (0018,1078)"),
            (tracer.time_s, "RadiopharmaceuticalStartTime (0018,1072)"),
        )
        if not math.isnan(seconds)
    ]
    if not stated:
        raise Refusal(f"The headers hold no injection time; de-identification often removes it. {_ASK_FOR_TIME}")
    first_s, first_tag = stated[0]
    for seconds, tag in stated:
        # One of the two tags may be cut to the minute.
        if not agree(nearest_day(seconds, first_s), first_s, 59):
            raise Refusal(
                f"The headers hold conflicting injection times: {clock_text(first_s)} in {first_tag} and "
                f"{clock_text(seconds)} in {tag}. {_ASK_FOR_TIME}"
            )
    return first_s, first_tag
