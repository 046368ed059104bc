"""What the Patlak fit leaves of the frames, as independent samples."""

from typing import TypeVar

import torch
from torch import Tensor

from pgssd.kinetics.patlak import Patlak
from pgssd.study.frames import Array

Samples = TypeVar("Samples", Tensor, Array)


def residual_basis(patlak: Patlak) -> Tensor:
    """Matrices with axes (slice, sample, pass) that turn frames into their residuals' components, slowest first.

    Where the model holds, the components are independent, each with the variance of a frame of weight 1. Real
    kinetics off the Patlak line lie mostly in the slower half.
    """
    passes, roots = patlak.weights.shape[-1], patlak.weights.sqrt()[..., None]
    waves = (torch.pi * (torch.arange(passes)[:, None] + 0.5) * torch.arange(2, passes) / passes).cos()
    columns = torch.cat([patlak.design, waves.to(roots).expand(len(roots), -1, -1)], dim=-1)
    return (torch.linalg.qr(columns * roots).Q[..., 2:] * roots).mT.float()


def faster_half(samples: Samples) -> Samples:
    return samples[len(samples) // 2 :]
