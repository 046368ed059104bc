"""DICOM dates and times as seconds on one clock, and radioactive decay over them."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgssd.study import F18_HALF_LIFE_MIN

Seconds = NDArray[np.float64]

F18_HALF_LIFE_S = F18_HALF_LIFE_MIN * 60
DAY_S = 86400.0
TOLERANCE_S = 10.0
"""Two statements of one time agree within this: 0.1% of fluorine-18's activity."""

_EPOCH = datetime(2000, 1, 1)
_TIME = re.compile(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-6]\d(?:\.\d*)?)?")
_DATE_TIME = re.compile(r"(\d{8})([\d.]{4,})([+-]\d{4})?")


def to_seconds(moment: datetime) -> float:
    return (moment.replace(tzinfo=None) - _EPOCH).total_seconds()


def to_datetime(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def clock_text(seconds: float) -> str:
    """The time of day, without the date that could identify a patient."""
    return f"{to_datetime(round(seconds)):%H:%M:%S}"


def date_and_time(seconds: float) -> tuple[str, str]:
    """A DICOM date and time."""
    date, time = to_datetime(seconds).isoformat(timespec="microseconds").split("T")
    return date.replace("-", ""), time.replace(":", "")


@lru_cache(maxsize=64)
def _midnight(date: str) -> float:
    try:
        return to_seconds(datetime.strptime(re.sub(r"[.-]", "", date), "%Y%m%d"))
    except ValueError:
        return 0.0


def parse_time(date: str, time: str) -> float:
    """A DICOM date and time, or NaN without a time. A missing date is left for `nearest_day` to supply."""
    if not (match := _TIME.fullmatch(time)):
        return np.nan
    hours, minutes, seconds = match.groups("0")
    return _midnight(date) + int(hours) * 3600 + int(minutes) * 60 + float(seconds)


def parse_date_time(text: str, zone: str = "") -> float:
    """A DICOM date-time, or NaN. One with an offset from UTC is brought to `zone`, the offset of the other times."""
    if not (match := _DATE_TIME.fullmatch(text)):
        return np.nan
    seconds = parse_time(match[1], match[2])
    if match[3] and re.fullmatch(r"[+-]\d{4}", zone):
        own, local = (int(f"{offset[0]}60") * (60 * int(offset[1:3]) + int(offset[3:])) for offset in (match[3], zone))
        return seconds - own + local
    return seconds


def nearest_day(seconds: Any, anchor_s: float) -> Any:
    """The same time of day within 12 hours of the anchor: dates go stale at midnight, and anonymisers shift some."""
    return seconds - DAY_S * np.round((seconds - anchor_s) / DAY_S)


def agree(first_s: Seconds | float, second_s: Seconds | float, tolerance_s: float = TOLERANCE_S) -> bool:
    """Whether both are known and equal within the tolerance, throughout."""
    return bool(np.all(np.abs(first_s - second_s) <= tolerance_s))


def mean_activity_offset(duration_s: Any, half_life_s: float) -> Any:
    """The time into a frame at which a decaying source has its mean activity: ln(rT / (1 - exp(-rT))) / r."""
    rate = np.log(2) / half_life_s
    return np.log(rate * duration_s / -np.expm1(-rate * duration_s)) / rate


def decay_factor(elapsed_s: Any, half_life_s: float) -> Any:
    """What makes up for the decay over this time."""
    return np.exp2(elapsed_s / half_life_s)
