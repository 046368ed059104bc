"""Tissues, and their activity over time."""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid
from scipy.signal import fftconvolve

from pgssd.kinetics.input_function import FENG_AMPLITUDES, FENG_RATES_PER_MIN, InputFunction, feng
from pgssd.study import TYPICAL_SUV_PER_BQ_ML

PLASMA_TO_BLOOD = 1.1
FIRST_LESION = 32
"""Labels from here on are lesions."""

STEP_MIN = 0.02
UPTAKE_MIN = 60.0
Curve = NDArray[np.float64]


class Tissue(IntEnum):
    AIR = 0
    FAT = auto()
    MUSCLE = auto()
    LUNG = auto()
    BONE = auto()
    MARROW = auto()
    LIVER = auto()
    SPLEEN = auto()
    KIDNEY = auto()
    RENAL_PELVIS = auto()
    URETER = auto()
    BLADDER = auto()
    BOWEL = auto()
    GLAND = auto()
    MYOCARDIUM = auto()
    BLOOD = auto()
    AORTA = auto()
    GREY_MATTER = auto()
    WHITE_MATTER = auto()
    FLUID = auto()


@dataclass(frozen=True)
class TwoTissue:
    """The two-tissue model: rates per minute, and the blood volume as a fraction."""

    k1: float
    k2: float
    k3: float
    blood: float
    k4: float = 0.0

    def curves(self, time_min: Curve, blood_bq_ml: Curve) -> Curve:
        """The free activity with the blood's, and the phosphorylated activity, on an even time grid."""
        total = self.k2 + self.k3 + self.k4
        gap = np.sqrt(total**2 - 4 * self.k2 * self.k4)
        slow_rate, fast_rate = (total - gap) / 2, (total + gap) / 2
        slow, fast = (
            (fftconvolve(blood_bq_ml, np.exp(-rate * time_min))[: len(time_min)] - blood_bq_ml / 2) * STEP_MIN
            for rate in (slow_rate, fast_rate)
        )
        free = self.k1 / gap * ((self.k4 - slow_rate) * slow + (fast_rate - self.k4) * fast)
        trapped = self.k1 * self.k3 / gap * (slow - fast)
        return np.stack([(1 - self.blood) * free + self.blood * blood_bq_ml, (1 - self.blood) * trapped])

    def varied(self, rng: Generator, k3_spread: float) -> "TwoTissue":
        k1, k2, k3 = np.exp(rng.normal(0, (0.1, 0.1, k3_spread))) * (self.k1, self.k2, self.k3)
        return TwoTissue(k1, k2, k3, self.blood, self.k4 * rng.uniform(0, 2))


# Typical rates, and the log-normal spread of k3 between patients. Brain, liver, spleen, lung, kidney, muscle and
# marrow are median fits to healthy adults (Hinge and colleagues, Rigshospitalet), with k4 added; the rest is assumed.
_KINETICS = {
    Tissue.FAT: (TwoTissue(0.015, 0.2, 0.01, 0.01), 0.3),
    Tissue.MUSCLE: (TwoTissue(0.036, 0.24, 0.014, 0.01), 0.3),
    Tissue.LUNG: (TwoTissue(0.038, 0.43, 0.015, 0.17), 0.3),
    Tissue.BONE: (TwoTissue(0.05, 0.4, 0.018, 0.01), 0.3),
    Tissue.MARROW: (TwoTissue(0.12, 0.49, 0.022, 0.0), 0.35),
    Tissue.LIVER: (TwoTissue(0.57, 0.67, 0.0045, 0.0, 0.004), 0.2),
    Tissue.SPLEEN: (TwoTissue(1.13, 2.1, 0.007, 0.04, 0.002), 0.2),
    Tissue.KIDNEY: (TwoTissue(0.61, 0.63, 0.007, 0.18, 0.005), 0.3),
    Tissue.BOWEL: (TwoTissue(0.15, 0.5, 0.02, 0.03, 0.002), 0.4),
    Tissue.GLAND: (TwoTissue(0.25, 0.6, 0.014, 0.05), 0.4),
    Tissue.MYOCARDIUM: (TwoTissue(0.5, 1.2, 0.025, 0.15), 0.9),
    Tissue.BLOOD: (TwoTissue(0.0, 1.0, 0.0, 1.0), 0.0),
    Tissue.AORTA: (TwoTissue(0.0, 1.0, 0.0, 1.0), 0.0),
    Tissue.GREY_MATTER: (TwoTissue(0.096, 0.054, 0.032, 0.04, 0.002), 0.2),
    Tissue.WHITE_MATTER: (TwoTissue(0.045, 0.08, 0.03, 0.02, 0.002), 0.25),
    Tissue.FLUID: (TwoTissue(0.004, 0.05, 0.002, 0.0), 0.3),
}


