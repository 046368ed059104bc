"""The plasma curve that drives the kinetics."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Times = NDArray[np.float64]

FENG_AMPLITUDES = (851.1225, 21.8798, 20.8113)
FENG_RATES_PER_MIN = (4.1339, 0.1191, 0.0104)
_STEP_MIN = 0.01


@dataclass(frozen=True, eq=False)
class InputFunction:
    """Plasma activity, decay-corrected to injection and linear between its samples. It starts at injection."""

    time_min: Times
    plasma_bq_ml: NDArray[np.float64]

    def __post_init__(self) -> None:
        if self.time_min[0] != 0 or (np.diff(self.time_min) <= 0).any():
            raise ValueError("An input function's times must start at 0 and increase.")

    def at(self, time_min: ArrayLike) -> NDArray[np.float64]:
        times = np.asarray(time_min, float)
        if times.max() > self.time_min[-1] + 1e-6:
            raise ValueError(f"The input function ends at {self.time_min[-1]:g} min, before {times.max():g} min.")
        return np.interp(times, self.time_min, self.plasma_bq_ml)

    def scaled(self, factor: float) -> "InputFunction":
        return InputFunction(self.time_min, self.plasma_bq_ml * factor)

    def frame_means(self, start_min: Times, duration_min: Times) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The means over each frame of the integral from injection (Bq min/ml) and of the curve (Bq/ml)."""
        end_min = float((start_min + duration_min).max())
        times = np.union1d(np.arange(0, end_min, _STEP_MIN), [*self.time_min[self.time_min < end_min], end_min])
        plasma = self.at(times)
        integral = _integral(times, plasma)
        return frame_mean(times, integral, start_min, duration_min), frame_mean(times, plasma, start_min, duration_min)


def _integral(time_min: Times, curve: NDArray[np.float64]) -> NDArray[np.float64]:
    """The area up to each time, by trapezoids."""
    return np.r_[0, np.cumsum(np.diff(time_min) * (curve[1:] + curve[:-1]) / 2)]


def frame_mean(time_min: Times, curve: NDArray[np.float64], start_min: Times, duration_min: Times) -> Times:
    """The mean of a finely sampled curve over each frame."""
    area = _integral(time_min, curve)
    return (np.interp(start_min + duration_min, time_min, area) - np.interp(start_min, time_min, area)) / duration_min


def feng(
    *,
    amplitudes: tuple[float, ...] = FENG_AMPLITUDES,
    rates_per_min: tuple[float, ...] = FENG_RATES_PER_MIN,
    delay_min: float = 0.0,
    end_min: float = 360.0,
) -> InputFunction:
    """The model of Feng et al. 1993, on an arbitrary scale.

    (A1 t - A2 - A3) exp(-l1 t) + A2 exp(-l2 t) + A3 exp(-l3 t)
    """
    time_min = np.concatenate([np.arange(0, 5, _STEP_MIN), np.linspace(5, end_min, round((end_min - 5) * 10) + 1)])
    elapsed = np.maximum(time_min - delay_min, 0)
    bolus, fast, slow = amplitudes
    decays = np.exp(-np.outer(rates_per_min, elapsed))
    return InputFunction(time_min, (bolus * elapsed - fast - slow) * decays[0] + fast * decays[1] + slow * decays[2])
