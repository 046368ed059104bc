"""A study's noise, measured from what the Patlak model leaves unexplained."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pgssd.kinetics.patlak import Patlak, mix
from pgssd.smoothing import blur

FINE, MEDIUM, COARSE = 1.0, 2.5, 5.0
"""The three scales of smoothing, as Gaussian sigmas in voxels."""

TINY_SUV = 1e-4
_CORRELATION_SAMPLES = 4
_MAX_EXCESS = 1.8


@dataclass(frozen=True, eq=False)
class Noise:
    """Maps with axes (batch, 1, slice, row, column). Variances are those of a frame of weight 1.

    `variance` follows the smoothed `activity`, by a factor that a small region off the Patlak line hardly moves.
    `local_variance` is what the nearest voxels show from pass to pass, and `misfit` is their whole residual variance,
    slow departures from the line included. `greatest_sd` is the local one, as far as the activity makes that
    plausible. `correlation` has two channels: with the next slice, and the next pixel.
    """

    activity: Tensor
    variance: Tensor
    greatest_sd: Tensor
    local_variance: Tensor
    misfit: Tensor
    correlation: Tensor

    @classmethod
    def measure(cls, frames: Tensor, residuals: Tensor, patlak: Patlak) -> "Noise":
        passes, roots = frames.shape[1], patlak.weights.sqrt()
        # Second differences in time cancel real kinetics, which are slow, and keep the noise.
        identity = torch.eye(passes).to(roots)
        differences = identity.diff(n=2, dim=0) * roots[..., None, :]
        response = differences @ (identity - patlak.design @ patlak.solver) / roots[..., None, :]
        samples = mix(differences / torch.linalg.matrix_norm(response, keepdim=True), residuals)
        mean = patlak.mean_frame(frames)
        activity = blur(mean, MEDIUM).clamp(min=TINY_SUV)
        local_variance = blur(samples.square().sum(dim=1, keepdim=True), FINE) + TINY_SUV**2
        misfit = blur(mix(patlak.weights[..., None, :] / (passes - 2), residuals.square()), FINE) + TINY_SUV**2

        last = samples[:, -_CORRELATION_SAMPLES:]
        steps = [_squared_steps(last, axis) for axis in (-3, -2, -1)]
        spreads = torch.cat([last.square().sum(dim=1, keepdim=True), steps[0], (steps[1] + steps[2]) / 2], dim=1)
        logs = torch.cat([torch.ones_like(activity), (local_variance / activity).log()], dim=1)
        sums = blur(torch.cat([logs, spreads / local_variance], dim=1) * activity.sqrt(), COARSE)
        variance = activity * (sums[:, 1:2] / sums[:, :1]).exp()
        correlation = 1 - sums[:, 3:] / (2 * sums[:, 2:3] + 1e-12)
        ceiling = _MAX_EXCESS * variance * (blur(mean, FINE) / activity).clamp_(min=1)
        greatest_sd = local_variance.clamp(variance, ceiling).sqrt_()
        return cls(activity, variance, greatest_sd, local_variance, misfit, correlation.clamp(-0.5, 0.99))

    @property
    def on_line(self) -> Tensor:
        """1 where noise explains the misfit, and towards 0 where real kinetics leave the Patlak line."""
        return (_MAX_EXCESS * self.greatest_sd.square() / self.misfit).clamp_(max=1).square_()


def _squared_steps(samples: Tensor, axis: int) -> Tensor:
    steps = samples.diff(dim=axis).square().sum(dim=1, keepdim=True)
    padding = [0] * 6
    padding[-2 * axis - 1] = 1
    return functional.pad(steps, padding, mode="replicate")
