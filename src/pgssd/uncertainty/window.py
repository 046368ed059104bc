"""Whether the fitted passes span enough time for a usable Ki."""

import math

from pgssd.study import Study

_REFERENCE_MIN = 70.0
_USABLE_FACTOR = 4.0


def noise_factor(fitted: Study) -> float:
    """About how many times noisier Ki is than from an unbroken scan of 20-90 min.

    A slope's standard error goes as 1 / (SD of the times x root of the time scanned).
    """
    starts, ends = fitted.start_min.min(axis=1), (fitted.start_min + fitted.duration_min).max(axis=1)
    spread_min, scanned_min = float((starts + ends).std()) / 2, float((ends - starts).sum())
    return _REFERENCE_MIN / math.sqrt(12) / spread_min * math.sqrt(_REFERENCE_MIN / scanned_min)


def window_warnings(fitted: Study) -> list[str]:
    if (factor := noise_factor(fitted)) <= _USABLE_FACTOR:
        return []
    first, last = fitted.start_min.min(), (fitted.start_min + fitted.duration_min).max()
    return [
        f"The window {first:.0f}-{last:.0f} min is too short for a usable Ki: with these passes it has about "
        f"{factor:.0f} times the noise of 20-90 min. Fit more passes, or scan for longer."
    ]
