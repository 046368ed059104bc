"""From samples to a curve that runs from injection to the end of the scan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from pgssd.errors import Refusal
from pgssd.kinetics.blood.samples import BloodSamples
from pgssd.kinetics.input_function import InputFunction, Times

LATEST_ARRIVAL_MIN = 3.0
MIXING_MIN = 2.0
MAX_EXTRAPOLATION = 1 / 4
"""How far a curve is continued, as a fraction of its last sample's time."""

_BASELINE = 0.05
_BOLUS_GAP_MIN = 0.55
_EARLY_GAP_MIN = 3.0
_SCALING_SPAN_MIN = 20.0
_OUTLIER_FACTOR = 1.6
_SHAPE_FACTOR = 2.0
_STEP_MIN = 0.25


@dataclass(frozen=True, eq=False)
class Completed:
    """A whole curve. The samples give it from `sampled_from_min` to `sampled_until_min`, and a guide the rest."""

    function: InputFunction
    samples: BloodSamples
    arrival_min: float
    sampled_from_min: float
    sampled_until_min: float
    longest_gap_min: float


def complete(samples: BloodSamples, guide: InputFunction | None, end_min: float) -> Completed:
    """Join the samples up, from injection to `end_min`.

    Lines join the samples of the bolus. After it, what is interpolated is the samples' ratio to the population curve
    `guide`, so that sparse samples do not cut the curve's corners. That ratio also scales the guide where the bolus
    was not sampled, and its trend continues the curve past the last sample. Without a population curve, the samples
    must hold the bolus, and a smooth curve through the later ones is the guide.
    """
    time_min, plasma = samples.time_min, samples.plasma_bq_ml
    arrival_min, first = _find_bolus(time_min, plasma)
    last_min = float(time_min[-1])
    if end_min > last_min * (1 + MAX_EXTRAPOLATION) + 1e-6:
        raise Refusal(
            f"The curve{'' if samples.parent_fraction is None else ', as far as its parent fraction is known,'} ends "
            f"at {last_min:.3g} min and can be continued to {last_min * (1 + MAX_EXTRAPOLATION):.3g} min, but the "
            f"fitted passes end at {end_min:.3g} min. Check the unit of time, add later samples, or leave the late "
            "passes out with --passes."
        )
    mixed = time_min >= (arrival_min + MIXING_MIN if first is None else max(time_min[first], MIXING_MIN))
    if mixed.sum() < 2:
        raise Refusal("The curve has fewer than two samples after the bolus. Check the unit of time, or add samples.")
    late_min = time_min[mixed]
    if guide is None and first is not None:
        raise Refusal(
            f"The samples miss the bolus, before {time_min[first]:.3g} min, and only FDG has a built-in curve to "
            "complete them. Add the early samples, or give a template of this tracer with --pbif."
        )
    guide = guide or _smooth_guide(late_min, plasma[mixed], max(end_min, last_min))
    ratio = plasma[mixed] / _continued(guide, late_min)
    _reject_outliers(late_min, ratio)

    times = np.union1d(np.arange(late_min[0], end_min, _STEP_MIN).round(9), [*late_min, max(end_min, last_min)])
    ratios = np.interp(times, late_min, ratio)
    recent = late_min >= min(last_min / 2, late_min[-2])
    trend = np.polyfit(late_min[recent], ratio[recent], 1 if recent.sum() > 2 else 0)
    ratios[times > last_min] = np.maximum(np.polyval(trend, times[times > last_min]), ratio[recent].mean() / 2)

    early = ~mixed & (time_min > 0)
    if first is None:
        at_injection = plasma[time_min == 0] if (time_min == 0).any() else [0.0]
        head_min, head = np.r_[0, time_min[early]], np.r_[at_injection, plasma[early]]
    else:
        early[:first] = False
        guide_min = guide.time_min[guide.time_min < time_min[first] - 1e-6]
        head_min = np.r_[guide_min, time_min[early]]
        head = np.r_[guide.at(guide_min) * _early_scale(late_min, ratio), plasma[early]]
    keep = times >= late_min[0]
    function = InputFunction(np.r_[head_min, times[keep]], np.r_[head, (ratios * _continued(guide, times))[keep]])
    sampled_from_min = 0.0 if first is None else float(time_min[first])
    return Completed(function, samples, arrival_min, sampled_from_min, last_min, float(np.diff(late_min).max()))


