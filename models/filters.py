"""Classical filters. They are called like networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from operator import mul

import torch
from torch import Tensor
from torch.nn import functional

from pgssd.kinetics.patlak import Patlak
from pgssd.models.noise import TINY_SUV
from pgssd.models.patch import Patch
from pgssd.smoothing import blur, sigma_voxels

_REACH_SIGMAS, _MOST_VOXELS = 1.7, 5


@dataclass(frozen=True)
class Gaussian:
    fwhm_mm: float = 5.0

    def __call__(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        return blur(frames, sigma_voxels(self.fwhm_mm, spacing_mm))

    def __str__(self) -> str:
        return f"Gaussian {self.fwhm_mm:g} mm"


@dataclass(frozen=True)
class HyprLR:
    """HYPR-LR (Christian et al. 2010): composite x smoothed frame / smoothed composite.

    The composite is the frames' mean, weighted as in the fit.
    """

    fwhm_mm: float = 6.0

    def __call__(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        sigma = sigma_voxels(self.fwhm_mm, spacing_mm)
        composite = patlak.mean_frame(frames).clamp(min=TINY_SUV)
        return blur(frames, sigma) * (composite / blur(composite, sigma))

    def __str__(self) -> str:
        return f"HYPR-LR {self.fwhm_mm:g} mm"


@dataclass(frozen=True)
class GuidedNonLocalMeans:
    """Each voxel becomes a mean of those near it, in every frame with the same weights.

    weight = exp(-distance^2 / 2 sigma^2 - (difference in the mean frame)^2 / 2 (tolerance x that frame's noise)^2)
    """

    sigma_mm: float = 5.5
    tolerance_sd: float = 1.5

    def __call__(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        return torch.stack([self._filter(Patch(one, patlak, tuple(spacing_mm))) for one in frames])

    def _filter(self, patch: Patch) -> Tensor:
        (guide,), (_, _, rows, columns) = patch.patlak.mean_frame(patch.frames), patch.frames.shape
        variance = patch.noise().variance[0, 0] / patch.patlak.frame_weights.sum(dim=0)
        steepness, offsets = -0.5 / (self.tolerance_sd**2 * variance), self._offsets(patch.spacing_mm)
        reach = max(abs(step) for offset in offsets for step in offset)
        near = functional.pad(torch.cat([guide[None], patch.frames]), (reach,) * 6, mode="replicate")
        filtered = torch.zeros_like(patch.frames)
        for index, (images, own) in enumerate(zip(filtered.unbind(1), guide, strict=True)):
            total = torch.zeros_like(own)
            for (axial, down, across), closeness in offsets.items():
                other = near[:, index + reach + axial].narrow(1, reach + down, rows).narrow(2, reach + across, columns)
                weight = (other[0] - own).square_().mul_(steepness[index]).add_(closeness).clamp_(min=-30).exp_()
                images.addcmul_(other[1:], weight)
                total += weight
            images /= total
        return filtered

    def _offsets(self, spacing_mm: Sequence[float]) -> dict[tuple[int, ...], float]:
        """The neighbours' offsets in voxels, each with the logarithm of its weight by distance."""
        steps = range(-_MOST_VOXELS, _MOST_VOXELS + 1)
        sigmas = {
            offset: math.hypot(*map(mul, offset, spacing_mm)) / self.sigma_mm for offset in product(steps, repeat=3)
        }
        return {offset: -0.5 * distance**2 for offset, distance in sigmas.items() if distance <= _REACH_SIGMAS}

    def __str__(self) -> str:
        return "Guided non-local means"
