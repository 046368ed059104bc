"""Smoothing and resizing of tensors."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

FWHM_PER_SIGMA = 2.354820045


@lru_cache(maxsize=256)
def _kernel_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        distance = (torch.arange(size)[:, None] - torch.arange(size)).abs()
        kernel = torch.exp(-0.5 * (distance / sigma) ** 2) * (distance <= 3 * sigma + 0.5)
        return (kernel / kernel.sum(dim=1, keepdim=True)).to(device)


@lru_cache(maxsize=256)
def _doubling_matrix(size: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return functional.interpolate(torch.eye(size)[None], scale_factor=2, mode="linear")[0].T.contiguous().to(device)


def blur(volumes: Tensor, sigma_voxels: float | Sequence[float]) -> Tensor:
    """Smooth the last three axes. The kernel ends at three sigma and is renormalised at the borders.

    Each axis is one matrix product, which is several times faster than a one-channel convolution.
    """
    sigmas = sigma_voxels if isinstance(sigma_voxels, Sequence) else (sigma_voxels,) * 3
    sizes = zip(volumes.shape[-3:], sigmas, strict=True)
    return _apply(volumes, *(_kernel_matrix(size, sigma, volumes.device) if sigma else None for size, sigma in sizes))


def shrink(volumes: Tensor) -> Tensor:
    """Halve the last three axes by averaging."""
    slices = volumes[..., ::2, :, :] + volumes[..., 1::2, :, :]
    rows = slices[..., ::2, :] + slices[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 8


def enlarge(volumes: Tensor) -> Tensor:
    """Double the last three axes by linear interpolation."""
    return _apply(volumes, *(_doubling_matrix(size, volumes.device) for size in volumes.shape[-3:]))


def _apply(volumes: Tensor, axial: Tensor | None, down: Tensor | None, across: Tensor | None) -> Tensor:
    if across is not None:
        volumes = volumes @ across.T
    if down is not None:
        volumes = down.expand(*volumes.shape[:-2], -1, -1) @ volumes
    if axial is not None:
        volumes = (axial.expand(*volumes.shape[:-3], -1, -1) @ volumes.flatten(-2)).unflatten(-1, volumes.shape[-2:])
    return volumes


def sigma_voxels(fwhm_mm: float, spacing_mm: Sequence[float]) -> tuple[float, ...]:
    """A width in millimetres as `blur` takes it."""
    return tuple(fwhm_mm / FWHM_PER_SIGMA / spacing for spacing in spacing_mm)
