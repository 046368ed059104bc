"""Blood samples against the images, which exposes a wrong unit, decay state or clock."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import AortaCurve
from pgssd.kinetics.blood.completion import Completed
from pgssd.kinetics.dose import FDG_PLASMA_SUV, after_an_hour, body_bq_ml, trusted_suv_per_bq_ml
from pgssd.kinetics.input_function import InputFunction
from pgssd.study import Study

LEVEL_FACTOR = 1.25
TREND_PER_MIN = 0.003
"""Spill-over from tissue may tilt an aorta's curve by this much. A missed decay correction tilts F-18 by 0.0063."""

_FALSE_ALARMS = 0.01
_FDG_OVER_BODY = (0.12, 25.0)
_FIRST_MIN = 10.0
_EARLY_PLASMA_SUV = (0.5, 40.0)
"""Any tracer's first pass has the area of dose over cardiac output, and it then fills at least the plasma's volume."""

_EARLY_OVER_BODY = (0.1, 500.0)
_OVERRIDE = "If the blood is right, give a mask with --aorta, or use --skip-blood-check."


@dataclass(frozen=True)
class BloodCheck:
    """The blood's ratio to the aorta (both as plasma): its level, and its relative change per minute."""

    level: float
    trend_per_min: float
    trend_error_per_min: float
    trend_limit_per_min: float

    @classmethod
    def of(cls, function: InputFunction, aorta: AortaCurve) -> "BloodCheck":
        expected = np.maximum(aorta.expected(function), 1e-9)
        trend, error = aorta.trend_per_min(expected)
        noise = error * float(special.stdtrit(max(len(expected) - 2, 1), 1 - _FALSE_ALARMS / 2))
        level = float(np.median(expected / aorta.blood_bq_ml))
        return cls(level, -trend, error, TREND_PER_MIN + noise)

    @property
    def agrees(self) -> bool:
        return 1 / LEVEL_FACTOR <= self.level <= LEVEL_FACTOR and abs(self.trend_per_min) <= self.trend_limit_per_min

    def refusal(self, time_min: float, half_life_min: float) -> Refusal:
        """Name the likeliest cause, for passes that centre on `time_min`."""
        decay_per_min = np.log(2) / half_life_min
        missed = round(-self.trend_per_min / decay_per_min)
        if abs(missed) == 1 and abs(np.log(self.level) + missed * decay_per_min * time_min) < np.log(LEVEL_FACTOR):
            cause = (
                "It looks uncorrected for decay: if so, give --blood-decay uncorrected."
                if missed == 1
                else "It looks decay-corrected twice: correct it once, to injection, and check --blood-decay."
            )
        elif not 1 / 5 < self.level < 5:
            cause = "Check the unit of activity in the file's header."
        else:
            cause = (
                "Check that it is this study's, the counter's calibration, the decay correction (--blood-decay) and "
                "that times count from injection (--blood-delay-s)."
            )
        return Refusal(
            f"The blood contradicts the aorta in the images: it is {self.level:.3g} times as high (allowed: "
            f"{1 / LEVEL_FACTOR:g} to {LEVEL_FACTOR:g}), and that ratio changes by {self.trend_per_min:+.2%} a minute "
            f"(allowed: {self.trend_limit_per_min:.2%}). {cause} {_OVERRIDE}"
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
    remedy = "Check the unit of the blood's activity. If the blood is right, use --skip-blood-check."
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
