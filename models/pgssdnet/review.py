"""PG-SSDNet's second look: what its first estimate removed, and what it left."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pgssd.models.box import halve
from pgssd.models.network import channels_last
from pgssd.models.noise import FINE, HALVED_COARSE, HALVED_MEDIUM
from pgssd.models.pgssdnet.features import PatlakFeatures
from pgssd.smoothing import blur, enlarge, shrink

REVIEW_BANDS = 6
REVIEW_CONTEXT = 6
REVIEW_SHARES = REVIEW_BANDS + 2

_LIMIT_SD = 6.0
_SHARE_GAIN = 0.3
_MEANS = ((8, HALVED_MEDIUM), (20, HALVED_COARSE))
"""The gain and the sigma of each local mean."""


class Review:
    """`values` are three pairs of mean and trend, in noise SDs: the `noise` found so far, and the fine and the medium
    detail of the images without it.

    True noise has no shape and averages to nothing, so where the first pair does otherwise, it holds signal.
    """

    def __init__(self, features: PatlakFeatures, noise: Tensor, dtype: torch.dtype) -> None:
        self.features, self.noise = features, noise
        estimate = features.images - noise
        medium = blur(features.box.thin().join(lambda run: shrink(estimate[:, :, run])), HALVED_MEDIUM)

        def bands(run: slice) -> tuple[Tensor, ...]:
            scale, found, smoothed = features.scale(run), noise[:, :, run], blur(estimate, FINE, run)
            parts = found, 3 * (estimate[:, :, run] - smoothed), 2 * (smoothed - enlarge(medium, halve(run)))
            values = torch.cat([scale.to_scores(part) for part in parts], dim=1).clamp(-_LIMIT_SD, _LIMIT_SD)
            return values.to(dtype), shrink(found), shrink(values[:, :2].square())

        self.values, self._halved_noise, self._squares = features.box.join_each(bands)

    def inputs(self) -> Sequence[Tensor]:
        """The network's inputs: the bands, and the found noise's local means and power at half the resolution."""

        def read(run: slice) -> tuple[Tensor, Tensor]:
            half, scores = halve(run), _squash(self.values[:, :, run])
            sd = self.features.image_sd[:, :, half]
            means = [_squash(gain * blur(self._halved_noise, sigma, half) / sd) for gain, sigma in _MEANS]
            context = torch.cat([*means, 2 * (blur(self._squares, HALVED_MEDIUM, half) + 0.05).log()], dim=1)
            return channels_last(scores), channels_last(context.to(scores))

        return self.features.box.thin().join_each(read)

    def corrected(self, run: slice, shares: Tensor) -> Tensor:
        """The noise, given a free term for each image and a share of each band."""
        free, of_bands = shares.split([2, REVIEW_BANDS], dim=1)
        own = (of_bands * self.values[:, :, run]).unflatten(1, (-1, 2)).sum(dim=1)
        return self.noise[:, :, run] + self.features.scale(run).to_noise(free + _SHARE_GAIN * own)


def _squash(scores: Tensor) -> Tensor:
    return scores * (1 + 0.25 * scores.square()).rsqrt()
