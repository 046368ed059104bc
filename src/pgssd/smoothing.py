"""Gaussian smoothing of tensors."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

FWHM_PER_SIGMA = 2.354820045


@lru_cache(maxsize=256)
def _kernel_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        distance = (torch.arange(size)[:, None] - torch.arange(size)).abs()
        kernel = torch.exp(-0.5 * (distance / sigma) ** 2) * (distance <= 3 * sigma + 0.5)
        return (kernel / kernel.sum(dim=1, keepdim=True)).to(device)


def blur(volumes: Tensor, sigma_voxels: float | Sequence[float]) -> Tensor:
    """Smooth the last three axes. The kernel ends at three sigma and is renormalised at the borders.

    Each axis is one matrix product, which is several times faster than a one-channel convolution.
    """
    axial, down, across = sigma_voxels if isinstance(sigma_voxels, Sequence) else (sigma_voxels,) * 3
    shape, device = volumes.shape, volumes.device
    if across > 0:
        volumes = volumes @ _kernel_matrix(shape[-1], across, device).T
    if down > 0:
        volumes = _kernel_matrix(shape[-2], down, device) @ volumes
    if axial > 0:
        volumes = (_kernel_matrix(shape[-3], axial, device) @ volumes.flatten(-2)).reshape(shape)
    return volumes


def sigma_voxels(fwhm_mm: float, spacing_mm: Sequence[float]) -> tuple[float, ...]:
    """A width in millimetres as `blur` takes it."""
    return tuple(fwhm_mm / FWHM_PER_SIGMA / spacing for spacing in spacing_mm)
