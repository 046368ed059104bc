"""The Ki gain on a study's own frames, without a truth.

The passes are split into two halves with independent noise, whose conventional Ki are a and b, and denoised Ki
f(a) and f(b). Summed over many voxels, the halves' squared errors against the truth are

    conventional = (a - b)^2
    denoised = (f(a) - b)^2 + (f(b) - a)^2 - (a - b)^2

whatever the noise's distribution. Of the latter, (f(a) - f(b))^2 is noise that was left, and the rest is bias. With all
the passes, both variances halve and the bias stays, so it counts twice.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgssd.kinetics.patlak import Patlak
from pgssd.models.patch import Patch
from pgssd.study import Study
from pgssd.study.body import bounding_box, sum_cells

MIN_PASSES_FOR_GAIN = 6
"""Each half needs two for its fit, and one to show the noise."""

PatchDenoiser = Callable[[Patch, Tensor], Tensor]
"""A patch and its body mask in, the denoised frames out."""

Box = tuple[slice, ...]

_OFF_LINE = 1.5
"""Where the misfit is this many times the most that noise explains, the halves have no Ki in common. It is left out."""

_TILE, _MARGIN, _PARTS = 32, 4, 4
_LEAST_TILES, _MOST_TILES = 12, 64
_WANTED_ERROR = 0.1
"""The relative standard error of the squared error at which sampling stops. The gain's is half of it."""

_LEAST_NOISE = 0.003
_GOLDEN = 0.618034


@dataclass(frozen=True)
class KiGain:
    """The RMSE of conventional Ki over that of denoised Ki, with its 95% interval, or else why it is `unknown`.

    An upper end of None means that the data set no limit.
    """

    value: float | None = None
    interval: tuple[float, float | None] | None = None
    unknown: str | None = None

    @classmethod
    def of(cls, error_ratio: float, standard_error: float) -> "KiGain":
        """From the squared error over the conventional one."""
        if not error_ratio > standard_error / 2:
            return cls(unknown="The study has too few independent voxels to tell the error that is left from none.")
        least, most = error_ratio - 1.96 * standard_error, error_ratio + 1.96 * standard_error
        return cls(error_ratio**-0.5, (most**-0.5, least**-0.5 if least > 0 else None))

    @property
    def record(self) -> dict[str, Any]:
        interval = self.interval and list(self.interval)
        return {"ki_gain": self.value, "ki_gain_interval": interval, "ki_gain_unknown": self.unknown}

    def __str__(self) -> str:
        if self.value is None or self.interval is None:
            return f"The Ki gain was not measured. {self.unknown}"
        low, high = self.interval
        change = f"is {self.value:.1f} times lower" if self.value >= 1 else f"is {1 / self.value:.1f} times higher"
        span = f"{low:.1f} to {high:.1f}" if high else f"at least {low:.1f}"
        return f"The error of a voxel's Ki {change} than without denoising (Ki gain, 95% interval: {span})."


def measure_gain(denoise: PatchDenoiser, fitted: Study, patlak: Patlak, slabs: Sequence[slice]) -> KiGain:
    """The gain in the body within some slabs, from as many tiles as it takes.

    Tiles are chosen by priority sampling (Duffield et al. 2007) in proportion to their activity, as their noise is.
    """
    if len(fitted.pass_numbers) < MIN_PASSES_FOR_GAIN:
        return KiGain(unknown=f"It takes at least {MIN_PASSES_FOR_GAIN} passes.")
    boxes, sizes = zip(*(tile for slab in slabs for tile in _tiles(fitted, slab)), strict=True)
    priorities = np.array(sizes) / (1 - (0.5 + _GOLDEN * np.arange(len(sizes))) % 1)
    order, errors = np.argsort(-priorities), []
    for count, index in enumerate(order[:_MOST_TILES], 1):
        patch, body, core = _tile_with_margin(fitted, patlak, boxes[index], slabs)
        if count == 1 and patch.relative_noise() < _LEAST_NOISE:
            return KiGain(unknown="The frames have next to no noise.")
        errors.append(sum_parts(squared_errors(denoise, patch, body)[:, *core]))
        threshold = priorities[order[count]] if count < len(order) else 0
        ratio, error = error_ratio(np.array(errors), np.maximum(threshold / np.take(sizes, order[:count]), 1))
        if count >= _LEAST_TILES and error < _WANTED_ERROR * ratio:
            break
    return KiGain.of(ratio, error)


