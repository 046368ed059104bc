"""The sizes and times beyond which no reader goes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.study.grid import Grid
from pgssd.study.tracers import F18_HALF_LIFE_MIN

MAX_SLICES = 4096
MAX_PASSES = 512
MAX_VOXELS_PER_PASS = 2**29
SPACING_MM = (0.2, 30.0)
SINGLE_BED_MM = 360.0
"""The longest axial field of view but for total-body scanners."""

_EARLIEST_START_MIN = -10.0
_LATEST_END_HALF_LIVES = 6.0
_EARLIEST_END_MIN = 2.5
"""A scan of up to 150 min ends before this if its times are read in a unit 60 times too small."""

_OVERLAP_MIN = 1.5 / 60
"""Times that are rounded to the second overlap by less."""


def require_size(passes: int, shape: Sequence[int]) -> None:
    for what, found, limit in (
        ("passes", passes, MAX_PASSES),
        ("slices", shape[0], MAX_SLICES),
        ("voxels in a pass", math.prod(shape), MAX_VOXELS_PER_PASS),
    ):
        if found > limit:
            raise Refusal(f"The study has {found:,} {what}, and the limit is {limit:,}. Reconstruct it with fewer.")


def require_spacing(spacing_mm: Sequence[float], name: str) -> None:
    """`name` is the field that gave the spacing."""
    low, high = SPACING_MM
    if not all(low <= step <= high for step in spacing_mm):
        raise Refusal(
            f"By {name}, the voxels measure {' x '.join(f'{step:.4g}' for step in spacing_mm)} mm, and those of a PET "
            f"image lie between {low:g} and {high:g} mm. Correct it, or its unit."
        )


def require_schedule(
    start_min: NDArray[np.float64], duration_min: NDArray[np.float64], half_life_min: float, names: str
) -> None:
    """Refuse times, with axes (pass, slice), that no scan has. `names` tells of the fields that gave them."""
    end_min = start_min + duration_min
    latest_min = _LATEST_END_HALF_LIVES * max(half_life_min, F18_HALF_LIFE_MIN)
    if (empty := np.flatnonzero((duration_min <= 0).any(axis=1))).size:
        raise Refusal(f"Pass {empty[0] + 1} lasts no time. Check {names}.")
    if start_min.min() < _EARLIEST_START_MIN or end_min.max() > min(latest_min, 30 * half_life_min):
        raise Refusal(
            f"The passes run from {start_min.min():.4g} to {end_min.max():.4g} min after injection, which no scan "
            f"does. Check {names}."
        )
    if end_min.max() < _EARLIEST_END_MIN:
        raise Refusal(
            f"The last pass is over {end_min.max():.3g} min after injection, too early for a Patlak fit. Check {names}."
        )
    if _durations_are_in_another_unit(start_min, duration_min):
        raise Refusal(f"The passes lie about 60 times as far apart as they last, as if in another unit. Check {names}.")
    early_min = np.maximum(end_min[:-1] - start_min[1:] - _OVERLAP_MIN, start_min[:-1] - start_min[1:] + 1e-9)
    if (clashes := np.argwhere(early_min > 0)).size:
        index, place = clashes[0]
        raise Refusal(
            f"Pass {index + 2} starts at {start_min[index + 1, place]:.4g} min, before pass {index + 1} ends at "
            f"{end_min[index, place]:.4g} min, and passes must follow one another. Check {names}."
        )


def _durations_are_in_another_unit(start_min: NDArray[np.float64], duration_min: NDArray[np.float64]) -> bool:
    """One bed does not rest for minutes after each frame of seconds. A slice on a moving couch does."""
    if len(start_min) < 2 or np.ptp(start_min, axis=1).any() or duration_min.max() >= 0.5:
        return False
    return bool(50 < np.median(np.diff(start_min, axis=0) / duration_min[:-1]) < 70)


def moving_couch_warnings(
    grid: Grid, remedy: str, *, bed_mm: float | None = None, whole_body: bool = False
) -> list[str]:
    """For a study with one time per pass. `bed_mm` is the axial field of view of a total-body scanner."""
    length_mm = grid.shape[0] * grid.spacing_mm[0]
    if length_mm <= 1.05 * bed_mm if bed_mm else length_mm <= SINGLE_BED_MM and not whole_body:
        return []
    return [
        f"The series covers {length_mm / 10:.0f} cm of a whole body and has one time per frame. If the couch moved, "
        f"its slices were acquired minutes apart, and Ki is wrong by an amount that changes along the body. {remedy}"
    ]
