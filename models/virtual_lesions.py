"""Lesions of known Ki, added to a patient's own frames. They are lobed, where training's are ellipsoids."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pgssd.models.added_noise import added_noise, noise_grain, rounded
from pgssd.models.inference import not_more_negative
from pgssd.models.noise import FINE, MEDIUM, TINY_SUV, Noise
from pgssd.models.patch import Patch
from pgssd.models.sampling import log_uniform
from pgssd.smoothing import blur, sigma_voxels
from pgssd.study.grid import sphere_radius_mm

VOLUMES_ML = {"< 1 ml": (0.2, 1.0), "1-10 ml": (1.0, 10.0), "> 10 ml": (10.0, 30.0)}
"""The size classes, and the volumes drawn for each."""

_PER_PATCH = {"> 10 ml": 2, "1-10 ml": 6, "< 1 ml": 12}
_KI_PER_MIN = (0.008, 0.05)
_INTERCEPT = (0.1, 0.6)
_RESOLUTION_MM = 4.5
_HOST_POWER = 0.75
"""A voxel's odds of hosting a lesion go as this power of its uptake, so that organs get their share."""

_GAP_MM = 10.0
_TRIES = 20


@dataclass(frozen=True, eq=False)
class VirtualLesions:
    """A patch with lesions and their own noise in it. Each lesion is listed by its size class and its voxels."""

    patch: Patch
    regions: list[tuple[str, Tensor]]

    @classmethod
    def insert(cls, patch: Patch, body: Tensor, rng: Generator) -> "VirtualLesions":
        """As many as fit apart from each other, in tissue of any but the highest uptake.

        A lesion takes the place of its host's uptake, so one in the liver may be hard to see in the mean frame.
        """
        noise, spacing_mm = patch.noise(), np.array(patch.spacing_mm)
        activity, grain = noise.activity[0, 0], noise_grain(patch, noise)
        hosts = body & (activity <= 8 * activity[body].median())
        places_mm = hosts.nonzero().numpy() * spacing_mm
        odds = activity[hosts].pow(_HOST_POWER).double().numpy()
        axes_mm = [axis * step for axis, step in zip(np.indices(body.shape, sparse=True), spacing_mm, strict=True)]
        parameters, regions = torch.zeros(2, *body.shape), []
        taken: list[tuple[np.ndarray, float]] = []
        for name, count in _PER_PATCH.items():
            for centres_mm in rng.choice(places_mm, (count, _TRIES), p=odds / odds.sum()):
                volume_ml = log_uniform(rng, *VOLUMES_ML[name])
                radius_mm = sphere_radius_mm(volume_ml)
                free = [
                    centre
                    for centre in centres_mm
                    if all(math.dist(centre, other) > radius_mm + reach + _GAP_MM for other, reach in taken)
                ]
                voxels = max(round(1000 * volume_ml / spacing_mm.prod()), 1)
                if not free or voxels > body.numel() / 8:
                    continue
                taken.append((free[0], radius_mm))
                region = _lobes(axes_mm, free[0] + rng.normal(0, 0.35 * radius_mm, (3, 3)), voxels)
                parameters[0, region] = log_uniform(rng, *_KI_PER_MIN)
                parameters[1, region] = rng.uniform(*_INTERCEPT)
                regions.append((name, region))
        replaced = blur(patch.patlak.fit(patch.frames), MEDIUM) * (parameters[0] > 0)
        # The scanner blurs a lesion, and then the reconstruction smooths it as it does the noise.
        seen = blur(parameters - replaced, sigma_voxels(_RESOLUTION_MM, patch.spacing_mm))
        signal = patch.patlak.predict(blur(seen, rounded(grain)))
        contrast = 1 + patch.patlak.mean_frame(signal).clamp(min=0) / activity
        per_suv = noise.variance[0] / activity * contrast ** _extra_power(patch, noise, body)
        own_noise = added_noise(signal.clamp(min=0), per_suv, grain, patch.patlak, rng)
        frames = not_more_negative(patch.frames + signal + own_noise, patch.frames)
        return cls(replace(patch, frames=frames), regions)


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
