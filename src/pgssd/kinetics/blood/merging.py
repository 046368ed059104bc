"""From the recordings of one scan to samples of the unchanged tracer in plasma."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from pgssd.errors import Refusal
from pgssd.kinetics.blood.completion import MAX_EXTRAPOLATION, MIXING_MIN
from pgssd.kinetics.blood.recording import Recording
from pgssd.kinetics.blood.samples import BloodSamples, Values, interpolate, merge_repeats, require_enough
from pgssd.kinetics.input_function import Times

Series = tuple[Times, Values]

_AGREEMENT = 1.15
_PLASMA_TO_BLOOD = (0.1, 3.0)


def merge(recordings: Sequence[Recording], assumed_plasma_to_blood: float | None) -> BloodSamples:
    """Plasma where it was counted and elsewhere whole blood times the ratio, times the parent fraction.

    The recordings count time from injection, and are corrected to it.
    """
    fractions = _join([merge_repeats(each.time_min, each.parent_fraction) for each in recordings], compare=False)
    has_fractions, is_parent = bool((fractions[1] > 0).any()), any(each.is_parent for each in recordings)
    if has_fractions:  # Plasma that is already corrected goes back to all its activity, like the whole blood.
        recordings = [
            replace(each, plasma_bq_ml=each.plasma_bq_ml / _parent_fraction(fractions, each.time_min) ** each.is_parent)
            for each in recordings
        ]
    elif not is_parent and any(each.promises_metabolites for each in recordings):
        raise Refusal(
            "Its sidecar has MetaboliteAvail true, and no recording has values under metabolite_parent_fraction. Add "
            "them, or correct the sidecar."
        )
    measured, conversions, totals = _plasma_to_blood(recordings), [], []
    for each in recordings:
        total = each.plasma_bq_ml.copy()
        if (from_blood := np.isnan(total) & ~np.isnan(each.blood_bq_ml)).any():
            ratio = np.interp(each.time_min[from_blood], *measured) if measured else assumed_plasma_to_blood
            if ratio is None:
                raise Refusal(
                    "It holds whole blood, and the default ratio of plasma to blood is FDG's. Give this tracer's with "
                    "--plasma-to-blood, or add plasma samples."
                )
            total[from_blood] = each.blood_bq_ml[from_blood] * ratio
            conversions = [f"whole blood multiplied by {'the measured ratio' if measured else format(ratio, '.3g')}"]
        totals.append(merge_repeats(each.time_min, total))
    time_min, plasma = _join(totals)
    if len(recordings) > 1:
        conversions.append(f"{len(recordings)} recordings merged")

    parent = None
    if has_fractions:
        known = time_min <= fractions[0][-1] * (1 + MAX_EXTRAPOLATION)
        time_min, parent = time_min[known], _parent_fraction(fractions, time_min[known])
        plasma = plasma[known] * parent
        conversions.append("already corrected for metabolites" if is_parent else "multiplied by the parent fraction")
    require_enough(time_min)
    return BloodSamples(
        time_min,
        plasma,
        conversions=tuple(conversions),
        incomplete_lines=tuple(line for each in recordings for line in each.incomplete_lines),
        is_parent=is_parent or has_fractions,
        parent_fraction=parent,
        plasma_to_blood=np.interp(time_min, *measured) if measured else None,
    )


def _plasma_to_blood(recordings: Sequence[Recording]) -> Series | None:
    """The ratio in samples that were counted both ways, or else of plasma samples to an autosampler's blood."""
    time_min, plasma, blood = np.hstack([[each.time_min, each.plasma_bq_ml, each.blood_bq_ml] for each in recordings])
    if not ((plasma > 0) & (blood > 0)).any() and (blood > 0).any():
        blood_min, whole = _join([merge_repeats(each.time_min, each.blood_bq_ml) for each in recordings])
        after = np.searchsorted(blood_min, time_min).clip(1, len(blood_min) - 1)
        is_dense = (blood_min[after] - blood_min[after - 1] <= 0.5) & (time_min >= MIXING_MIN)
        blood = np.where(is_dense, np.interp(time_min, blood_min, whole, np.nan, np.nan), np.nan)
    paired = (plasma > 0) & (blood > 0)
    if (paired & (time_min >= MIXING_MIN)).any():  # Samples from before the bolus are noise over noise.
        paired &= time_min >= MIXING_MIN
    if not paired.any():
        return None
    order = np.lexsort((plasma[paired], time_min[paired]))
    ratio = median_filter((plasma[paired] / blood[paired])[order], 3, mode="nearest")
    if not _PLASMA_TO_BLOOD[0] < (usual := np.median(ratio)) < _PLASMA_TO_BLOOD[1]:
        raise Refusal(f"Its plasma holds {usual:.2g} times the activity of its whole blood. Check the units of both.")
    return time_min[paired][order], ratio


def _join(series: Sequence[Series], *, compare: bool = True) -> Series:
    """The densest series, and the others beyond its ends. Where they overlap after the bolus, they must agree."""
    (time_min, values), *others = sorted(series, key=lambda each: -len(each[0]))
    for other_min, other in others:
        if not len(other):
            continue
        inside = (other_min >= time_min[0]) & (other_min <= time_min[-1])
        expected = np.interp(other_min, time_min, median_filter(values, 5, mode="nearest"))
        if compare and (shared := inside & (other_min >= MIXING_MIN) & (expected > 0)).any():
            ratio = float(np.median(other[shared] / expected[shared]))
            if not 1 / _AGREEMENT < ratio < _AGREEMENT:
                raise Refusal(
                    f"Where two of its recordings overlap, one is {ratio:.3g} times the other. Check their units, "
                    "calibration and decay correction."
                )
        time_min, values = merge_repeats(np.r_[time_min, other_min[~inside]], np.r_[values, other[~inside]])
    return time_min, values


def _parent_fraction(fractions: Series, time_min: Times) -> Values:
    """It is 1 at injection. Its logarithm is interpolated, and its last decline goes on."""
    known_min, known = fractions
    used = (known_min > 0) & (np.cumsum(known) > 0)  # A 0 before the first measurement is a placeholder.
    if not used.any():
        return np.ones_like(time_min)
    known_min, logs = np.r_[0, known_min[used]], np.log(np.r_[1, known[used].clip(1e-3, 1)])
    slope = min((logs[-1] - logs[-2]) / (known_min[-1] - known_min[-2]), 0)
    return np.exp(interpolate(time_min, known_min, logs) + slope * np.maximum(time_min - known_min[-1], 0))
