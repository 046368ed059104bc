"""A box of a study, as the networks take it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgssd.kinetics.patlak import Patlak
from pgssd.models.noise import Noise


@dataclass(frozen=True, eq=False)
class Patch:
    """Frames in SUV with axes (pass, slice, row, column), and their operator."""

    frames: Tensor
    patlak: Patlak
    spacing_mm: tuple[float, ...]

    def select(self, passes: list[int]) -> "Patch":
        return Patch(self.frames[passes], self.patlak.select(passes=passes), self.spacing_mm)

    def spread(self, count: int) -> "Patch":
        """At most `count` passes, evenly spread from the first to the last."""
        passes = len(self.frames)
        return self.select(np.linspace(0, passes - 1, min(count, passes)).round().astype(int).tolist())

    def to(self, device: torch.device) -> "Patch":
        return Patch(self.frames.to(device), self.patlak.to(device), self.spacing_mm)

    def noise(self) -> Noise:
        return Noise.measure(self.frames[None], self.patlak.residuals(self.frames[None]), self.patlak)

    def relative_noise(self) -> float:
        """SD over mean in a frame, as a weights file's training range has it."""
        noise = self.noise()
        return float(noise.variance.sqrt().sum() / noise.activity.sum())
