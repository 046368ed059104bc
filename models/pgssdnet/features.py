"""The Patlak features: what PG-SSDNet computes once for all frames."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pgssd.kinetics.patlak import mix
from pgssd.models.box import Box, halve
from pgssd.models.network import channels_last
from pgssd.models.noise import FINE, HALVED_COARSE, HALVED_MEDIUM, TINY_SUV, Noise
from pgssd.models.pgssdnet.bands import BANDS, POWERS, Bands, Scale
from pgssd.models.summary import Basis, Summary
from pgssd.smoothing import blur, enlarge

CONTEXT = 15 + 2 * POWERS

_NOISE_SAMPLES = 6
_SPECTRUM_BANDS = ((1.0, 0, 0), (0, 1.0, 1.0), HALVED_MEDIUM, HALVED_COARSE)
_SPECTRUM_SIGMA = 4.0


class PatlakFeatures:
    """A box's features. Only four volumes have the full resolution; `bands` makes the rest for a run of slices.

    A ratio is the smoothed trend over the smoothed mean, so that ratio x mean is a HYPR-like guess at the trend.
    `image_sd` is the noise of the mean frame and the trend, at half the resolution.
    """

    def __init__(self, box: Box, basis: Basis, spacing_mm: Sequence[float]) -> None:
        summary = Summary.of(box, basis)
        self.box, self.basis, self.spacing_mm, self.noise = box, basis, spacing_mm, Noise.measure(summary)
        self.images, self.halved_residuals = summary.images, summary.halved_residuals
        medium, coarse = blur(summary.halved_images, HALVED_MEDIUM), blur(summary.halved_images, HALVED_COARSE)
        self._ratios = torch.cat([part[:, 1:] / part[:, :1].clamp(min=TINY_SUV) for part in (medium, coarse)], dim=1)
        level, (ratio, coarse_ratio) = medium[:, :1], self._ratios.clamp_(-5, 5).chunk(2, dim=1)
        self._levels = torch.cat([level, level - coarse[:, :1], (ratio - coarse_ratio) * level], dim=1)
        self._scales, self._sd = torch.cat([ratio, self.noise.sd], dim=1), self.noise.sd
        self.image_sd = self._sd * basis.unit_sd[:, ::2]
        details = box.thin().join(lambda run: self._details(run, *(enlarge(one, halve(run)) for one in (level, ratio))))
        self._smoothed = box.thin().join(lambda run: blur(details, FINE, run))

    def scale(self, run: slice) -> Scale:
        ratio, sd = enlarge(self._scales, halve(run)).chunk(2, dim=1)
        return Scale(ratio, self.basis.unit_sd[:, run] * sd, self.noise, run, math.prod(self.spacing_mm) ** (1 / 3))

    def bands(self, run: slice) -> Bands:
        scale, smoothed = self.scale(run), self._smoothed[:, :, run]
        level, broad = enlarge(self._levels, halve(run)).split([1, 2], dim=1)
        values = torch.cat([self._details(run, level, scale.ratio).sub_(smoothed), smoothed, broad], dim=1)
        values.unflatten(1, (-1, 2)).div_(scale.sd[:, None])
        return Bands(values, scale)

    def inputs(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The network's inputs: the bands, and their context at half the resolution."""

        def read(run: slice) -> tuple[Tensor, Tensor]:
            bands = self.bands(run)
            return channels_last(bands.scores().to(dtype)), bands.products()

        def context(run: slice) -> Tensor:
            half = halve(run)
            parts = *(part[:, :, half] for part in surroundings), _spectrum(powers, half), *_powers(products, half)
            return channels_last(torch.cat(parts, dim=1).to(dtype))

        scores, products = self.box.join_each(read)
        surroundings, powers = list(self._surroundings()), self._noise_powers()
        return scores, self.box.thin().join(context)

    def _details(self, run: slice, level: Tensor, ratio: Tensor) -> Tensor:
        """The two images less their guesses."""
        images = self.images[:, :, run]
        return images - torch.cat([level, ratio * images[:, :1]], dim=1)

    def _surroundings(self) -> Iterator[Tensor]:
        noise, unit_sd, shared = self.noise, self.basis.unit_sd[:, ::2], self.basis.shared[:, ::2]
        yield (noise.activity / self.image_sd[:, :1]).log_() - 2
        yield (self._ratios + shared).clamp_(-1.5, 2.5) - 0.5
        yield (torch.cat([noise.local_variance, noise.misfit], dim=1) / noise.variance).log_().clamp_(min=-3)
        protocol = self._sd.new_tensor([self.spacing_mm[0] / 3, self.spacing_mm[2] / 3, self.box.shape[1] / 10]).log()
        for value in ((unit_sd[1:] / unit_sd[:1]).log() - 1, shared.clamp(-1.5, 2.5), *protocol):
            yield value.expand_as(self._sd)

    def _noise_powers(self) -> Tensor:
        """A weight, and that times the noise's power along the axis, across it and at three scales."""
        to_noise = self.basis.to_noise[::2]
        to_samples = to_noise[:, :: -(-to_noise.shape[1] // _NOISE_SAMPLES)]
        to_samples = to_samples * (to_noise.shape[1] / to_samples.shape[1]) ** 0.5
        samples = mix(to_samples, self.halved_residuals).div_(self._sd)

        def powers(run: slice) -> Tensor:
            half = halve(run)
            own, weight = samples[:, :, half], self.noise.activity[:, :, half].sqrt()
            along, across, medium, coarse = (blur(samples, sigma, half) for sigma in _SPECTRUM_BANDS)
            bands = (own - along, 1), (own - across, 1), (own - medium, 1), (medium - coarse, 10), (coarse, 30)
            squares = [band.square_().sum(dim=1, keepdim=True).mul_(gain).clamp_(max=3) for band, gain in bands]
            return torch.cat([torch.ones_like(weight), *squares], dim=1).mul_(weight)

        return self.box.thin().join(powers)


def _spectrum(powers: Tensor, slices: slice) -> Tensor:
    """The noise's mean powers over a wide window, which tell reconstructions apart."""
    sums = blur(powers, _SPECTRUM_SIGMA, slices)
    return (sums[:, 1:] / sums[:, :1]).add_(0.003).log_().mul_(1.5).add_(2)


def _powers(products: Tensor, slices: slice) -> Iterator[Tensor]:
    """Near each block and over a wide window: how the trend's bands follow the mean's, and each band's power."""
    for sigma in (HALVED_MEDIUM, HALVED_COARSE):
        powers, shared = blur(products, sigma, slices).split([BANDS, POWERS - BANDS], dim=1)
        yield 3 * shared * powers.add_(0.01)[:, 2::2].rsqrt()
        yield powers.log_().add_(1.5)
