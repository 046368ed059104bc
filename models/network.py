"""What every denoising network has in common."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pgssd.kinetics.patlak import Patlak

STRIDE = 4
"""Every network halves its grid twice, so its input's sides are multiples of this."""


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Network(nn.Module):
    """All frames in, all frames out: SUV with axes (batch, pass, slice, row, column).

    `recurrent` says whether the bottleneck has its ConvLSTM. Convolutions run in bfloat16 where the device has it,
    unless `reduced_precision` is turned off; everything else is float32.
    """

    reduced_precision = True

    def __init__(self, width: int, recurrent: bool) -> None:
        super().__init__()
        self.width, self.recurrent = width, recurrent

    def forward(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        raise NotImplementedError

    def bytes_per_voxel(self, passes: int) -> int:
        """Roughly the working memory of inference."""
        raise NotImplementedError

    def precision(self, device: torch.device) -> torch.dtype:
        return torch.bfloat16 if self.reduced_precision and has_bfloat16(device) else torch.float32

    def autocast(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, enabled=self.precision(device) == torch.bfloat16)


class Convolution(nn.Conv3d):
    """A kernel of three voxels each way, which keeps a volume's size."""

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__(channels, outputs, 3, padding=1)

    def forward(self, volumes: Tensor) -> Tensor:
        batch, _, slices, *_ = volumes.shape
        in_float32 = volumes.is_cpu and not torch.is_autocast_enabled("cpu")
        if not (in_float32 and volumes.requires_grad and batch == 1 and slices % 2 == 0):
            return super().forward(volumes)
        # Torch takes one small float32 volume through a path of less than half the speed. Two halves avoid it.
        padded = functional.pad(volumes, (0, 0, 0, 0, 1, 1))
        halves = torch.cat([padded[:, :, : slices // 2 + 2], padded[:, :, slices // 2 :]])
        halves = functional.conv3d(channels_last(halves), self.weight, self.bias, padding=(0, 1, 1))
        return halves.movedim(1, -1).flatten(0, 1)[None].movedim(-1, 1)


def channels_last(volumes: Tensor) -> Tensor:
    return volumes.contiguous(memory_format=torch.channels_last_3d)
