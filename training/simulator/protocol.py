"""When each slice is scanned."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

EARLY_BED_MIN = (0.5,) * 6 + (1.0,) * 3
_BED_STEP_MM = 130.0
_DWELL_FRACTION = 0.2


@dataclass(frozen=True)
class Protocol:
    """Passes that follow one another from `start_min`. The default is the paper's 14 fitted passes."""

    start_min: float = 20.0
    pass_min: tuple[float, ...] = (5.0,) * 14
    bed: Literal["continuous", "stepped", "fixed"] = "continuous"
    both_directions: bool = False
    early_bed: bool = False

    @classmethod
    def paper(cls) -> "Protocol":
        """The paper's whole examination: six minutes over the heart, then 19 passes."""
        return cls(7.0, (2.0,) * 4 + (5.0,) * 15, early_bed=True)

    def timing(self, slices: int, spacing_mm: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Start and duration in minutes, with axes (pass, slice). The first pass starts at the head."""
        from_head = np.arange(slices)[::-1] / slices
        if self.bed == "continuous":
            dwell, offset = _DWELL_FRACTION, from_head * (1 - _DWELL_FRACTION)
        else:
            beds = max(round(slices * spacing_mm / _BED_STEP_MM), 1) if self.bed == "stepped" else 1
            dwell, offset = 1 / beds, np.floor(from_head * beds) / beds
        lengths = np.array(self.pass_min)[:, None]
        offsets = np.tile(offset, (len(lengths), 1))
        if self.both_directions:
            offsets[1::2] = 1 - dwell - offset
        starts = self.start_min + np.cumsum(lengths, axis=0) - lengths + offsets * lengths
        return starts, np.tile(dwell * lengths, slices)

    def sensitivity(self, slices: int, spacing_mm: float) -> NDArray[np.float64]:
        """Each slice's share of the counts: less at both ends, and where beds overlap."""
        position_mm = np.arange(slices) * spacing_mm
        ends = np.clip(0.4 + np.minimum(position_mm, position_mm[::-1]) / 30, 0, 1)
        return ends * (1 + (self.bed == "stepped") * 0.2 * np.cos(2 * np.pi * position_mm / _BED_STEP_MM))
