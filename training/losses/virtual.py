"""Structures of known activity, added to noisy frames so that training can see what the network does to them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pgssd.models.added_noise import added_noise, noise_grain, rounded
from pgssd.models.noise import Noise
from pgssd.models.patch import Patch
from pgssd.models.sampling import log_uniform
from pgssd.smoothing import FWHM_PER_SIGMA, blur

_LESIONS_PER_PATCH = 1.3
_CURVES_PER_PATCH = 0.9
_TUBES = 0.5


@dataclass(frozen=True, eq=False)
class Virtual:
    """`signal` and its own `noise` are shaped like a batch of one patch, and `variance` like a noise map.

    Lesions lie on the Patlak line, and curves rise and fall off it. Each is listed by its region, as weights that sum
    to 1.
    """

    signal: Tensor
    noise: Tensor
    variance: Tensor
    lesions: list[Tensor]
    curves: list[Tensor]

    @classmethod
    def draw(cls, patch: Patch, measured: Noise, rng: Generator) -> "Virtual":
        spacing_mm, passes = np.array(patch.spacing_mm), len(patch.frames)
        activity = measured.activity[0, 0]
        grain = noise_grain(patch, measured)
        places = activity.sqrt().flatten().cumsum(dim=0)
        lesions, curves = rng.poisson((_LESIONS_PER_PATCH, _CURVES_PER_PATCH))
        signal, regions = torch.zeros_like(patch.frames), []
        for index in range(lesions + curves):
            place = int(torch.searchsorted(places, places[-1] * rng.random()))
            centre = np.unravel_index(place, activity.shape) + rng.uniform(-0.5, 0.5, 3)
            if index < lesions:
                radii_mm = log_uniform(rng, 3.5, 18) * np.exp(rng.normal(0, 0.2, 3))
                parameters = patch.patlak.design.new_tensor([log_uniform(rng, 0.003, 0.05), rng.uniform(-0.1, 0.7)])
                curve = (patch.patlak.design @ parameters).T.clamp(min=0).float()
            else:
                radii_mm, suv = _surging(rng, passes)
                curve = signal.new_tensor(suv)[:, None]
            region = _ellipsoid(activity.shape, centre, radii_mm / spacing_mm).to(signal)
            sigma = np.hypot(grain, rng.uniform(1.5, 5.5) / FWHM_PER_SIGMA / spacing_mm)
            signal += curve[..., None, None] * blur(region, rounded(sigma))
            regions.append(region / region.sum())
        per_suv = measured.variance / measured.activity * log_uniform(rng, 0.6, 3)
        noise = added_noise(signal, per_suv, grain, patch.patlak, rng)
        return cls(signal[None], noise, per_suv * signal.mean(dim=0), regions[:lesions], regions[lesions:])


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


def _ellipsoid(shape: torch.Size, centre: np.ndarray, radii: np.ndarray) -> Tensor:
    distance = sum(
        ((axis - at) / radius) ** 2
        for axis, at, radius in zip(np.indices(shape, sparse=True), centre, radii, strict=True)
    )
    return torch.from_numpy(distance <= max(1, np.min(distance)))
