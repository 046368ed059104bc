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
from pgssd.study import Study


@dataclass(frozen=True, eq=False)
class Patch:
    """Frames in SUV with axes (pass, slice, row, column), and their operator."""

    frames: Tensor
    patlak: Patlak
    spacing_mm: tuple[float, ...]

    @classmethod
    def of(cls, study: Study, patlak: Patlak, box: tuple[slice, ...]) -> "Patch":
        suv_per_bq_ml = study.nominal_suv_per_bq_ml
        frames = torch.from_numpy(study.frames.block(*box)) * suv_per_bq_ml
        return cls(frames, patlak.select(slices=box[0]).scaled(suv_per_bq_ml), study.grid.spacing_mm)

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

    def ki_sd(self, noise: Noise) -> Tensor:
        """The standard error of each voxel's conventional Ki."""
        return (noise.variance[0, 0] * self.patlak.covariance[:, :1, :1].float()).sqrt()

    def curve(self, *, ki: float, uptake: float) -> Tensor:
        """What a change of `ki` adds to the frames, where the mean frame changes as by a Ki of `uptake` alone."""
        integral, plasma = self.patlak.design.float().permute(2, 1, 0)
        patlak_time = float((self.patlak.weights.T * integral).sum() / (self.patlak.weights.T * plasma).sum())
        return (ki * integral + (uptake - ki) * patlak_time * plasma)[..., None, None]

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
