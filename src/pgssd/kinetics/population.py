"""The population curve, fitted to the blood in a patient's images.

The patient's curve is the population's times exp(a sum of smooth terms). The first term is the scale, which is free.
The others have the spread that patients have, so the passes move them as far as their noise allows, and what the
passes cannot tell remains as the curve's error. This is a linear Gaussian model in the logarithm.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import RegionCurve, on_line
from pgssd.kinetics.blood.completion import LATEST_ARRIVAL_MIN
from pgssd.kinetics.input_function import InputFunction, Times
from pgssd.kinetics.template import SCALE_WINDOW_MIN
from pgssd.study.frames import Mask

Values = NDArray[np.float64]

_PIVOT_MIN = 45.0
_TILT_SD_PER_MIN = 0.002
_EXPONENTIALS = {1.0: 0.3, 10.0: 0.12, 25.0: 0.08}
"""The time constants (min) of the bolus and of the exchange with tissue, and the SD of each one's relative size."""

_FREE_SD = 30.0
_USUAL_NOISE = 0.02
_FITTED_TOLERANCE, _UNFITTED_TOLERANCE = 0.15, 0.05
_MIXED_MIN = 3.0
_BOLUS_AREA_SD = 0.03
_EARLY_SPAN_MIN = 10.0
_WINDOW_SLACK_MIN = 6.0
_EARLY_FACTOR = 1.6
_EDGE_MIN = 1e-4


def shape_terms(time_min: Times) -> Values:
    """One SD of each way in which patients' curves differ in shape, with axes (term, time)."""
    exponentials = [sd * np.exp(-time_min / constant_min) for constant_min, sd in _EXPONENTIALS.items()]
    return np.array([_TILT_SD_PER_MIN * (time_min - _PIVOT_MIN), *exponentials])


@dataclass(frozen=True, eq=False)
class PopulationFit:
    """The patient's curve, the same without a measured bolus, and the latter's independent errors of one SD.

    `misfit` is the chi-square of the passes about the scaled population curve, given their noise and patients' spread.
    """

    function: InputFunction
    smooth: InputFunction
    deviations: Values
    scale: float
    noise: float
    misfit: float


@dataclass(frozen=True)
class PopulationModel:
    """`spread` widens patients' differences in shape. `systematic_sd` is the images' error of level and of trend."""

    curve: InputFunction
    spread: float
    systematic_sd: tuple[float, float]

    def fit(
        self, blood: RegionCurve, *, bolus: RegionCurve | None = None, rigid: bool = False, noise: float | None = None
    ) -> PopulationFit:
        """With `rigid` the curve keeps the population's shape and gets the passes' area, as the papers do."""
        time_min, expected = blood.time_min, blood.expected(self.curve)
        logs, terms, lengths_min = blood.log_ratio(expected), self._terms(time_min).T, blood.duration_min @ blood.shares
        relative_sd = np.sqrt(lengths_min.mean() / lengths_min)
        noise = noise or _noise(logs / relative_sd, terms[:, [0, 1, 3]] / relative_sd[:, None])
        variances = (noise * relative_sd) ** 2
        if bolus and not rigid:
            time_min, logs, terms, variances = (
                np.concatenate(parts)
                for parts in zip((time_min, logs, terms, variances), self._bolus_areas(bolus), strict=True)
            )
        level_sd, trend_sd = self.systematic_sd
        drift = trend_sd * np.maximum(time_min - time_min.mean(), blood.time_min[0] - time_min.mean())
        covariance = np.diag(variances) + level_sd**2 + np.outer(drift, drift)
        total = terms @ terms.T + covariance
        gain = np.linalg.solve(total, terms).T
        if rigid:
            areas = expected * np.gradient(blood.time_min)
            gain = np.outer(np.arange(len(gain)) == 0, areas / areas.sum() / _FREE_SD)
        level = float(np.median(logs))
        sizes, unknown = gain @ (logs - level), np.eye(len(gain)) - gain @ terms
        variances, directions = np.linalg.eigh(unknown @ unknown.T + gain @ covariance @ gain.T)
        grid_terms = self._terms(self.curve.time_min)
        function = InputFunction(self.curve.time_min, self.curve.plasma_bq_ml * np.exp(level + sizes @ grid_terms))
        return PopulationFit(
            with_bolus(function, bolus) if bolus else function,
            function,
            (directions * np.sqrt(variances.clip(0))).T @ grid_terms,
            float(np.exp(level + sizes @ self._terms(np.array([_PIVOT_MIN]))[:, 0])),
            noise,
            float((logs - level) @ np.linalg.solve(total, logs - level)),
        )

    def _terms(self, time_min: Times) -> Values:
        return np.vstack([np.full_like(time_min, _FREE_SD), self.spread * shape_terms(time_min)])

    def _bolus_areas(self, bolus: RegionCurve) -> tuple[Times, Values, Values, Values]:
        """The bolus and the frames after it as two more observations: their time, log ratio, terms and variance."""
        edges_min, areas, expected = _areas(self.curve, bolus)
        is_last = edges_min[1:] > 0.6 * edges_min[-1]
        parts = np.array([~is_last, is_last], float)
        weights, middles_min = parts * expected / (parts @ expected)[:, None], (edges_min[1:] + edges_min[:-1]) / 2
        logs = np.log(parts @ areas / (parts @ expected))
        return weights @ middles_min, logs, weights @ self._terms(middles_min).T, np.full(2, _BOLUS_AREA_SD**2)


