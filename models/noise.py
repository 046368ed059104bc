"""A study's noise, measured from what the Patlak model leaves unexplained."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pgssd.models.summary import Summary
from pgssd.smoothing import blur

FINE, MEDIUM = 1.0, 2.5
"""Scales of smoothing, as Gaussian sigmas in voxels."""

HALVED_FINE, HALVED_MEDIUM, HALVED_COARSE = 0.4, 1.15, 2.45
"""About the same and twice the medium one, for blocks of eight voxels."""

TINY_SUV = 1e-4
_MAX_EXCESS = 1.8


@dataclass(frozen=True, eq=False)
class Noise:
    """Maps with axes (batch, 1, slice, row, column). Variances are those of a frame of weight 1.

    `variance` follows the smoothed `activity`, by a factor that a small region off the Patlak line hardly moves.
    `local_variance` is what the nearest voxels show from pass to pass, and `misfit` is their whole residual variance,
    slow departures from the line included. `greatest_sd` is the local one, as far as the activity makes that
    plausible.
    """

    activity: Tensor
    variance: Tensor
    greatest_sd: Tensor
    local_variance: Tensor
    misfit: Tensor

    @classmethod
    def measure(cls, summary: Summary) -> "Noise":
        """The maps at half the resolution."""
        mean = summary.halved_images[:, :1]
        activity = blur(mean, HALVED_MEDIUM).clamp_(min=TINY_SUV)
        local_variance, misfit = (blur(summary.squares, HALVED_FINE) + TINY_SUV**2).chunk(2, dim=1)
        logs = torch.cat([torch.ones_like(activity), (local_variance / activity).log_()], dim=1)
        sums = blur(logs * activity.sqrt(), HALVED_COARSE)
        variance = activity * (sums[:, 1:] / sums[:, :1]).exp_()
        ceiling = _MAX_EXCESS * variance * (blur(mean, HALVED_FINE) / activity).clamp_(min=1)
        return cls(activity, variance, local_variance.clamp(variance, ceiling).sqrt_(), local_variance, misfit)

    @cached_property
    def sd(self) -> Tensor:
        return self.variance.sqrt()

    @cached_property
    def excess(self) -> Tensor:
        """The noise may reach this multiple of `sd`."""
        return self.greatest_sd / self.sd

    @cached_property
    def off_line(self) -> Tensor:
        """The misfit over the most that noise explains. Above 1, real kinetics leave the Patlak line."""
        return self.misfit / (_MAX_EXCESS * self.greatest_sd.square())
