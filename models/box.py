"""A box of frames that is too large to hold."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from pgssd.frames import ALL
from pgssd.threads import in_threads, one_torch_thread

Result = TypeVar("Result")

_CPU_VALUES, _GPU_VALUES = 1.5e6, 3e7


@dataclass(frozen=True, eq=False)
class Box:
    """`shape` is (batch, pass, slice, row, column), with even sides. `read` gives the frames of some slices."""

    shape: Sequence[int]
    device: torch.device
    read: Callable[[slice], Tensor]

    @classmethod
    def of(cls, frames: Tensor) -> "Box":
        return cls(frames.shape, frames.device, lambda slices: frames[:, :, slices])

    def runs(self, slices: slice = ALL) -> Iterator[slice]:
        """Whole pairs of the slices, as many at a time as a CPU's cache holds or as keep a GPU busy."""
        first, end, _ = slices.indices(self.shape[2])
        values, end = _CPU_VALUES if self.device.type == "cpu" else _GPU_VALUES, end + end % 2
        step = 2 * max(int(values * self.shape[2] / math.prod(self.shape) / 2), 1)
        return (slice(start, min(start + step, end)) for start in range(first, end, step))

    def for_each_run(self, function: Callable[[slice], Result], slices: slice = ALL) -> list[Result]:
        """On a CPU, runs go side by side. Their operations are too small for torch to share between cores well."""
        runs = list(self.runs(slices))
        if self.device.type != "cpu" or len(runs) == 1 or not torch.is_inference_mode_enabled():
            return list(map(function, runs))
        with one_torch_thread():
            return in_threads(torch.inference_mode()(function), runs)

    def join(self, function: Callable[[slice], Tensor]) -> Tensor:
        """Every run's volumes, as those of the whole box."""
        parts = self.for_each_run(function)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=2)


def halve(run: slice) -> slice:
    """A run's slices at half the resolution."""
    return slice(run.start // 2, run.stop // 2)
