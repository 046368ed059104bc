"""Smoothing and resizing of tensors.

Each axis is a product with a banded matrix, which is several times faster than a one-channel convolution.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

FWHM_PER_SIGMA = 2.354820045

Blocks = list[tuple[slice, Tensor]]
"""A matrix as runs of rows, each cut down to the columns that it uses."""

_BLOCK_ROWS = 16


def blur(volumes: Tensor, sigma_voxels: float | Sequence[float], slices: slice = slice(None)) -> Tensor:
    """Smooth the last three axes, and return the given slices.

    The kernel ends at three sigma and is renormalised at the borders.
    """
    sigmas = sigma_voxels if isinstance(sigma_voxels, Sequence) else (sigma_voxels,) * 3
    if not sigmas[0]:
        volumes = volumes[..., slices, :, :]
    for axis, sigma, part in zip((-3, -2, -1), sigmas, (slices, slice(None), slice(None)), strict=True):
        if sigma:
            size = volumes.shape[axis]
            volumes = _apply(_gaussian(size, sigma, *part.indices(size)[:2], volumes.device), volumes, axis)
    return volumes


def shrink(volumes: Tensor) -> Tensor:
    """Halve the last three axes by averaging."""
    slices = volumes[..., ::2, :, :] + volumes[..., 1::2, :, :]
    rows = slices[..., ::2, :] + slices[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 8


def enlarge(volumes: Tensor, slices: slice = slice(None)) -> Tensor:
    """Double the last three axes by linear interpolation, and return what the given slices become."""
    for axis, part in ((-3, slices), (-1, slice(None)), (-2, slice(None))):
        size = volumes.shape[axis]
        volumes = _apply(_doubling(size, *part.indices(size)[:2], volumes.device), volumes, axis)
    return volumes


def extend(volumes: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeat the last slice, row and column until the last three axes have these sizes."""
    sizes = reversed(list(zip(shape, volumes.shape[-3:], strict=True)))
    padding = [extra for size, within in sizes for extra in (0, size - within)]
    return functional.pad(volumes, padding, mode="replicate") if any(padding) else volumes


def sigma_voxels(fwhm_mm: float, spacing_mm: Sequence[float]) -> tuple[float, ...]:
    """A width in millimetres as `blur` takes it."""
    return tuple(fwhm_mm / FWHM_PER_SIGMA / spacing for spacing in spacing_mm)


@lru_cache(maxsize=1024)
@torch.inference_mode(False)
def _gaussian(size: int, sigma: float, first: int, end: int, device: torch.device) -> Blocks:
    distance = (torch.arange(first, end)[:, None] - torch.arange(size)).abs()
    kernel = torch.exp(-0.5 * (distance / sigma) ** 2) * (distance <= 3 * sigma + 0.5)
    return _blocks(kernel / kernel.sum(dim=1, keepdim=True), device)


@lru_cache(maxsize=1024)
@torch.inference_mode(False)
def _doubling(size: int, first: int, end: int, device: torch.device) -> Blocks:
    matrix = functional.interpolate(torch.eye(size)[None], scale_factor=2, mode="linear")[0].T
    return _blocks(matrix[2 * first : 2 * end], device)


def _blocks(matrix: Tensor, device: torch.device) -> Blocks:
    blocks = []
    for rows in matrix.tensor_split(max(len(matrix) // _BLOCK_ROWS, 1) if device.type == "cpu" else 1):
        used = rows.any(dim=0).nonzero()
        columns = slice(int(used[0]), int(used[-1]) + 1)
        blocks.append((columns, rows[:, columns].contiguous().to(device)))
    return blocks


def _apply(blocks: Blocks, volumes: Tensor, axis: int) -> Tensor:
    if axis == -3:
        return _apply(blocks, volumes.flatten(-2), -2).unflatten(-1, volumes.shape[-2:])
    if axis == -2:
        parts = [block.expand(*volumes.shape[:-2], -1, -1) @ volumes[..., near, :] for near, block in blocks]
    else:
        parts = [volumes[..., near] @ block.T for near, block in blocks]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=axis)
