"""The Patlak features: what PG-SSDNet computes once for all frames."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from pgssd.models.bands import BANDS, POWERS, Bands
from pgssd.models.box import Box, halve
from pgssd.models.noise import FINE, HALVED_COARSE, HALVED_MEDIUM, TINY_SUV, Noise
from pgssd.models.summary import Basis, Summary
from pgssd.smoothing import blur, enlarge

CONTEXT = 10 + 2 * POWERS


class PatlakFeatures:
    """A box's features. Only four volumes have the full resolution; `bands` makes the rest for a run of slices.

    A ratio is the smoothed trend over the smoothed mean, so that ratio x mean is a HYPR-like guess at the trend.
    """

    def __init__(self, box: Box, basis: Basis) -> None:
        summary = Summary.of(box, basis)
        self.box, self.basis, self.noise = box, basis, Noise.measure(summary)
        self.halved_residuals = summary.halved_residuals
        medium, coarse = blur(summary.halved_images, HALVED_MEDIUM), blur(summary.halved_images, HALVED_COARSE)
        self._ratios = torch.cat([part[:, 1:] / part[:, :1].clamp(min=TINY_SUV) for part in (medium, coarse)], dim=1)
        level, (ratio, coarse_ratio) = medium[:, :1], self._ratios.clamp_(-5, 5).chunk(2, dim=1)
        self._details = summary.images

        def subtract_guesses(run: slice) -> None:
            mean, trend = self._details[:, :, run].chunk(2, dim=1)
            trend.sub_(enlarge(ratio, halve(run)).mul_(mean))
            mean.sub_(enlarge(level, halve(run)))

        box.for_each_run(subtract_guesses)
        self._smoothed = blur(self._details, FINE)
        broad = [level - coarse[:, :1], (ratio - coarse_ratio) * level]
        self._halved = torch.cat([*broad, ratio, self.sd, self.noise.greatest_sd], dim=1)

    @cached_property
    def sd(self) -> Tensor:
        """The noise of a frame of weight 1, at half the resolution."""
        return self.noise.variance.sqrt()

    def bands(self, run: slice) -> Bands:
        broad, ratio, sd, greatest_sd = enlarge(self._halved, halve(run)).split([2, 1, 1, 1], dim=1)
        smoothed, image_sd = self._smoothed[:, :, run], self.basis.unit_sd[:, run] * sd
        values = torch.cat([self._details[:, :, run] - smoothed, smoothed, broad], dim=1)
        values.unflatten(1, (-1, 2)).div_(image_sd[:, None])
        return Bands(values, ratio, image_sd, greatest_sd / sd)

    def inputs(self, spacing_mm: Sequence[float], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The network's inputs: the bands, and their context at half the resolution."""
        batch, _, *shape = self.box.shape
        scores = self.sd.new_empty(batch, *shape, BANDS, dtype=dtype).movedim(-1, 1)
        products = self.sd.new_empty(batch, POWERS, *self.sd.shape[2:])

        def fill(run: slice) -> None:
            bands = self.bands(run)
            scores[:, :, run], products[:, :, halve(run)] = bands.scores(), bands.products()

        self.box.for_each_run(fill)
        context = [part.to(dtype) for part in (*self._surroundings(spacing_mm), *_powers(products))]
        return scores, torch.cat(context, dim=1)

    def _surroundings(self, spacing_mm: Sequence[float]) -> Iterator[Tensor]:
        noise, unit_sd, shared = self.noise, self.basis.unit_sd[:, ::2], self.basis.shared[:, ::2]
        yield (noise.activity / self.sd / unit_sd[:1]).log_() - 2
        yield (self._ratios + shared).clamp_(-1.5, 2.5) - 0.5
        yield (torch.cat([noise.local_variance, noise.misfit], dim=1) / noise.variance).log_().clamp_(min=-3)
        protocol = self.sd.new_tensor([spacing_mm[0] / 3, spacing_mm[2] / 3, self.box.shape[1] / 10]).log()
        for value in ((unit_sd[1:] / unit_sd[:1]).log() - 1, shared.clamp(-1.5, 2.5), *protocol):
            yield value.expand_as(self.sd)


def _powers(products: Tensor) -> Iterator[Tensor]:
    """Near each block and over a wide window: how the trend's bands follow the mean's, and each band's power."""
    for sigma in (HALVED_MEDIUM, HALVED_COARSE):
        powers, shared = blur(products, sigma).split([BANDS, POWERS - BANDS], dim=1)
        yield 3 * shared * powers.add_(0.01)[:, 2::2].rsqrt()
        yield powers.log_().add_(1.5)
