"""Properties of the noise that one box in the middle of the body shows well enough."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from pgssd.kinetics.patlak import mix
from pgssd.smoothing import blur
from pgssd.study import Study
from pgssd.study.body import bounding_box
from pgssd.study.frames import Array
from pgssd.uncertainty.residuals import faster_half

_HALF_SIZE = (20, 40, 40)
_REACH_MM = 16.0
_MOST_SAMPLES = 6


@dataclass(frozen=True, eq=False)
class NoiseSample:
    """`correlation` is that of the noise by offset in voxels, with no offset in its centre. `passed` is the share of
    the variance from pass to pass that the denoised frames still have."""

    correlation: Array
    passed: float

    @classmethod
    def measure(cls, fitted: Study, denoised: Study, basis: Tensor) -> "NoiseSample":
        body = fitted.survey.body
        middle = int(np.searchsorted(areas := np.count_nonzero(body, axis=(1, 2)).cumsum(), areas[-1] / 2))
        centre = (middle, *((part.start + part.stop) // 2 for part in bounding_box(body[middle])))
        box = tuple(slice(max(at - half, 0), at + half) for at, half in zip(centre, _HALF_SIZE, strict=True))
        before, after = (
            faster_half(mix(basis[box[0]], torch.from_numpy(study.frames.block(*box))))[-_MOST_SAMPLES:]
            for study in (fitted, denoised)
        )
        inside = torch.from_numpy(body[box])
        scale = inside / (blur(before.square().mean(dim=0), 3.0).sqrt() + 1e-6)
        before, after = before * scale, after * scale
        reach = [
            min(round(_REACH_MM / spacing), (size - 1) // 2)
            for spacing, size in zip(fitted.grid.spacing_mm, inside.shape, strict=True)
        ]
        products, pairs = (_lagged_sums(part.numpy(), reach) for part in (before, inside[None].float()))
        correlation = products / pairs.clip(1)
        correlation[*reach] += 1e-9
        return cls(correlation / correlation[*reach], float(after.square().sum() / (before.square().sum() + 1e-9)))


def _lagged_sums(volumes: Array, reach: list[int]) -> Array:
    """The sum of products of voxels, for every offset within reach."""
    shape = [fft.next_fast_len(size + extra, real=True) for size, extra in zip(volumes.shape[1:], reach, strict=True)]
    sums = fft.irfftn(np.square(np.abs(fft.rfftn(volumes, shape))).sum(axis=0), shape)
    return sums[np.ix_(*(np.arange(-extra, extra + 1) for extra in reach))]