def _smooth_guide(time_min: Times, plasma: NDArray[np.float64], end_min: float) -> InputFunction:
    """A power of time, times an exponential if there are samples enough, fitted to the samples after the bolus."""

    def terms(times: Times) -> NDArray[np.float64]:
        times = np.maximum(times, time_min[0])
        return np.column_stack([np.ones_like(times), np.log(times), times][: 3 if len(time_min) > 4 else 2])

    weights = np.sqrt(np.gradient(np.log(time_min))) * (plasma > 0)
    logs = np.log(np.maximum(plasma, 1e-12))
    coefficients = np.linalg.lstsq(terms(time_min) * weights[:, None], logs * weights)[0]
    times = np.linspace(0, end_min, round(20 * end_min))
    return InputFunction(times, np.exp(terms(times) @ coefficients))


def _continued(guide: InputFunction, time_min: Times) -> NDArray[np.float64]:
    """The guide's values, with its last rate of decline going on past its end."""
    end_min = guide.time_min[-1]
    before, last = guide.at([0.75 * end_min, end_min])
    beyond = np.maximum(time_min - end_min, 0) / (0.25 * end_min)
    return guide.at(np.minimum(time_min, end_min)) * (last / before) ** beyond


def _find_bolus(time_min: Times, plasma: NDArray[np.float64]) -> tuple[float, int | None]:
    """When the bolus arrives, and the first sample to use if the samples miss the bolus."""
    peak = int(plasma.argmax())
    if not plasma[peak] > 0:
        raise Refusal("The samples hold no activity. Check that this is the right file.")
    onset = int(np.argmax(plasma > _BASELINE * plasma[peak]))
    if time_min[onset] < -0.25:
        raise Refusal(
            f"The blood holds activity {-time_min[onset]:.3g} min before the injection. Count its times from "
            "injection, or shift them with a negative --blood-delay-s."
        )
    arrival_min = max(float(time_min[onset - 1]), 0.0) if onset else 0.0
    if time_min[onset] - arrival_min > _BOLUS_GAP_MIN and plasma[onset] > plasma[peak] / _OUTLIER_FACTOR:
        first: int | None = onset
    else:
        first = None
        arrival_min = max(arrival_min, float(time_min[onset]) - MIXING_MIN)
    if arrival_min > LATEST_ARRIVAL_MIN:
        raise Refusal(
            f"The blood rises to its peak at {time_min[peak]:.3g} min, and a bolus arrives within "
            f"{LATEST_ARRIVAL_MIN:g} min. Check that sample and the unit of time, count times from injection, or "
            "shift them with --blood-delay-s."
        )
    unsampled = (np.diff(time_min) > _EARLY_GAP_MIN + 1e-6) & (time_min[:-1] < arrival_min + MIXING_MIN - 1e-6)
    unsampled[:onset] = False
    return arrival_min, int(unsampled.argmax()) + 1 if unsampled.any() else first


def _reject_outliers(time_min: Times, ratio: NDArray[np.float64]) -> None:
    """Stop at a sample far from its neighbours, unless samples are so dense that one cannot matter."""
    usual = np.maximum(median_filter(ratio, 3, mode="mirror"), 1e-12)
    if len(ratio) > 3:  # An end is judged by the three samples beside it, not by one that may be the outlier.
        usual[[0, -1]] = usual[[1, -2]]
    factor = np.where(time_min < 5, 2, 1) * _OUTLIER_FACTOR
    matters = np.abs(ratio / usual - 1) * np.gradient(time_min) > 0.3
    if (wrong := np.flatnonzero(matters & ((ratio > usual * factor) | (ratio < usual / factor)))).size:
        raise Refusal(f"The sample at {time_min[wrong[0]]:.4g} min is far from its neighbours. Correct or delete it.")
    if not np.median(ratio[time_min >= time_min[-1] / 2]) > 0:
        raise Refusal("The late samples hold no activity. Leave missing samples blank.")


def _early_scale(time_min: Times, ratio: NDArray[np.float64]) -> float:
    """The guide's scale, from the earliest samples."""
    count = max(int((time_min <= time_min[0] + _SCALING_SPAN_MIN).sum()), 2)
    scale = float(np.trapezoid(ratio[:count], time_min[:count]) / (time_min[count - 1] - time_min[0]))
    if not scale / _SHAPE_FACTOR < np.median(ratio[:3]) < scale * _SHAPE_FACTOR:
        raise Refusal(
            f"The first samples, at {time_min[0]:.3g} min, do not fall as blood does at that time. Count times from "
            "injection, or shift them with --blood-delay-s."
        )
    return scale
