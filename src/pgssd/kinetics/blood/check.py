"""Blood samples against the images, which exposes a wrong unit, decay state or clock."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import RegionCurve
from pgssd.kinetics.blood.completion import Completed
from pgssd.kinetics.dose import FDG_PLASMA_SUV, after_an_hour, body_bq_ml, trusted_suv_per_bq_ml
from pgssd.kinetics.input_function import InputFunction
from pgssd.study import Study

LEVEL_FACTOR = 1.2
TREND_PER_MIN = 0.003
"""Spill-over from tissue may tilt an aorta's curve by this much. A missed decay correction tilts F-18 by 0.0063."""

_DOUBTFUL_FACTOR = 1.1
_FALSE_ALARMS = 0.01
_FDG_OVER_BODY = (0.12, 25.0)
_FIRST_MIN = 10.0
_EARLY_PLASMA_SUV = (0.5, 40.0)
"""Any tracer's first pass has the area of dose over cardiac output, and it then fills at least the plasma's volume."""

_EARLY_OVER_BODY = (0.45, 150.0)
_OVERRIDE = "If the blood is right, give a mask with --aorta, or use --skip-blood-check."


@dataclass(frozen=True)
class BloodCheck:
    """The samples' ratio to the blood in the images (both as plasma): its level, and its change per minute.

    `level_sd` is the error of the images' own level, which widens the limits for a thin aorta.
    """

    level: float
    level_sd: float
    trend_per_min: float
    trend_error_per_min: float
    trend_limit_per_min: float

    @classmethod
    def of(cls, function: InputFunction, pool: RegionCurve, systematic_sd: tuple[float, float]) -> "BloodCheck":
        expected = np.maximum(pool.expected(function), 1e-9)
        trend, error = pool.trend_per_min(expected)
        noise = error * float(special.stdtrit(max(len(expected) - 2, 1), 1 - _FALSE_ALARMS / 2))
        logs = pool.log_ratio(expected)
        level_sd = float(np.hypot(systematic_sd[0], error * pool.time_min.std()))
        limit = max(TREND_PER_MIN, 1.5 * systematic_sd[1]) + noise
        return cls(float(np.exp(-np.median(logs))), level_sd, -trend, error, limit)

    @property
    def level_factor(self) -> float:
        return max(LEVEL_FACTOR, float(np.exp(3 * self.level_sd)))

    @property
    def agrees(self) -> bool:
        is_level = 1 / self.level_factor <= self.level <= self.level_factor
        return is_level and abs(self.trend_per_min) <= self.trend_limit_per_min

    @property
    def is_doubtful(self) -> bool:
        return bool(abs(np.log(self.level)) > max(np.log(_DOUBTFUL_FACTOR), 2.5 * self.level_sd))

    def refusal(self, place: str, time_min: float, half_life_min: float) -> Refusal:
        """Name the likeliest cause, for passes that centre on `time_min`."""
        decay_per_min = np.log(2) / half_life_min
        missed = round(-self.trend_per_min / decay_per_min)
        if abs(missed) == 1 and abs(np.log(self.level) + missed * decay_per_min * time_min) < np.log(self.level_factor):
            cause = (
                "It looks uncorrected for decay: if so, give --blood-decay uncorrected."
                if missed == 1
                else "It looks decay-corrected twice, or the images not at all: correct each once, to injection, and "
                "check --blood-decay."
            )
        elif not 1 / 5 < self.level < 5:
            cause = "Check the unit of activity, in the blood and in the images."
        else:
            cause = (
                "Check that it is this study's, the counter's calibration, the decay correction (--blood-decay), "
                "that times count from injection (--blood-delay-s), and the images' time of it (--injection-time)."
            )
        return Refusal(
            f"The blood contradicts {place} in the images: it is {self.level:.3g} times as high (allowed: "
            f"{1 / self.level_factor:.2f} to {self.level_factor:.2f}), and that ratio changes by "
            f"{self.trend_per_min:+.2%} a minute (allowed: {self.trend_limit_per_min:.2%}). {cause} {_OVERRIDE}"
        )


def check_magnitude(curve: Completed, study: Study) -> None:
    """Stop at blood that the dose and weight, or else the body's own activity, rule out. A wrong unit shows so."""
    if (tissue_bq_ml := body_bq_ml(study)) is None:
        return
    plasma_bq_ml, suv_per_bq_ml = float(curve.function.at(study.middle_min).mean()), trusted_suv_per_bq_ml(study)
    if study.is_fdg:
        level_bq_ml = after_an_hour(plasma_bq_ml, study.middle_min)
        suv_range, body_range = FDG_PLASMA_SUV, _FDG_OVER_BODY
    else:
        level_bq_ml = float(curve.function.frame_means(np.zeros(1), np.array([_FIRST_MIN]))[1][0])
        suv_range, body_range = _EARLY_PLASMA_SUV, _EARLY_OVER_BODY
    when = "after an hour" if study.is_fdg else f"over the first {_FIRST_MIN:g} min"
    remedy = (
        "Check the unit of the blood's activity, and of the images'. If the blood is right, use --skip-blood-check."
    )
    if suv_per_bq_ml and not suv_range[0] < level_bq_ml * suv_per_bq_ml < suv_range[1]:
        raise Refusal(
            f"The dose and the weight rule this blood out: its SUV {when} would be {level_bq_ml * suv_per_bq_ml:.2g}, "
            f"and {suv_range[0]:g} to {suv_range[1]:g} is possible. {remedy}"
        )
    if not body_range[0] < level_bq_ml / tissue_bq_ml < body_range[1]:
        raise Refusal(
            f"The images rule this blood out: {when} it would hold {level_bq_ml / tissue_bq_ml:.2g} times the body's "
            f"mean activity, and {body_range[0]:g} to {body_range[1]:g} is possible. {remedy}"
        )
