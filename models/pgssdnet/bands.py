"""The mean frame and the trend, split by scale. The network says how much of each band is noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pgssd.models.box import halve
from pgssd.models.noise import Noise
from pgssd.smoothing import enlarge, shrink

BANDS = 6
SHARES = 11
POWERS = 8

_LIMITS_SD = (3.5, 3.5, 2.5, 2.5, 1.0, 1.0)
"""Noise does not reach beyond these, and an edge that does would make training unsteady."""

_GAINS = (0.7, 0.7, 1.0, 1.0, 2.0, 2.0)
_FIRST_SHARES = (0.8, 1.0, 0.3, 0.8, 0.0, 0.3)
_GUIDE_LIMIT_SD = 12.0
_GUIDE_GAIN = 0.25
_FINE_VOXEL_MM = 2.5


@dataclass(frozen=True, eq=False)
class Scale:
    """Scores are the mean, and the trend's departure from `ratio` x mean, in units of the two images' noise `sd`.

    It serves one `run` of the slices that `noise` was measured on, whose voxels are as large as cubes of `voxel_mm`.
    """

    ratio: Tensor
    sd: Tensor
    noise: Noise
    run: slice
    voxel_mm: float

    def to_scores(self, images: Tensor) -> Tensor:
        mean, trend = images.chunk(2, dim=1)
        return torch.cat([mean, trend - self.ratio * mean], dim=1) / self.sd

    def to_noise(self, scores: Tensor) -> Tensor:
        """Scores as noise in the two images. It fades far off the Patlak line, where no unseen frame can check it.

        It fades sooner in large voxels, where a ureter is one voxel wide and its noise cannot be told from its shape.
        """
        power = 0.5 * max(self.voxel_mm / _FINE_VOXEL_MM, 1) ** 2
        fade = enlarge(self.noise.off_line, halve(self.run)).clamp_(min=1).pow_(-power)
        mean, trend = (scores * (self.sd * fade)).chunk(2, dim=1)
        return torch.cat([mean, trend + self.ratio * mean], dim=1)


@dataclass(frozen=True, eq=False)
class Bands:
    """`values` are the two images' scores at a fine, a medium and a broad scale."""

    values: Tensor
    scale: Scale

    def scores(self) -> Tensor:
        """The bands as the network reads them."""
        return compress(self.values * self._per_band(_GAINS))

    def products(self) -> Tensor:
        """At half the resolution: each band's square, and the trend's two smoother bands times the mean's."""
        smooth = compress(shrink(self.values[:, 2:]) * self._per_band(_GAINS[2:]))
        fine = shrink(self.values[:, :2].square()).clamp_(max=6)
        return torch.cat([fine, smooth.square(), smooth[:, ::2] * smooth[:, 1::2]], dim=1)

    def noise(self, shares: Tensor) -> Tensor:
        """The noise in the mean frame and the trend.

        `shares` hold how much of each band is noise, a free term for each image, and how much of the mean's bands the
        trend has too. Those let an edge that is clear in the mean guide the trend.
        """
        of_bands, free, of_mean = shares.split([BANDS, 2, SHARES - BANDS - 2], dim=1)
        reach = enlarge(self.scale.noise.excess, halve(self.scale.run)) * self._per_band(_LIMITS_SD)
        own = (of_bands + self._per_band(_FIRST_SHARES)) * self.values.clamp(-reach, reach)
        mean, trend = (own[:, :2] + own[:, 2:4] + own[:, 4:] + free).chunk(2, dim=1)
        guides = self.values[:, ::2].clamp(-_GUIDE_LIMIT_SD, _GUIDE_LIMIT_SD).mul_(_GUIDE_GAIN)
        return self.scale.to_noise(torch.cat([mean, trend + (of_mean * guides).sum(dim=1, keepdim=True)], dim=1))

    def _per_band(self, values: Sequence[float]) -> Tensor:
        return self.values.new_tensor(values)[:, None, None, None]


def compress(scores: Tensor) -> Tensor:
    """The inverse hyperbolic sine, several times faster than torch's own on a CPU."""
    return scores.square().add_(1).sqrt_().add_(scores.abs()).log_().copysign_(scores)
