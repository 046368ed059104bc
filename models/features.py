"""The Patlak features: what PG-SSDNet computes once for all frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pgssd.kinetics.patlak import Patlak, mix
from pgssd.models.noise import COARSE, FINE, MEDIUM, TINY_SUV, Noise
from pgssd.smoothing import blur

CHANNELS = 16
BANDS = 4
_BAND_LIMITS_SD = (3.5, 2.5, 1.0)
"""Noise does not reach beyond these, and an edge that does would make training unsteady."""


@dataclass(frozen=True, eq=False)
class PatlakFeatures:
    """The fit as two images with independent noise: the mean frame, and the trend, which holds the rest of Ki.

    The trend is the trapped part of the mean frame, less what its noise shares with the mean's. `ratio` is the
    smoothed trend over the smoothed mean, so that `ratio` x mean is a HYPR-like guess at the trend.

    `bands`, with axes (batch, image, band, slice, row, column), are the mean's detail and the trend's departure from
    that guess at three scales, then the noise SD. The network says how much of each band is noise.
    """

    inputs: Tensor
    bands: Tensor
    ratio: Tensor
    unit_sd: Tensor
    to_parameters: Tensor

    @classmethod
    def compute(cls, parameters: Tensor, noise: Noise, patlak: Patlak, spacing_mm: Sequence[float]) -> "PatlakFeatures":
        to_mean = (patlak.weights[..., None] * patlak.design).sum(dim=-2) / patlak.weights.sum(dim=-1, keepdim=True)
        to_trapped = to_mean * to_mean.new_tensor([1, 0])
        with_mean = (patlak.covariance @ to_mean[..., None])[..., 0]
        shared = (to_trapped * with_mean).sum(dim=-1, keepdim=True) / (to_mean * with_mean).sum(dim=-1, keepdim=True)
        to_images = torch.stack([to_mean, to_trapped - shared * to_mean], dim=-2)
        unit_sd = _per_slice((to_images @ patlak.covariance @ to_images.mT).diagonal(dim1=-2, dim2=-1).sqrt())

        images = mix(to_images, parameters)
        medium, coarse = blur(images, MEDIUM), blur(images, COARSE)
        (mean, trend), sd = images.chunk(2, dim=1), unit_sd * noise.variance.sqrt()
        ratio, coarse_ratio = (
            (part[:, 1:] / part[:, :1].clamp(min=TINY_SUV)).clamp(-5, 5) for part in (medium, coarse)
        )
        details = torch.cat([mean - medium[:, :1], trend - ratio * mean], dim=1)
        smoothed = blur(details, FINE)
        broad = torch.cat([medium[:, :1] - coarse[:, :1], (ratio - coarse_ratio) * medium[:, :1]], dim=1)

        constants = [math.log(spacing_mm[0] / 3), math.log(spacing_mm[2] / 3), math.log(patlak.weights.shape[-1] / 10)]
        inputs = [
            *(compress(band * gain / sd) * 1.5 for band, gain in ((details, 0.5), (smoothed, 1), (broad, 2))),
            (noise.activity / sd[:, :1]).log_() - 2,
            (ratio + _per_slice(shared)).clamp(-1.5, 2.5) - 0.5,
            (torch.cat([noise.local_variance, noise.misfit], dim=1) / noise.variance).log_().clamp_(min=-3),
            (1.02 - noise.correlation).log_() + 1.2,
            ((unit_sd[..., 1:, :, :, :] / unit_sd[..., :1, :, :, :]).log() - 1).expand_as(mean),
            *(mean.new_tensor(constant).expand_as(mean) for constant in constants),
        ]
        reach = unit_sd * noise.greatest_sd
        parts = zip((details - smoothed, smoothed, broad), _BAND_LIMITS_SD, strict=True)
        bands = torch.stack([*(band.clamp(-limit * reach, limit * reach) for band, limit in parts), sd], dim=2)
        return cls(torch.cat(inputs, dim=1), bands, ratio, unit_sd, torch.linalg.inv(to_images))

    def parameter_noise(self, shares: Tensor, limit: Tensor) -> Tensor:
        """The noise in Ki and the intercept, given each band's share and a limit for a frame of weight 1."""
        mean, trend = (shares * self.bands).sum(dim=2).chunk(2, dim=1)
        bound = limit * self.unit_sd
        return mix(self.to_parameters, torch.cat([mean, trend + self.ratio * mean], dim=1).clamp(-bound, bound))


def compress(scores: Tensor) -> Tensor:
    """The inverse hyperbolic sine, several times faster than torch's own on a CPU."""
    return scores.square().add_(1).sqrt_().add_(scores.abs()).log_().copysign_(scores)


def _per_slice(values: Tensor) -> Tensor:
    """Values with axes (slice, channel), shaped to multiply volumes."""
    return values.mT[..., None, None].float()
