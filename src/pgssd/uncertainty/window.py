"""Whether the fitted passes span enough time for a usable Ki."""

import math

import numpy as np
from scipy import ndimage

from pgssd.study import Study
from pgssd.uncertainty.region_error import RegionErrors

_REFERENCE_MIN = 70.0
_SHORT_FACTOR = 4.0
_LESION_MM, _LESION_KI_PER_MIN, _BRIGHT_QUANTILE = 16.0, 0.02, 0.95
_ERROR_TO_WARN, _ERROR_TO_FAIL = 0.1, 0.25


def noise_factor(fitted: Study) -> float:
    """About how many times noisier Ki is than from an unbroken scan of 20-90 min.

    A slope's standard error goes as 1 / (SD of the times x root of the time scanned).
    """
    starts, ends = fitted.start_min.min(axis=1), (fitted.start_min + fitted.duration_min).max(axis=1)
    spread_min, scanned_min = float((starts + ends).std()) / 2, float((ends - starts).sum())
    return _REFERENCE_MIN / math.sqrt(12) / spread_min * math.sqrt(_REFERENCE_MIN / scanned_min)


def lesion_error(fitted: Study, errors: RegionErrors) -> float:
    """The relative standard error of the mean Ki of a typical lesion: 4 ml at 0.02 /min, as noisy as bright tissue."""
    cube = np.ones([max(round(_LESION_MM / spacing), 1) for spacing in fitted.grid.spacing_mm])
    pairs = ndimage.correlate(cube, errors.correlation, mode="constant").sum()
    sd_per_min = np.quantile(errors.conventional_sd_per_min.sample(), _BRIGHT_QUANTILE)
    return float(sd_per_min * np.sqrt(max(pairs, cube.size / 4)) / cube.size / _LESION_KI_PER_MIN)


def judge_window(fitted: Study, errors: RegionErrors) -> tuple[list[str], list[str]]:
    """The warnings and the failures. A short window is judged by its error, since many counts can make up for it."""
    if noise_factor(fitted) <= _SHORT_FACTOR or (error := lesion_error(fitted, errors)) <= _ERROR_TO_WARN:
        return [], []
    first, last = fitted.start_min.min(), (fitted.start_min + fitted.duration_min).max()
    failed = error > _ERROR_TO_FAIL
    found = [
        f"The window {first:.0f}-{last:.0f} min is too short for a {'usable' if failed else 'precise'} Ki at this "
        f"noise: a lesion of 4 ml and {_LESION_KI_PER_MIN:g} /min has a standard error of {error:.0%}. Fit more "
        "passes, or scan for longer."
    ]
    return ([], found) if failed else (found, [])
