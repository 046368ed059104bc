"""Blood samples against the images, which exposes a wrong unit, decay state or clock."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import AortaCurve
from pgssd.kinetics.input_function import InputFunction
from pgssd.study import Study

LEVEL_FACTOR = 1.25
TREND_PER_MIN = 0.003
"""Spill-over from tissue may tilt an aorta's curve by this much. A missed decay correction tilts F-18 by 0.0063."""

_FALSE_ALARMS = 0.01
_BODY_FACTOR = 100.0
_OVERRIDE = "If the blood is right, give a mask with --aorta, or use --skip-blood-check."


@dataclass(frozen=True)
class BloodCheck:
    """The blood's ratio to the aorta (both as plasma): its level, and its relative change per minute."""

    level: float
    trend_per_min: float
    trend_error_per_min: float
    trend_limit_per_min: float

    @classmethod
    def of(cls, function: InputFunction, aorta: AortaCurve, plasma_to_blood: float) -> "BloodCheck":
        expected = np.maximum(aorta.expected(function), 1e-9)
        trend, error = aorta.trend_per_min(expected)
        noise = error * float(special.stdtrit(max(len(expected) - 2, 1), 1 - _FALSE_ALARMS / 2))
        level = float(np.median(expected / (aorta.blood_bq_ml * plasma_to_blood)))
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


def check_magnitude(function: InputFunction, study: Study) -> None:
    """Stop at a unit that is wrong by a factor of 1000, which shows against any tissue."""
    survey = study.survey
    if not survey.body.any():
        return
    tissue_bq_ml = survey.mean_bq_ml.mean() * survey.body.size / np.count_nonzero(survey.body)
    plasma_bq_ml = function.at(study.middle_min).mean()
    if not tissue_bq_ml / _BODY_FACTOR < plasma_bq_ml < tissue_bq_ml * _BODY_FACTOR:
        raise Refusal(
            f"During the fitted passes the blood holds {plasma_bq_ml / 1000:.3g} kBq/ml and the body "
            f"{tissue_bq_ml / 1000:.3g} kBq/ml, which cannot both be true. Check the unit of activity in the blood "
            "file's header. If the blood is right, use --skip-blood-check."
        )
