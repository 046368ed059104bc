"""How gradients become steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP = 0.02
_COOL_DOWN = 0.8


@dataclass(frozen=True, eq=False)
class Optimiser:
    """Torch optimisers that step together. `matrices` pairs convolution kernels with their two-dimensional views."""

    parts: Sequence[torch.optim.Optimizer]
    learning_rate: float
    matrices: Sequence[tuple[Tensor, Tensor]] = ()

    def step(self, fraction_done: float) -> None:
        """The rate rises at the start, holds, and falls linearly to zero."""
        rate = self.learning_rate * min(fraction_done / _WARM_UP, 1, (1 - fraction_done) / _COOL_DOWN)
        for kernel, matrix in self.matrices:
            matrix.grad = None if kernel.grad is None else kernel.grad.flatten(1)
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
    kernels = {kernel for kernel in module.parameters() if kernel.ndim == 5 and kernel.shape[-1] > 1}
    matrices = [(kernel, kernel.detach().view(len(kernel), -1)) for kernel in module.parameters() if kernel in kernels]
    parts = [
        torch.optim.Muon([matrix for _, matrix in matrices], weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([other for other in module.parameters() if other not in kernels], betas=(0.9, 0.99)),
    ]
    return Optimiser(parts, learning_rate, matrices)
