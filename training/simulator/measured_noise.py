"""A real scanner's noise, taken from two frames of a still phantom."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pgssd.errors import Refusal
from pgssd.smoothing import blur, sigma_voxels
from pgssd.study import Study
from pgssd.study.body import bounding_box
from pgssd.training.simulator.reconstruction import Reconstruction

_LEVEL_MM = 30.0
_END_SLICES = 3
_INSCRIBED = 0.65
"""The sides of a box that stays inside a round phantom, over those of the box around it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MeasuredNoise(Reconstruction):
    """The blurred activity plus `sample`, a box of real noise with variance 1, scaled to the root of the activity.

    Each pass takes the sample at a random offset, mirrored to fill the body.
    """

    sample: Tensor = field(repr=False)
    filter_mm: float = 0.0

    @classmethod
    def of(cls, phantom: Study, resolution_mm: float) -> "MeasuredNoise":
        """The difference of a study's first two frames, over its local SD."""
        if len(phantom.pass_numbers) < 2:
            raise Refusal("Real noise needs two frames of a still phantom, and this study has one.")
        first, second = torch.from_numpy(phantom.frames.block()[:2, _END_SLICES:-_END_SLICES])
        sigma = sigma_voxels(_LEVEL_MM, phantom.grid.spacing_mm)
        difference, activity = first / first.mean() - second / second.mean(), blur(first + second, sigma)
        noise = difference / blur(difference.square(), sigma).sqrt()
        for axis, part in enumerate(bounding_box((activity > 0.4 * activity.max()).numpy())):
            size = round((part.stop - part.start) * _INSCRIBED)
            noise = noise.narrow(axis, (part.start + part.stop - size) // 2, size)
        return cls(sample=(noise - noise.mean()) / noise.std(), resolution_mm=resolution_mm)

    def _reconstruct(
        self, activity: Tensor, mu_per_mm: Tensor, exposure: Tensor, spacing_mm: Sequence[float], rng: Generator | None
    ) -> Tensor:
        image = blur(activity, sigma_voxels(self.resolution_mm, spacing_mm))
        if rng is None:
            return image
        noise = self.sample
        for axis, (size, period) in enumerate(zip(image.shape, self.sample.shape, strict=True)):
            places = (np.arange(size) + rng.integers(2 * period)) % (2 * period)
            noise = noise.index_select(axis, torch.from_numpy(np.minimum(places, 2 * period - 1 - places)))
        return image + noise * float(rng.choice([-1, 1])) * (image / exposure[:, None, None]).sqrt()
