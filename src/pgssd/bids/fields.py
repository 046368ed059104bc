"""The fields of a PET sidecar, checked. A refusal names the field and never quotes its text."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgssd.errors import Refusal

_BQ = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "gbq": 1e9, "nci": 37.0, "uci": 37e3, "mci": 37e6, "ci": 37e9}
_PER_ML = re.compile(r"(.+?)(?:/?(?:ml|cc|cm\^?3)|[.*]ml\^?-1)")
_KG = {"kg": 1.0, "g": 1e-3, "lb": 0.45359237, "lbs": 0.45359237}
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_SOME_DAY = datetime(2000, 1, 2)


@dataclass(frozen=True)
class Fields:
    values: Mapping[str, Any]

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) not in (None, "", "n/a")

    def required(self, name: str, meaning: str) -> Any:
        if name not in self:
            raise Refusal(f"The sidecar has no {name}. Add it: {meaning}.")
        return self.values[name]

    def text(self, name: str) -> str:
        """Empty where it is not stated."""
        return str(self.values[name]).strip() if name in self else ""

    def numbers(self, name: str, meaning: str, *, axes: int) -> NDArray[np.float64]:
        stated = np.array(self.required(name, meaning), object)
        try:
            values = stated.astype(float)
        except (TypeError, ValueError, OverflowError):
            values = np.array(np.nan)
        values = np.atleast_1d(values) if axes == 1 else values
        if values.ndim != axes or not np.isfinite(values).all() or bool in map(type, stated.ravel()):
            form = ("a number", "a list of numbers", "a list of numbers per frame")[axes]
            raise Refusal(f"{name} in the sidecar is not {form}. Correct it: {meaning}.")
        return values

    def number(self, name: str, meaning: str) -> float:
        return float(self.numbers(name, meaning, axes=0))

    def per_frame(self, name: str, meaning: str, frames: int) -> NDArray[np.float64]:
        values = self.numbers(name, meaning, axes=1)
        if len(values) != frames:
            raise Refusal(
                f"{name} in the sidecar has {len(values)} values, and the image has {frames} frame(s). Check that the "
                "two belong together, and give one value per frame."
            )
        return values

    def _unit(self, name: str) -> str:
        return unicodedata.normalize("NFKC", self.text(name)).lower().replace("\N{GREEK SMALL LETTER MU}", "u")

    @property
    def bq_ml_per_unit(self) -> float:
        self.required("Units", 'the unit of the image, such as "Bq/mL"')
        match = _PER_ML.fullmatch(self._unit("Units").replace(" ", ""))
        if not match or match[1] not in _BQ:
            raise Refusal(
                "Units in the sidecar is no activity concentration. Give the image in Bq/mL, kBq/mL, MBq/mL, nCi/mL or "
                "uCi/mL, and not as SUV or counts."
            )
        return _BQ[match[1]]

    def _amount(self, name: str, units: Mapping[str, float], default_unit: str = "") -> float | None:
        """A quantity that only SUV needs, so it may be missing or unreadable."""
        try:
            amount = self.number(name, "") * units.get(self._unit(f"{name}Units") or default_unit, 0)
        except Refusal:
            return None
        return amount if 0 < amount < math.inf else None

    @property
    def dose_bq(self) -> float | None:
        return self._amount("InjectedRadioactivity", _BQ)

    @property
    def weight_kg(self) -> float | None:
        """PET-BIDS has no field for it. Converters leave one of these two."""
        return self._amount("BodyWeight", _KG, "kg") or self._amount("PatientWeight", _KG, "kg")

    @property
    def injection_s(self) -> float:
        return self.number("InjectionStart", "the seconds from TimeZero to the injection, 0 if that is TimeZero")

    @property
    def injection(self) -> datetime:
        """Its time of day, on a made-up date."""
        meaning = 'the time of day from which all times count, as "hh:mm:ss"'
        if not (match := _CLOCK.fullmatch(str(self.required("TimeZero", meaning)).strip())):
            raise Refusal(f"TimeZero in the sidecar is no time of day. Correct it: {meaning}.")
        hours, minutes, seconds = map(float, match.groups())
        return _SOME_DAY + timedelta(hours=hours, minutes=minutes, seconds=seconds + self.injection_s % 86400)
