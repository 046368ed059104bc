"""The noise that activity would bring with it, if it were added to a study."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from pgssd.kinetics.patlak import Patlak, mix
from pgssd.models.noise import Noise
from pgssd.models.patch import Patch
from pgssd.models.summary import Basis
from pgssd.smoothing import blur

_SAMPLES = 4


def noise_grain(patch: Patch, measured: Noise) -> NDArray[np.float32]:
    """The Gaussian sigmas, in voxels, that give white noise the patch's correlation between neighbours."""
    samples = mix(Basis(patch.patlak).to_noise[:, -_SAMPLES:], patch.frames)
    samples *= (measured.activity[0] / measured.local_variance[0]).sqrt()
    axial, down, across = (samples.diff(dim=axis).square().mean() for axis in (1, 2, 3))
    correlation = 1 - torch.stack([axial, (down + across) / 2]).nan_to_num() / (2 * samples.square().mean() + 1e-12)
    return (-0.25 / correlation.clamp(0.02, 0.99).log()).sqrt()[[0, 1, 1]].cpu().numpy()


def added_noise(signal: Tensor, per_suv: Tensor, grain: NDArray[np.float32], patlak: Patlak, rng: Generator) -> Tensor:
    """Noise for frames `signal`, whose variance in a frame of weight 1 is `per_suv` times their activity."""
    noise = blur(torch.from_numpy(rng.standard_normal(signal.shape, np.float32)).to(signal), rounded(grain))
    return noise / noise.std() * (per_suv * signal / patlak.frame_weights).sqrt()


def noise_in_mean(weights: Tensor, grain: NDArray[np.float32]) -> Tensor:
    """The SD of a mean over that of one voxel. Its `weights` are a volume that sums to 1."""
    kernel_squares = float((2 * np.sqrt(np.pi) * grain).clip(1).prod())
    return (blur(weights, rounded(grain)).square().sum() * kernel_squares).sqrt()


def rounded(sigma: np.ndarray) -> list[float]:
    """To a tenth of a voxel, so that `blur` can reuse its kernels."""
    return sigma.round(1).tolist()
