"""Classical filters. They are called like networks."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from pgssd.kinetics.patlak import Patlak
from pgssd.models.noise import TINY_SUV
from pgssd.smoothing import blur, sigma_voxels


@dataclass(frozen=True)
class Gaussian:
    fwhm_mm: float = 5.0

    def __call__(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        return blur(frames, sigma_voxels(self.fwhm_mm, spacing_mm))

    def __str__(self) -> str:
        return f"Gaussian {self.fwhm_mm:g} mm"


@dataclass(frozen=True)
class HyprLR:
    """HYPR-LR (Christian et al. 2010): composite x smoothed frame / smoothed composite.

    The composite is the frames' mean, weighted as in the fit.
    """

    fwhm_mm: float = 6.0

    def __call__(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        sigma = sigma_voxels(self.fwhm_mm, spacing_mm)
        composite = patlak.mean_frame(frames).clamp(min=TINY_SUV)
        return blur(frames, sigma) * (composite / blur(composite, sigma))

    def __str__(self) -> str:
        return f"HYPR-LR {self.fwhm_mm:g} mm"