def squared_errors(denoise: PatchDenoiser, patch: Patch, body: Tensor) -> Tensor:
    """By voxel, the denoised and the conventional Ki's squared error. Only sums over many voxels mean anything."""
    # In the order ABBA, the halves have nearly the same mean time.
    halves = [patch.select([at for at in range(len(patch.frames)) if (at + 1) // 2 % 2 == side]) for side in (0, 1)]
    (a, denoised_a), (b, denoised_b) = (
        half.patlak.ki(torch.stack([half.frames, denoise(half, body)])) for half in halves
    )
    conventional, noise_left = (a - b).square(), (denoised_a - denoised_b).square()
    bias = (denoised_a - b).square() + (denoised_b - a).square() - conventional - noise_left
    return torch.stack([noise_left + 2 * bias, conventional]) * (body & (patch.noise().off_line[0, 0] < _OFF_LINE))


def sum_parts(errors: Tensor) -> NDArray[np.float64]:
    """A patch's squared errors summed in strips of rows, with axes (strip, denoised or conventional)."""
    return np.array([part.sum(dim=(1, 2, 3)).tolist() for part in errors.tensor_split(_PARTS, dim=2)])


def error_ratio(errors: NDArray[np.float64], weights: NDArray[np.float64]) -> tuple[float, float]:
    """The ratio of two sums over (tile, strip, 2), and its standard error. A tile stands for `weights` like it.

    The error has two parts: which tiles were drawn, and the noise in each, which shows from strip to strip.
    """
    above, below = np.moveaxis(errors * weights[:, None, None], -1, 0)
    total = max(float(below.sum()), 1e-30)
    excess = above - above.sum() / total * below
    in_tiles = np.square(np.diff(excess)).sum(axis=1) * _PARTS / (2 * _PARTS - 2)
    variance = (1 - 1 / weights) @ np.square(excess.sum(axis=1)) + (in_tiles / weights).sum()
    return float(above.sum() / total), math.sqrt(variance) / total


def _tiles(fitted: Study, slab: slice) -> Iterator[tuple[Box, float]]:
    """Boxes that cover the body in a slab, each with its activity in the last pass."""
    body = fitted.survey.body[slab]
    if not body.any():
        return
    slices, rows, columns = bounding_box(body)
    for first in range(slab.start + slices.start, slab.start + slices.stop, _TILE):
        layer = range(first, min(first + _TILE, slab.start + slices.stop))
        images = (fitted.frames.image(len(fitted.pass_numbers) - 1, index, rows, columns) for index in layer)
        summed = sum(
            np.abs(image) * fitted.survey.body[at, rows, columns] for at, image in zip(layer, images, strict=True)
        )
        activity = sum_cells(np.asarray(summed), (_TILE, _TILE))
        for down, across in product(*map(range, activity.shape)):
            if activity[down, across] > 0:
                top, left = rows.start + down * _TILE, columns.start + across * _TILE
                box = slice(first, layer.stop), slice(top, top + _TILE), slice(left, left + _TILE)
                yield box, float(activity[down, across])


def _tile_with_margin(fitted: Study, patlak: Patlak, tile: Box, slabs: Sequence[slice]) -> tuple[Patch, Tensor, Box]:
    """The patch around a tile, its body, and the tile's place in it."""
    slab = next(slab for slab in slabs if slab.start <= tile[0].start < slab.stop)
    limits = (slab, *(slice(0, size) for size in fitted.grid.shape[1:]))
    box = tuple(
        slice(max(part.start - _MARGIN, limit.start), min(part.stop + _MARGIN, limit.stop))
        for part, limit in zip(tile, limits, strict=True)
    )
    core = tuple(slice(part.start - at.start, part.stop - at.start) for part, at in zip(tile, box, strict=True))
    return Patch.of(fitted, patlak, box), torch.from_numpy(fitted.survey.body[box]), core
