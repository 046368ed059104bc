"""Lesions of known Ki, added to a patient's own frames. They are lobed, where training's are ellipsoids."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pgssd.models.added_noise import added_noise, noise_grain, noise_in_mean, rounded
from pgssd.models.denoisers import MethodDenoiser
from pgssd.models.inference import not_more_negative
from pgssd.models.noise import FINE, MEDIUM, TINY_SUV, Noise
from pgssd.models.patch import Patch
from pgssd.models.sampling import log_uniform
from pgssd.smoothing import blur, sigma_voxels
from pgssd.study.grid import sphere_radius_mm

VOLUMES_ML = {"< 1 ml": (0.2, 1.0), "1-10 ml": (1.0, 10.0), "> 10 ml": (10.0, 30.0)}
"""The size classes of bright lesions, and the volumes drawn for each."""

KI_ONLY = "Ki-only"
"""The class of lesions that the data clearly show in Ki, and that leave the mean frame as it is."""

_PER_PATCH = {"> 10 ml": 2, KI_ONLY: 3, "1-10 ml": 6, "< 1 ml": 12}
_KI_PER_MIN = (0.008, 0.05)
_INTERCEPT = (0.1, 0.6)
_KI_ONLY_ML = (1.0, 10.0)
_KI_ONLY_SCORES = (5.0, 9.0)
"""A Ki-only lesion's contrast, in standard errors of its mean."""

_LEAST_KI_PER_MIN = 0.002
_RESOLUTION_MM = 4.5
_HOST_POWER = 0.75
"""A voxel's odds of hosting a lesion go as this power of its uptake, so that organs get their share."""

_GAP_MM = 10.0
_TRIES = 20


@dataclass(frozen=True, eq=False)
class VirtualLesion:
    """`ki` is what there is to keep: a bright lesion's conventional mean, or a Ki-only lesion's contrast."""

    name: str
    region: Tensor
    ki: float


@dataclass(frozen=True, eq=False)
class VirtualLesions:
    """A patch with lesions and their own noise in it."""

    patch: Patch
    lesions: list[VirtualLesion]

    @classmethod
    def insert(cls, patch: Patch, body: Tensor, rng: Generator) -> "VirtualLesions":
        """As many as fit apart from each other, in tissue of any but the highest uptake.

        A bright lesion takes the place of its host's uptake. A Ki-only one is added to it.
        """
        noise, patlak = patch.noise(), patch.patlak
        activity, grain = noise.activity[0, 0], noise_grain(patch, noise)

        def scanned(volumes: Tensor) -> Tensor:
            """The scanner blurs a lesion, and then the reconstruction smooths it as it does the noise."""
            return blur(blur(volumes, sigma_voxels(_RESOLUTION_MM, patch.spacing_mm)), rounded(grain))

        parameters, hidden = torch.zeros(2, *body.shape), torch.zeros_like(patch.frames)
        bright, ki_only, ki_only_curve = [], [], patch.curve(ki=1, uptake=0)
        for name, region in _regions(body, activity, np.array(patch.spacing_mm), rng):
            if name != KI_ONLY:
                parameters[0, region] = log_uniform(rng, *_KI_PER_MIN)
                parameters[1, region] = rng.uniform(*_INTERCEPT)
                bright.append((name, region))
                continue
            weights, image = region / region.sum(), scanned(region.float())
            error = (weights * patch.ki_sd(noise)).sum() * noise_in_mean(weights, grain)
            contrast = max(
                float(error) * rng.uniform(*_KI_ONLY_SCORES), _LEAST_KI_PER_MIN * float(image[region].mean())
            )
            curve = ki_only_curve * contrast / image[region].mean()
            if -curve.min() < activity[region].mean():  # no frame can lose more activity than it has
                hidden += curve * image
                ki_only.append(VirtualLesion(name, region, contrast))
        replaced = blur(patlak.fit(patch.frames), MEDIUM) * (parameters[0] > 0)
        signal = patlak.predict(scanned(parameters - replaced))
        contrast_to_host = 1 + patlak.mean_frame(signal).clamp(min=0) / activity
        per_suv = noise.variance[0] / activity * contrast_to_host ** _extra_power(patch, noise, body)
        own_noise = added_noise(signal.clamp(min=0), per_suv, grain, patlak, rng)
        frames = not_more_negative(patch.frames + signal + own_noise, patch.frames) + hidden
        ki = patlak.ki(frames)
        lesions = [VirtualLesion(name, region, float(ki[region].mean())) for name, region in bright]
        return cls(replace(patch, frames=frames), lesions + ki_only)

    def kept(self, denoiser: MethodDenoiser, body: Tensor) -> Iterator[tuple[str, tuple[float, float]]]:
        """Each lesion's class, with its Ki after denoising and before.

        Only Ki-only lesions have the guard's help. A network that needs it for bright ones is broken.
        """
        patch, unguarded = self.patch, denoiser.unguarded(self.patch)
        changes = patch.patlak.ki(torch.stack([unguarded, denoiser.guarded(patch, unguarded, body)]) - patch.frames)
        for one in self.lesions:
            yield one.name, (one.ki + float(changes[int(one.name == KI_ONLY), one.region].mean()), one.ki)


def _regions(body: Tensor, activity: Tensor, spacing_mm: np.ndarray, rng: Generator) -> Iterator[tuple[str, Tensor]]:
    """The class and the voxels of each lesion that finds room."""
    hosts = body & (activity <= 8 * activity[body].median())
    places_mm, odds = hosts.nonzero().numpy() * spacing_mm, activity[hosts].pow(_HOST_POWER).double().numpy()
    axes_mm = [axis * step for axis, step in zip(np.indices(body.shape, sparse=True), spacing_mm, strict=True)]
    taken: list[tuple[np.ndarray, float]] = []
    for name, count in _PER_PATCH.items():
        for centres_mm in rng.choice(places_mm, (count, _TRIES), p=odds / odds.sum()):
            volume_ml = log_uniform(rng, *VOLUMES_ML.get(name, _KI_ONLY_ML))
            radius_mm = sphere_radius_mm(volume_ml)
            free = [
                centre
                for centre in centres_mm
                if all(math.dist(centre, other) > radius_mm + reach + _GAP_MM for other, reach in taken)
            ]
            voxels = max(round(1000 * volume_ml / spacing_mm.prod()), 1)
            if free and voxels <= body.numel() / 8:
                taken.append((free[0], radius_mm))
                yield name, _lobes(axes_mm, free[0] + rng.normal(0, 0.35 * radius_mm, (3, 3)), voxels)


def _extra_power(patch: Patch, noise: Noise, body: Tensor) -> float:
    """Iterative reconstruction makes the variance grow faster than the activity. By which power, in this patch."""
    activity = blur(patch.patlak.mean_frame(patch.frames)[0], FINE).clamp(min=TINY_SUV)
    logs = torch.stack([activity, noise.local_variance[0, 0] / activity]).log()
    contrast, excess = (logs - blur(logs * body, MEDIUM) / blur(body.float(), MEDIUM))[:, body]
    return float((contrast @ excess / (contrast @ contrast + 1)).clamp(0, 1))


def _lobes(axes_mm: list[np.ndarray], centres_mm: np.ndarray, voxels: int) -> Tensor:
    """Overlapping spheres, of the radius that gives them this many voxels."""
    squares = [sum((axis - at) ** 2 for axis, at in zip(axes_mm, centre, strict=True)) for centre in centres_mm]
    nearest = np.min(squares, axis=0)
    return torch.from_numpy(nearest <= np.partition(nearest, voxels - 1, axis=None)[voxels - 1])
