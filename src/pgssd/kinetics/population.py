"""The population curve, scaled to a patient's aorta."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import AortaCurve
from pgssd.kinetics.blood.completion import LATEST_ARRIVAL_MIN
from pgssd.kinetics.input_function import FENG_RATES_PER_MIN, InputFunction
from pgssd.kinetics.template import SCALE_WINDOW_MIN
from pgssd.study.frames import Mask

_EARLY_SPAN_MIN = 10.0
_WINDOW_SLACK_MIN = 6.0
_PASS_TOLERANCE = 0.05
_EARLY_FACTOR = 1.6
_EDGE_MIN = 1e-4


@dataclass(frozen=True, eq=False)
class Scaling:
    """The factor from the population curve to the aorta, the passes that gave it, and those that were distrusted."""

    factor: float
    aorta: AortaCurve
    in_window: bool
    distrusted: tuple[int, ...]


def scale_to_aorta(population: InputFunction, aorta: AortaCurve, fitted: Collection[int], *, window: bool) -> Scaling:
    """Match areas over 30-60 min if `window` is set and the scan covers it, and otherwise over the fitted passes.

    A pass that is not fitted may have been left out for a fault. It counts only where the fitted passes do not cover
    the window, and only if it lies on the curve of the others.
    """
    aorta = aorta.select(aorta.end_min <= population.time_min[-1] + 1e-6)
    is_fitted = np.isin(aorta.pass_numbers, list(fitted))
    inside = (aorta.time_min >= SCALE_WINDOW_MIN[0]) & (aorta.time_min <= SCALE_WINDOW_MIN[1])
    usable, distrusted = is_fitted, np.zeros_like(inside)
    if window and not _covers_window(aorta, usable, inside):
        usable = is_fitted | _on_curve(population, aorta, is_fitted | inside, is_fitted)
        distrusted = inside & ~usable
    in_window = window and _covers_window(aorta, usable, inside)
    chosen = aorta.select(usable & inside if in_window else is_fitted)
    spans_min = np.gradient(chosen.time_min)
    factor = (chosen.blood_bq_ml @ spans_min) / (chosen.expected(population) @ spans_min)
    return Scaling(float(factor), chosen, in_window, tuple(aorta.pass_numbers[distrusted].tolist()))


def _covers_window(aorta: AortaCurve, usable: Mask, inside: Mask) -> bool:
    times = aorta.time_min[usable]
    start_min, end_min = SCALE_WINDOW_MIN
    reaches = times[0] <= start_min + _WINDOW_SLACK_MIN and times[-1] >= end_min - _WINDOW_SLACK_MIN
    return bool(reaches and (usable & inside).sum() >= 2)


def _on_curve(population: InputFunction, aorta: AortaCurve, considered: Mask, is_fitted: Mask) -> Mask:
    """The considered passes whose ratio to the population curve follows a robust line, near the fitted passes'."""
    from scipy.stats import siegelslopes  # slow to import, and studies with blood do without it

    ratio = np.log(np.maximum(aorta.blood_bq_ml, 1e-9) / np.maximum(aorta.expected(population), 1e-9))
    slope, intercept = siegelslopes(ratio[considered], aorta.time_min[considered])
    residuals = np.abs(ratio - slope * aorta.time_min - intercept)
    tolerance = max(_PASS_TOLERANCE, 4.5 * float(np.median(residuals[is_fitted])))
    return considered & (residuals < tolerance) & (np.abs(ratio - np.median(ratio[is_fitted])) < 0.3)


def bolus_frames(aorta: AortaCurve) -> AortaCurve | None:
    """The frames of a curve that follow the bolus without a break, if it has any."""
    starts, durations = aorta.start_min @ aorta.shares, aorta.duration_min @ aorta.shares
    unbroken = np.r_[0, np.cumsum(np.abs(starts[1:] - (starts + durations)[:-1]) > 0.1)] == 0
    early = unbroken & (aorta.end_min > 0.01) & (starts < max(starts[0], 0) + _EARLY_SPAN_MIN)
    blood = aorta.blood_bq_ml[early]
    if len(blood) < 3 or blood.max() < 2 * np.median(blood[-3:]):
        return None
    first = int(np.argmax(blood > 0.1 * blood.max()))
    arrival_min = starts[early][first]
    if arrival_min > LATEST_ARRIVAL_MIN:
        raise Refusal(
            f"The bolus reaches the aorta {arrival_min:.3g} min after the time of injection in the headers, which may "
            "be the time of the dose's assay. Give the true time with --injection-time."
        )
    return aorta.select(early) if first or arrival_min <= 0.25 else None


def with_bolus(scaled: InputFunction, bolus: AortaCurve) -> InputFunction | None:
    """The scaled population curve with the measured bolus as its start, or nothing if the two cannot belong together.

    Each frame keeps its area. What the last frames differ by fades at the rate at which FDG leaves the blood for
    tissue (Feng's second exponential).
    """
    starts = bolus.start_min @ bolus.shares
    end_min = float((starts + bolus.duration_min @ bolus.shares)[-1])
    edges = np.r_[np.maximum(starts, 0), end_min]
    areas = bolus.blood_bq_ml * np.diff(np.r_[starts, end_min])
    expected = scaled.frame_means(edges[:-1], np.diff(edges))[1] * np.diff(edges)
    last = edges[1:] > 0.6 * end_min
    excess = areas[last].sum() / expected[last].sum()
    if not all(1 / _EARLY_FACTOR < ratio < _EARLY_FACTOR for ratio in (excess, areas.sum() / expected.sum())):
        return None
    steps_min = np.column_stack([edges[:-1] + _EDGE_MIN, edges[1:] - _EDGE_MIN]).ravel()
    silent_min = np.unique([0, edges[0]])
    later = scaled.time_min >= end_min
    fade = np.exp(-FENG_RATES_PER_MIN[1] * (scaled.time_min[later] - 0.8 * end_min))
    tail = scaled.plasma_bq_ml[later] * (1 + (excess - 1) * fade)
    return InputFunction(
        np.r_[silent_min, steps_min, scaled.time_min[later]],
        np.r_[0 * silent_min, np.repeat(areas / np.diff(edges), 2), tail],
    )
