"""Passes that stand apart from their neighbours in time.

After the first minutes, the logarithm of any tissue's activity is a smooth function of the logarithm of time, whatever
the tracer and the input function. That is a Gaussian prior on a curve y, and with the noise it gives a covariance K.
If the passes marked by f are off by a common factor, its logarithm is f'K⁻¹y / f'K⁻¹f, with variance 1 / f'K⁻¹f.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pgssd.passes.curves import CoarseStudy, Curves, Values

STANDARD_ERRORS = 5.0
"""A deviation of this many is a fault."""

_POLYNOMIAL_SD = np.array([10.0, 3.0, 0.06, 0.05])
_PASS_MISFIT = 0.004
_BED_MISFIT, _BED_MM = 0.009, 150.0
_CONTRAST_MISFIT = 0.011
"""The SDs by which a sound pass misses a smooth curve: as a whole, in one bed, and in its contrast."""

_LASTING = 0.15
"""As much misfit again lasts for about this share of the time since injection, as when the bowel moves."""

_SETTLED_MIN = 15.0
_UNSEEN_SHIFT_MM = 1.5
_NOISE_MARGIN = 1.3
_LEAST_RATIO = 0.01
_AS_LIKELY = 4.0
_SWAPS_TRIED = 4


@dataclass(frozen=True)
class Outlier:
    """Consecutive passes that differ from what the others predict, in these `slices` or else as a whole.

    A `level` is off by `factor`. So is a `contrast`, which is the ratio of rising tissue to falling tissue. `certain`
    is false where other passes would explain the curve nearly as well.
    """

    pass_numbers: tuple[int, ...]
    kind: Literal["level", "contrast"]
    factor: float
    standard_errors: float
    slices: range | None
    certain: bool

    @property
    def is_fault(self) -> bool:
        return self.standard_errors >= STANDARD_ERRORS


def unsettled(time_min: Values) -> Values:
    """How many times its late misfit a sound curve has at these times. Early on, it bends more sharply."""
    return np.sqrt(1 + (_SETTLED_MIN / time_min) ** 4)


def worst_outlier(coarse: CoarseStudy) -> Outlier | None:
    """The most significant deviation, sound or not: of whole passes, of stretches of any length, or of one slice."""
    return max(_outliers(coarse), key=lambda one: one.standard_errors, default=None)


def swapped_with(coarse: CoarseStudy, number: int) -> int | None:
    """The pass with which this one fits well once they change places. The first and the last can hide such a swap."""
    numbers, whole = coarse.study.pass_numbers, Curves.joined(coarse.layers())

    def order(other: int) -> list[int]:
        return [numbers.index({number: other, other: number}.get(one, one)) for one in numbers]

    def deviation(curves: Curves) -> float:
        return max(one.standard_errors for one in _of_whole_passes(numbers, curves))

    if (before := deviation(whole)) < STANDARD_ERRORS:
        return None
    # Which cells rise and which fall was judged in the wrong order, so the likeliest swaps get their curves anew.
    likely = sorted(numbers, key=lambda other: deviation(replace(whole, activity=whole.activity[:, order(other)])))
    after, best = min(
        (deviation(Curves.joined(replace(coarse, activity=coarse.activity[order(other)]).layers())), other)
        for other in likely[:_SWAPS_TRIED]
    )
    return best if after < min(STANDARD_ERRORS, before / 2) else None


def _of_whole_passes(numbers: tuple[int, ...], whole: Curves) -> Iterator[Outlier]:
    (level, rising, falling), variance = _logarithms(whole)
    yield _test(numbers, whole, level, variance[0], _PASS_MISFIT, "level", None)
    yield _test(numbers, whole, rising - falling, variance[1:].sum(axis=0), _CONTRAST_MISFIT, "contrast", None)


def _outliers(coarse: CoarseStudy) -> Iterator[Outlier]:
    numbers, slice_mm = coarse.study.pass_numbers, coarse.study.grid.spacing_mm[0]
    if not (layers := coarse.layers()):
        return
    yield from _of_whole_passes(numbers, Curves.joined(layers))
    profile = coarse.activity.mean(axis=0).sum(axis=1).clip(1e-9)
    for part in (*_stretches(layers), *coarse.layers(slice_mm)):
        (level, *_), variance = _logarithms(part)
        first, stop = part.slices.start - coarse.slices.start, part.slices.stop - coarse.slices.start
        # An axial shift too small to be corrected carries activity through the ends of a stretch.
        around = profile[max(first - 1, 0) : stop + 1]
        carried = np.ptp(around) / profile[first:stop].sum() * _UNSEEN_SHIFT_MM / slice_mm
        misfit = max(_BED_MISFIT * (_BED_MM / len(part.slices) / slice_mm) ** 0.5, 1.5 * _PASS_MISFIT)
        yield _test(numbers, part, level, variance[0], float(np.hypot(misfit, carried)), "level", part.slices)


def _stretches(layers: list[Curves]) -> Iterator[Curves]:
    """Overlapping stretches of 1, 2, 4 and more layers."""
    length = 1
    while length < len(layers):
        for first in sorted({*range(0, len(layers) - length, max(length // 4, 1)), len(layers) - length}):
            yield Curves.joined(layers[first : first + length])
        length *= 2


def _logarithms(curves: Curves) -> tuple[Values, Values]:
    """The curves' logarithms and their variances. Those of a low pass are no wider than the others'."""
    typical = np.median(curves.activity, axis=1, keepdims=True).clip(0.5)
    return np.log(curves.activity.clip(_LEAST_RATIO)), _NOISE_MARGIN**2 * curves.variance / typical**2


def _test(
    numbers: tuple[int, ...],
    curves: Curves,
    values: Values,
    variance: Values,
    misfit: float,
    kind: Literal["level", "contrast"],
    slices: range | None,
) -> Outlier:
    """The run of passes that best explains how `values` depart from a smooth curve."""
    log_time = np.log(curves.time_min)
    trends = np.vander(log_time - log_time.mean(), len(_POLYNOMIAL_SD), increasing=True) * _POLYNOMIAL_SD
    trends *= misfit / _PASS_MISFIT
    misfits = misfit * unsettled(curves.time_min)
    lasting = np.exp(-0.5 * (np.subtract.outer(log_time, log_time) / _LASTING) ** 2) * np.outer(misfits, misfits)
    precision = np.linalg.inv(trends @ trends.T + lasting + np.diag(variance + misfits**2))
    first, stop = np.triu_indices(len(numbers) + 1, 1)
    # Passes up to some point that are too high are the same as the passes after it being too low.
    sizes, at_an_end = stop - first, (first == 0) | (stop == len(numbers))
    kept = ~at_an_end | (2 * sizes < len(numbers) + (first > 0))
    first, stop = first[kept], stop[kept]
    pulls, sums = np.r_[0, np.cumsum(precision @ values)], np.pad(precision.cumsum(axis=0).cumsum(axis=1), (1, 0))
    pull, information = pulls[stop] - pulls[first], sums[stop, stop] - 2 * sums[first, stop] + sums[first, first]
    squares = pull**2 / information
    second, best = np.argsort(squares)[-2:]
    return Outlier(
        numbers[first[best] : stop[best]],
        kind,
        float(np.exp(pull[best] / information[best])),
        float(np.sqrt(squares[best])),
        slices,
        certain=bool(squares[best] - squares[second] > _AS_LIKELY),
    )