def random_input(rng: Generator) -> InputFunction:
    """A Feng curve with its own shape and delay, at an SUV near 1.9 after an hour."""
    curve = feng(
        amplitudes=tuple(FENG_AMPLITUDES * np.exp(rng.normal(0, (0.2, 0.15, 0.05)))),
        rates_per_min=tuple(FENG_RATES_PER_MIN * np.exp(rng.normal(0, (0.15, 0.15, 0.12)))),
        delay_min=rng.uniform(0.1, 0.5),
    )
    return curve.scaled(rng.uniform(1.5, 2.3) / TYPICAL_SUV_PER_BQ_ML / float(curve.at(UPTAKE_MIN)))


def tissue_curves(rng: Generator, time_min: Curve, plasma: InputFunction, lesions: int) -> Curve:
    """Activity with axes (label, free or trapped, time)."""
    blood = plasma.at(time_min) / PLASMA_TO_BLOOD
    curves = np.zeros((FIRST_LESION + lesions, 2, len(time_min)))
    for tissue, (model, spread) in _KINETICS.items():
        curves[tissue] = model.varied(rng, spread).curves(time_min, blood)
    urine = TwoTissue(0.2, 0.2, 0.0, 0.0).curves(time_min, blood)[0]
    curves[Tissue.RENAL_PELVIS, 0] = urine * (rng.uniform(1.5, 3) + _surges(rng, time_min, (4, 12), (4, 12)))
    curves[Tissue.URETER, 0] = urine * (0.5 + _surges(rng, time_min, (2, 5), (4, 12)))
    filling = cumulative_trapezoid(urine, time_min, initial=0) / (1 + time_min / rng.uniform(60, 400))
    curves[Tissue.BLADDER, 1] = filling * rng.uniform(0.03, 0.15)
    hour = round(UPTAKE_MIN / STEP_MIN)
    for index in range(lesions):
        label = FIRST_LESION + index
        if index % 6 == 5:  # as bright as the lesion before it after an hour, from free tracer instead
            curves[label] = TwoTissue(0.5, 0.4, rng.uniform(0.004, 0.012), 0.05).curves(time_min, blood)
            curves[label] *= curves[label - 1, :, hour].sum() / curves[label, :, hour].sum()
        else:
            faint = index % 6 == 4
            curves[label] = _lesion(rng, (0.005, 0.015) if faint else (0.01, 0.06)).curves(time_min, blood)
    return curves.clip(0)


def _lesion(rng: Generator, ki_range: tuple[float, float]) -> TwoTissue:
    ki, k1, k2 = np.exp(rng.uniform(*np.log([ki_range, (0.1, 0.35), (0.25, 0.8)]).T))
    return TwoTissue(k1, k2, ki * k2 / (k1 - ki), rng.uniform(0.02, 0.1), rng.choice([0, 0, 0.003]))


def _surges(rng: Generator, time_min: Curve, sigma_min: tuple[float, float], height: tuple[float, float]) -> Curve:
    """Urine that collects and drains: a peak every half hour or so."""
    peaks = np.cumsum(rng.uniform(20, 45, 12))[:, None]
    widths, heights = rng.uniform(*sigma_min, peaks.shape), rng.uniform(*height, peaks.shape)
    return (heights * np.exp(-0.5 * ((time_min - peaks) / widths) ** 2)).sum(axis=0)
