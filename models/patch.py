"""A box of a study, as the networks take it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgssd.kinetics.patlak import Patlak
from pgssd.models.box import Box
from pgssd.models.noise import Noise
from pgssd.models.summary import Basis, Summary
from pgssd.smoothing import enlarge, extend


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
        """The noise maps, for every voxel."""
        _, slices, rows, columns = self.frames.shape
        even = self.padded(2)
        halved = Noise.measure(Summary.of(Box.of(even.frames[None]), Basis(even.patlak)))
        return Noise(*(enlarge(volume)[..., :slices, :rows, :columns] for volume in vars(halved).values()))

    def padded(self, multiple: int) -> "Patch":
        """The patch with its last slice, row and column repeated, until its sides are multiples of a number."""
        _, slices, *_ = self.frames.shape
        frames = extend(self.frames, [size + -size % multiple for size in self.frames.shape[1:]])
        patlak = self.patlak.select(slices=[min(index, slices - 1) for index in range(frames.shape[1])])
        return Patch(frames, patlak, self.spacing_mm)

    def relative_noise(self) -> float:
        """SD over mean in a frame, as a weights file's training range has it."""
        noise = self.noise()
        return float(noise.variance.sqrt().sum() / noise.activity.sum())
