"""The noise that activity would bring with it, if it were added to a study."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from pgssd.kinetics.patlak import Patlak
from pgssd.models.noise import Noise
from pgssd.smoothing import blur


def noise_grain(measured: Noise) -> NDArray[np.float32]:
    """The Gaussian sigmas, in voxels, that give white noise the measured correlation."""
    activity = measured.activity[0, 0]
    correlation = (measured.correlation * activity).sum(dim=(0, 2, 3, 4)) / activity.sum()
    return (-0.25 / correlation.clamp(min=0.02).log()).sqrt()[[0, 1, 1]].cpu().numpy()


def added_noise(signal: Tensor, per_suv: Tensor, grain: NDArray[np.float32], patlak: Patlak, rng: Generator) -> Tensor:
    """Noise for frames `signal`, whose variance in a frame of weight 1 is `per_suv` times their activity."""
    noise = blur(torch.from_numpy(rng.standard_normal(signal.shape, np.float32)).to(signal), rounded(grain))
    return noise / noise.std() * (per_suv * signal / patlak.frame_weights).sqrt()


def rounded(sigma: np.ndarray) -> list[float]:
    """To a tenth of a voxel, so that `blur` can reuse its kernels."""
    return sigma.round(1).tolist()
