"""What an uncertain input function does to Ki."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgssd.kinetics.blood.completion import Completed
from pgssd.kinetics.input_function import InputFunction
from pgssd.kinetics.population import shape_terms
from pgssd.study import Study

Z_95 = 1.96
LESION, LIVER = (0.03, 0.4), (0.003, 0.8)
"""The Ki (1/min) and intercept of the tissues for which the record and the report state the error."""

_CALIBRATION_SD = 0.02
_USUAL_SCATTER = 0.02
_TAIL_MIN = 10.0


@dataclass(frozen=True, eq=False)
class InputError:
    """Each row of `sensitivities` is an independent error of one SD, and turns (Ki, intercept) into a change of Ki."""

    sensitivities: NDArray[np.float64]

    @classmethod
    def of(cls, function: InputFunction, deviations: Iterable[NDArray[np.float64]], fitted: Study) -> "InputError":
        """`deviations` are independent relative errors of one SD, at the function's own times."""
        start_min, duration_min = fitted.start_min.mean(axis=1), fitted.duration_min.mean(axis=1)
        solver = np.linalg.pinv(np.column_stack(function.frame_means(start_min, duration_min)))[0]
        changes = (InputFunction(function.time_min, function.plasma_bq_ml * each) for each in deviations)
        return cls(np.array([solver @ np.column_stack(each.frame_means(start_min, duration_min)) for each in changes]))

    def ki_per_min(self, ki_per_min: float, intercept: float) -> float:
        """Half the width of the 95% interval that the input function alone leaves around a region's Ki."""
        return Z_95 * float(np.linalg.norm(self.sensitivities @ (ki_per_min, intercept)))

    def relative(self, tissue: tuple[float, float]) -> float:
        return self.ki_per_min(*tissue) / tissue[0]

    @property
    def record(self) -> dict[str, float]:
        return {"lesion": round(100 * self.relative(LESION), 1), "liver": round(100 * self.relative(LIVER), 1)}


def sampling_deviations(curve: Completed, spread: float, discrepancy: float) -> NDArray[np.float64]:
    """The independent relative errors of a curve from blood samples, each of one SD.

    They are the counter's calibration, or a greater `discrepancy` with the images; the scatter of the late samples,
    as an error of their level and of their trend; and patients' differences in shape wherever no sample was taken.
    """
    time_min, samples = curve.function.time_min, curve.samples
    sampled_min = samples.time_min[samples.time_min >= curve.sampled_from_min]
    known = np.array([np.interp(time_min, sampled_min, term) for term in shape_terms(sampled_min)])
    is_late = (samples.time_min >= min(_TAIL_MIN, samples.time_min[-2])) & (samples.plasma_bq_ml > 0)
    late_min, scatter = samples.time_min[is_late], _USUAL_SCATTER
    if len(late_min) > 5:
        terms = np.polynomial.polynomial.polyvander(np.log(late_min / late_min[-1]), 3)
        logs = np.log(samples.plasma_bq_ml[is_late])
        scatter = float(np.linalg.norm(logs - terms @ np.linalg.lstsq(terms, logs)[0]) / np.sqrt(len(logs) - 4))
    noise = scatter / np.sqrt(max(len(late_min), 1))
    level = np.hypot(max(_CALIBRATION_SD, discrepancy / Z_95), noise)
    trend = noise * (np.maximum(time_min, _TAIL_MIN) - late_min.mean()) / max(late_min.std(), _TAIL_MIN)
    return np.vstack([np.full_like(time_min, level), trend, spread * (shape_terms(time_min) - known)])