def _noise(logs: Values, terms: Values) -> float:
    """The scatter about a smooth curve. It counts with two degrees of freedom at the usual noise, as passes are few."""
    terms = terms[:, : 3 if len(logs) > 8 else 2]
    residuals = logs - terms @ np.linalg.lstsq(terms, logs)[0]
    return float(np.sqrt((residuals @ residuals + 2 * _USUAL_NOISE**2) / (max(len(logs) - terms.shape[1], 0) + 2)))


def usable_passes(
    population: InputFunction, blood: RegionCurve, fitted: Collection[int], after_min: float
) -> tuple[RegionCurve, tuple[int, ...]]:
    """The passes after the bolus that lie on one smooth curve, and the numbers of the fitted ones that do not.

    A pass that is not fitted may have been left out for a fault, so it must lie closer, and near their level.
    """
    is_fitted = np.isin(blood.pass_numbers, list(fitted))
    mixed = (blood.time_min > max(after_min, _MIXED_MIN)) & (blood.end_min <= population.time_min[-1] + 1e-6)
    blood, is_fitted = blood.select(mixed | is_fitted), is_fitted[mixed | is_fitted]
    logs = blood.log_ratio(blood.expected(population))
    is_near = np.abs(logs - np.median(logs[is_fitted])) < 0.3
    usable = on_line(blood.time_min, logs, np.where(is_fitted, _FITTED_TOLERANCE, _UNFITTED_TOLERANCE)) & (
        is_fitted | is_near
    )
    return blood.select(usable), tuple(blood.pass_numbers[is_fitted & ~usable].tolist())


def in_window(blood: RegionCurve) -> Mask | None:
    """The passes within 30-60 min, if they cover it."""
    times, (start_min, end_min) = blood.time_min, SCALE_WINDOW_MIN
    inside = (times >= start_min) & (times <= end_min)
    reaches = times[0] <= start_min + _WINDOW_SLACK_MIN and times[-1] >= end_min - _WINDOW_SLACK_MIN
    return inside if reaches and inside.sum() >= 2 else None


def bolus_frames(blood: RegionCurve) -> RegionCurve | None:
    """The frames of a curve that follow the bolus without a break, if it has any."""
    starts, durations = blood.start_min @ blood.shares, blood.duration_min @ blood.shares
    unbroken = np.r_[0, np.cumsum(np.abs(starts[1:] - (starts + durations)[:-1]) > 0.1)] == 0
    early = unbroken & (blood.end_min > 0.01) & (starts < max(starts[0], 0) + _EARLY_SPAN_MIN)
    activity = blood.activity_bq_ml[early]
    if len(activity) < 3 or activity.max() < 2 * np.median(activity[-3:]):
        return None
    first = int(np.argmax(activity > 0.1 * activity.max()))
    arrival_min = starts[early][first]
    if arrival_min > LATEST_ARRIVAL_MIN:
        raise Refusal(
            f"The bolus reaches the aorta {arrival_min:.3g} min after the time of injection in the headers, which may "
            "be the time of the dose's assay. Give the true time with --injection-time."
        )
    return blood.select(early) if first or arrival_min <= 0.25 else None


def _areas(curve: InputFunction, bolus: RegionCurve) -> tuple[Times, Values, Values]:
    """The frames' edges, and each frame's area as measured and under a curve."""
    starts = bolus.start_min @ bolus.shares
    end_min = float((starts + bolus.duration_min @ bolus.shares)[-1])
    edges = np.r_[np.maximum(starts, 0), end_min]
    expected = curve.frame_means(edges[:-1], np.diff(edges))[1] * np.diff(edges)
    return edges, bolus.activity_bq_ml * np.diff(np.r_[starts, end_min]), expected


def belong_together(curve: InputFunction, bolus: RegionCurve) -> bool:
    """Whether the measured bolus can be the start of a curve that was fitted to the later passes."""
    edges, areas, expected = _areas(curve, bolus)
    last = edges[1:] > 0.6 * edges[-1]
    if last.all() or not expected[~last].sum() > 0 or not areas[~last].sum() > 0:
        return False
    ratios = areas[last].sum() / expected[last].sum(), areas.sum() / expected.sum()
    return all(1 / _EARLY_FACTOR < ratio < _EARLY_FACTOR for ratio in ratios)


def with_bolus(curve: InputFunction, bolus: RegionCurve) -> InputFunction:
    """The curve with the measured bolus as its start. Each frame keeps its area."""
    edges, areas, _ = _areas(curve, bolus)
    steps_min = np.column_stack([edges[:-1] + _EDGE_MIN, edges[1:] - _EDGE_MIN]).ravel()
    silent_min, later_min = np.unique([0, edges[0]]), np.r_[edges[-1], curve.time_min[curve.time_min > edges[-1]]]
    return InputFunction(
        np.r_[silent_min, steps_min, later_min],
        np.r_[0 * silent_min, np.repeat(areas / np.diff(edges), 2), curve.at(later_min)],
    )
