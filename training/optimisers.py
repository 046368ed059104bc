"""How gradients become steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP = 0.02
_COOL_DOWN = 0.8
_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.03
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


@dataclass(frozen=True, eq=False)
class Optimiser:
    """Torch optimisers that step together."""

    parts: Sequence[torch.optim.Optimizer]
    learning_rate: float

    def step(self, fraction_done: float) -> None:
        """The rate rises at the start, holds, and falls linearly to zero."""
        rate = self.learning_rate * min(fraction_done / _WARM_UP, 1, (1 - fraction_done) / _COOL_DOWN)
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate
            part.step()

    def state(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def restore(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def adam(module: nn.Module, learning_rate: float) -> Optimiser:
    return Optimiser([torch.optim.Adam(module.parameters(), betas=(0.5, 0.999))], learning_rate)


def muon(module: nn.Module, learning_rate: float) -> Optimiser:
    """Muon for the spatial kernels, and Adam for the rest."""
    kernels = [kernel for kernel in module.parameters() if kernel.ndim == 5 and kernel.shape[-1] > 1]
    others = [other for other in module.parameters() if all(other is not kernel for kernel in kernels)]
    return Optimiser([Muon(kernels, {}), torch.optim.Adam(others, betas=(0.9, 0.99))], learning_rate)


class Muon(torch.optim.Optimizer):
    """Jordan et al. 2024: Nesterov momentum, made nearly orthogonal and scaled to the size of Adam's steps.

    Torch's own always multiplies in bfloat16. On a CPU without it, that takes as long as the network's gradients.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            gradient = kernel.grad.flatten(1)
            momentum = self.state[kernel].setdefault("momentum_buffer", torch.zeros_like(gradient))
            direction = _orthogonal(gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM))
            size = 0.2 * max(gradient.shape) ** 0.5 * group["lr"]
            kernel.mul_(1 - group["lr"] * _WEIGHT_DECAY).sub_(direction.view_as(kernel), alpha=size)


def _orthogonal(matrix: Tensor) -> Tensor:
    """A matrix with its singular values moved towards 1. The Newton-Schulz iteration runs on its small Gram matrix."""
    scaled, (first, third, fifth) = matrix.double() / matrix.norm().clamp(min=1e-7), _QUINTIC
    gram = scaled @ scaled.T
    total = identity = torch.eye(len(gram)).to(gram)
    for _ in range(_ITERATIONS):
        factor = first * identity + third * gram + fifth * gram @ gram
        total, gram = factor @ total, factor @ gram @ factor
    return (total @ scaled).to(matrix)
