"""The one type that carries a study between stages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.runtime.threads import in_threads
from pgssd.study.body import find_body, sum_cells
from pgssd.study.frames import Array, Frames, Mask, SelectedFrames
from pgssd.study.grid import Grid
from pgssd.study.origin import Origin
from pgssd.study.tracers import F18_HALF_LIFE_MIN, FDG

if TYPE_CHECKING:
    from pgssd.dicom.source import Source

MIN_PASSES = 4
DEFAULT_T_STAR_MIN = 20.0
TYPICAL_SUV_PER_BQ_ML = 75e3 / 330e6
"""For 75 kg and 330 MBq."""


def decay_correction(
    start_min: NDArray[np.float64], duration_min: NDArray[np.float64], half_life_min: float
) -> NDArray[np.float64]:
    """The factor that brings each image's mean activity back to the time of injection."""
    rate = np.log(2) / half_life_min
    return np.exp(rate * start_min) * rate * duration_min / -np.expm1(-rate * duration_min)


@dataclass(frozen=True, eq=False)
class Survey:
    """What one look at every voxel tells: each pass's mean activity, and where the body is."""

    mean_bq_ml: NDArray[np.float64]
    body: Mask


@dataclass(frozen=True, eq=False)
class Study:
    """A PET study, free of vendors' conventions.

    `start_min` and `duration_min` have axes (pass, slice), and time counts from injection. `pass_numbers` are the
    numbers that users see, which a selection keeps. `early_bed` is the single-bed scan of the bolus, if there is one.
    `source` holds the headers needed to write results as DICOM; only a study that was read from DICOM has them.
    """

    frames: Frames
    grid: Grid
    start_min: NDArray[np.float64]
    duration_min: NDArray[np.float64]
    pass_numbers: tuple[int, ...]
    half_life_min: float = F18_HALF_LIFE_MIN
    suv_per_bq_ml: float | None = None
    early_bed: Study | None = None
    source: Source | None = None
    tracer: str = FDG
    origin: Origin = field(default_factory=Origin)

    @property
    def is_fdg(self) -> bool:
        return self.tracer == FDG

    @property
    def middle_min(self) -> NDArray[np.float64]:
        return self.start_min + self.duration_min / 2

    @property
    def decay_correction(self) -> NDArray[np.float64]:
        return decay_correction(self.start_min, self.duration_min, self.half_life_min)

    @property
    def nominal_suv_per_bq_ml(self) -> float:
        """The scale on which networks take the frames: SUV, or a typical adult's where the study has none."""
        return self.suv_per_bq_ml or TYPICAL_SUV_PER_BQ_ML

    @cached_property
    def survey(self) -> Survey:
        def sums(index: int) -> tuple[NDArray[np.float64], Array]:
            images = self.frames.block(slice(index, index + 1))[:, 0]
            return np.einsum("pyx->py", images).sum(axis=1, dtype=float), sum_cells(images.sum(axis=0))

        totals, cells = zip(*in_threads(sums, range(self.start_min.shape[1])), strict=True)
        return Survey(np.sum(totals, axis=0) / np.prod(self.grid.shape), find_body(np.stack(cells), self.grid.shape))

    def select(self, pass_numbers: Sequence[int]) -> Study:
        """The study with these passes alone, in time order."""
        if unknown := sorted(set(pass_numbers) - set(self.pass_numbers)):
            raise Refusal(
                f"The study has no pass {unknown[0]}: its passes are {self.pass_numbers[0]} to "
                f"{self.pass_numbers[-1]}. Choose among them with --passes; `pgssd inspect` lists them."
            )
        indices = [index for index, number in enumerate(self.pass_numbers) if number in pass_numbers]
        if len(indices) == len(self.pass_numbers):
            return self
        return replace(
            self,
            frames=SelectedFrames(self.frames, indices),
            start_min=self.start_min[indices],
            duration_min=self.duration_min[indices],
            pass_numbers=tuple(self.pass_numbers[index] for index in indices),
        )

    def to_fit(self, pass_numbers: Sequence[int] | None, t_star_min: float) -> Study:
        """The passes that a job fits: those asked for, or else all, after t*."""
        return (self.select(pass_numbers) if pass_numbers else self).after(t_star_min)

    def after(self, t_star_min: float = DEFAULT_T_STAR_MIN) -> Study:
        """The passes to fit: those whose middle lies after t*."""
        middles = (self.start_min.min(axis=1) + (self.start_min + self.duration_min).max(axis=1)) / 2
        late = [number for number, middle in zip(self.pass_numbers, middles, strict=True) if middle > t_star_min]
        if len(late) < MIN_PASSES:
            raise Refusal(
                f"A Patlak fit needs at least {MIN_PASSES} passes after t* = {t_star_min:g} min, and {len(late)} of "
                f"the {len(middles)} passes lie there: the last has its middle at {middles[-1]:.3g} min. "
                "If that is wrong, check the times, their unit and the time of injection. Otherwise export every pass "
                "of the study, or change --t-star or --passes."
            )
        return self.select(late)
