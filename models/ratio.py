"""A ratio of sums over a sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Ratio(NamedTuple):
    """A ratio of sums, with its standard error and the number of terms."""

    value: float
    error: float
    terms: int

    @classmethod
    def of(cls, pairs: Sequence[Sequence[float]]) -> "Ratio":
        above, below = np.transpose(pairs)
        value, count = above.sum() / below.sum(), len(pairs)
        spread = np.linalg.norm(above - value * below) * np.sqrt(count / max(count - 1, 1))
        return cls(float(value), float(spread / abs(below.sum())), count)
