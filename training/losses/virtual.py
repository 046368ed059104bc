"""Structures of known activity, added to noisy frames so that training can see what the network does to them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pgssd.models.added_noise import added_noise, noise_grain, noise_in_mean, rounded
from pgssd.models.noise import Noise
from pgssd.models.patch import Patch
from pgssd.models.sampling import log_uniform
from pgssd.smoothing import FWHM_PER_SIGMA, blur

_LESIONS_PER_PATCH = 1.2
_FAINT_LESIONS_PER_PATCH = 2.5
_CURVES_PER_PATCH = 0.9
_TUBES = 0.5

_FAINT_SCORES = (2.0, 11.0)
"""A faint lesion's size, in standard errors of its own mean Ki."""

_KINDS, _KIND_ODDS = ((1, 0), (1, 1), (0, 1)), (0.6, 0.15, 0.25)
"""The change of Ki and of the mean frame in a Ki-only, an ordinary and an SUV-only lesion."""

_COLD = 0.1
_FALSE_KI = 0.3
"""What it costs to gain Ki from brightness, over what it costs to lose Ki."""


@dataclass(frozen=True, eq=False)
class FaintLesions:
    """Per lesion: its region, the cost of a rise of its mean Ki, that mean's standard error, and its size.

    A lesion's size is its change of Ki, or for one that shows in SUV alone, the Ki that would be as bright. Its cost
    has the sign of a denoiser's usual error: losing the Ki that is there, and finding some in what is bright.
    """

    regions: Tensor
    costs: Tensor
    errors: Tensor
    sizes: Tensor


@dataclass(frozen=True, eq=False)
class Virtual:
    """`signal` and its own `noise` are shaped like a batch of one patch, and `variance` like a noise map.

    Lesions lie on the Patlak line, and curves rise and fall off it. Each is listed by its region, as weights that sum
    to 1, with axes (structure, voxel).
    """

    signal: Tensor
    noise: Tensor
    variance: Tensor
    lesions: Tensor
    curves: Tensor
    faint: FaintLesions

    @classmethod
    def draw(cls, patch: Patch, measured: Noise, rng: Generator) -> "Virtual":
        shapes, design = _Shapes(patch, measured, rng), patch.patlak.design
        lesions, curves, faint_count = rng.poisson((_LESIONS_PER_PATCH, _CURVES_PER_PATCH, _FAINT_LESIONS_PER_PATCH))
        signal, regions = torch.zeros_like(patch.frames), patch.frames.new_zeros(lesions + curves, shapes.voxels)
        for index in range(lesions + curves):
            if index < lesions:
                radii_mm = log_uniform(rng, 3.5, 18) * np.exp(rng.normal(0, 0.2, 3))
                parameters = design.new_tensor([log_uniform(rng, 0.003, 0.05), rng.uniform(-0.1, 0.7)])
                curve = (design @ parameters).T.clamp(min=0).float()
            else:
                radii_mm, suv = _surging(rng, len(patch.frames))
                curve = signal.new_tensor(suv)[:, None]
            regions[index], image = shapes.draw(radii_mm)
            signal.addcmul_(curve[..., None, None], image)
        faint, faint_signal = _faint_lesions(patch, measured, shapes, faint_count, rng)
        activity = signal + faint_signal.mean(dim=0).clamp_(min=0)
        per_suv = measured.variance / measured.activity * log_uniform(rng, 0.6, 3)
        noise = added_noise(activity, per_suv, shapes.grain, patch.patlak, rng)
        variance = per_suv * activity.mean(dim=0)
        return cls(signal.add_(faint_signal)[None], noise, variance, regions[:lesions], regions[lesions:], faint)


class _Shapes:
    """Ellipsoids at random places, more of them where there is more activity."""

    def __init__(self, patch: Patch, measured: Noise, rng: Generator) -> None:
        self.activity, self.grain, self.rng = measured.activity[0, 0], noise_grain(patch, measured), rng
        self.spacing_mm, self.voxels = np.array(patch.spacing_mm), self.activity.numel()
        self._places = self.activity.sqrt().flatten().cumsum(dim=0)

    def draw(self, radii_mm: np.ndarray) -> tuple[Tensor, Tensor]:
        """An ellipsoid's weights by voxel, and its image in a scanner."""
        shape, rng = self.activity.shape, self.rng
        place = int(torch.searchsorted(self._places, self._places[-1] * rng.random()))
        centre, radii = np.unravel_index(place, shape) + rng.uniform(-0.5, 0.5, 3), radii_mm / self.spacing_mm
        axes = zip(np.indices(shape, sparse=True), centre, radii, strict=True)
        distance = sum(((axis - at) / radius) ** 2 for axis, at, radius in axes)
        region = torch.from_numpy(distance <= max(1, np.min(distance))).to(self.activity)
        sigma = np.hypot(self.grain, rng.uniform(1.5, 5.5) / FWHM_PER_SIGMA / self.spacing_mm)
        return region.flatten() / region.sum(), blur(region, rounded(sigma))


def _faint_lesions(
    patch: Patch, measured: Noise, shapes: _Shapes, count: int, rng: Generator
) -> tuple[FaintLesions, Tensor]:
    """Hot and cold lesions of every kind near the limit of detection, and their frames."""
    signal, voxel_sd = torch.zeros_like(patch.frames), patch.ki_sd(measured).flatten()
    regions, (costs, errors, sizes) = signal.new_zeros(count, shapes.voxels), signal.new_zeros(3, count)
    for index in range(count):
        region, image = shapes.draw(log_uniform(rng, 5.5, 14) * np.exp(rng.normal(0, 0.2, 3)))
        error = region @ voxel_sd * noise_in_mean(region.view_as(image), shapes.grain)
        recovery = region @ image.flatten()
        slope, uptake = rng.choice(_KINDS, p=_KIND_ODDS) + rng.normal(0, (0.1, 0.2))
        sign = -1 if rng.random() < _COLD else 1
        curve = sign * patch.curve(ki=slope, uptake=uptake)
        # No frame may lose more activity than it has.
        most = region @ shapes.activity.flatten() / (-curve.min()).clamp(min=1e-6)
        height = torch.minimum(log_uniform(rng, *_FAINT_SCORES) * error / recovery, most)
        signal.addcmul_(height * curve, image)
        regions[index], errors[index], sizes[index] = region, error, height * recovery
        costs[index] = sign * (_FALSE_KI * max(uptake - slope, 0) - slope)
    return FaintLesions(regions, costs, errors, sizes), signal


def _surging(rng: Generator, passes: int) -> tuple[np.ndarray, np.ndarray]:
    """The radii of a pool or of a thin tube, and its SUV in each pass: up to three surges on a steady level."""
    if rng.random() < _TUBES:
        radii_mm = rng.permutation([*log_uniform(rng, 2.5, 5) * np.exp(rng.normal(0, 0.1, 2)), rng.uniform(10, 50)])
    else:
        radii_mm = log_uniform(rng, 3.5, 22) * np.exp(rng.normal(0, 0.4, 3))
    count = rng.integers(1, 4)
    times, heights = rng.uniform(-0.05, 1.05, (count, 1)), rng.uniform(0.3, 1, count)
    surges = heights @ np.exp(-0.5 * ((np.linspace(0, 1, passes) - times) / log_uniform(rng, 0.03, 0.3 / count)) ** 2)
    return radii_mm, log_uniform(rng, 15, 300) / np.median(radii_mm) * (surges + log_uniform(rng, 0.02, 0.5))
