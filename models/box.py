"""A box of frames that is too large to hold."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from pgssd.runtime.threads import in_threads, one_torch_thread
from pgssd.study.frames import ALL

Result = TypeVar("Result")

_CPU_VALUES, _GPU_VALUES = 1.5e6, 3e7
_FEW_VOLUMES = 4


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
        return self.join_each(lambda run: [function(run)])[0]

    def join_each(self, function: Callable[[slice], Sequence[Tensor]]) -> Sequence[Tensor]:
        """`join` for several volumes at once. Each keeps its layout, and has the full resolution or half of it."""
        first = next(self.runs())
        parts = function(first)
        if first.stop == self.shape[2]:
            return parts
        wholes = [_like(part, part.shape[2] * self.shape[2] // first.stop) for part in parts]

        def place(run: slice, parts: Sequence[Tensor]) -> None:
            for whole, part in zip(wholes, parts, strict=True):
                whole[:, :, run if whole.shape[2] == self.shape[2] else halve(run)] = part

        place(first, parts)
        self.for_each_run(lambda run: place(run, function(run)), slice(first.stop, None))
        return wholes

    def thin(self) -> "Box":
        """The box in longer runs, for work on a few volumes instead of on the frames."""
        return replace(self, shape=(self.shape[0], _FEW_VOLUMES, *self.shape[2:]))


def halve(run: slice) -> slice:
    """A run's slices at half the resolution."""
    return slice(run.start // 2, run.stop // 2)


def _like(volumes: Tensor, slices: int) -> Tensor:
    layout = torch.channels_last_3d if volumes.stride(1) == 1 else torch.contiguous_format
    shape = (*volumes.shape[:2], slices, *volumes.shape[3:])
    return torch.empty(shape, dtype=volumes.dtype, device=volumes.device, memory_format=layout)
