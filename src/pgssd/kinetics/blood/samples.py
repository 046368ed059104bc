"""Blood samples, free of files' conventions."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import PchipInterpolator

from pgssd.errors import Refusal
from pgssd.kinetics.input_function import Times

Values = NDArray[np.float64]

MIN_SAMPLES = 3
LONGEST_SCAN_MIN = 360.0
_REPLICATE_SPREAD = 0.15


@dataclass(frozen=True, eq=False)
class BloodSamples:
    """The unchanged tracer in plasma, decay-corrected to injection, at increasing times from injection.

    `parent_fraction` is already applied. It and `plasma_to_blood`, the ratio of all activity in plasma to that in
    whole blood, hold a value per sample where they were measured. Without `is_parent`, nothing says that metabolites
    are left out.
    """

    time_min: Times
    plasma_bq_ml: Values
    sha256: str = ""
    conversions: tuple[str, ...] = ()
    incomplete_lines: tuple[int, ...] = ()
    parent_fraction: Values | None = None
    plasma_to_blood: Values | None = None
    is_parent: bool = False

    @classmethod
    def from_arrays(cls, time_min: ArrayLike, plasma_bq_ml: ArrayLike) -> "BloodSamples":
        try:
            table = np.array([time_min, plasma_bq_ml], float)
        except (TypeError, ValueError):
            table = np.empty(0)
        if table.ndim != 2 or not np.isfinite(table).all():
            raise Refusal("plasma_min and plasma_bq_ml must be two equally long lists of finite numbers.")
        if np.abs(table[0]).max(initial=0) > LONGEST_SCAN_MIN:
            raise Refusal(f"plasma_min goes beyond {LONGEST_SCAN_MIN:g}. Give minutes from injection, not seconds.")
        times, plasma = merge_repeats(*table)
        require_enough(times)
        return cls(
            times, plasma, hashlib.sha256(np.array([times, plasma], "<f8").tobytes()).hexdigest(), is_parent=True
        )

    def input_to_blood(self, time_min: Times, assumed_plasma_to_blood: float) -> Values:
        """The input function over whole blood, which is what the images show."""
        ratio = assumed_plasma_to_blood if self.plasma_to_blood is None else self.plasma_to_blood
        parent = np.ones_like(self.time_min) if self.parent_fraction is None else self.parent_fraction
        return interpolate(time_min, self.time_min, parent * ratio)


def interpolate(time_min: Times, known_min: Times, known: Values) -> Values:
    """A smooth curve through the known values, without overshoot, and level beyond them."""
    return PchipInterpolator(known_min, known)(time_min.clip(known_min[0], known_min[-1]))


def merge_repeats(time_min: Times, values: Values) -> tuple[Times, Values]:
    """Sort by time, drop missing values and repeated rows, and average replicates."""
    given = ~np.isnan(values)
    if not given.any():
        return np.empty(0), np.empty(0)
    time_min, values = np.unique(np.column_stack([time_min.round(9), values])[given], axis=0).T
    times, first, counts = np.unique(time_min, return_index=True, return_counts=True)
    low, high = values[first], values[first + counts - 1]
    if (clash := np.flatnonzero(high - low > _REPLICATE_SPREAD * np.abs(high) + 1e-3 * abs(values.max()))).size:
        raise Refusal(
            f"Two samples at {times[clash[0]]:.4g} min disagree by over {_REPLICATE_SPREAD:.0%}. Delete the wrong one, "
            "or give times to the second."
        )
    return times, np.add.reduceat(values, first) / counts


def require_enough(time_min: Times) -> None:
    if len(time_min) < MIN_SAMPLES:
        raise Refusal(f"A curve needs {MIN_SAMPLES} samples, and there are {len(time_min)}. Check that all are given.")
