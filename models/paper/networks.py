"""The generator and the discriminator as the paper describes them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pgssd.kinetics.patlak import Patlak
from pgssd.models.conv_lstm import ConvLSTM
from pgssd.models.network import Convolution, Network, channels_last
from pgssd.smoothing import blur

FULL_WIDTH = 64
_LEVEL_SIGMA_VOXELS = 3.0
_LEAST_DISCRIMINATOR_WIDTH = 32


def _two_convolutions(channels: int, width: int) -> nn.Module:
    return nn.Sequential(
        Convolution(channels, width),
        nn.LeakyReLU(0.2, inplace=True),
        Convolution(width, width),
        nn.LeakyReLU(0.2, inplace=True),
    )


class PaperGenerator(Network):
    """A U-Net per frame, with two ConvLSTM layers across the frames at its bottleneck.

    Width 64 gives the paper's 64, 256 and 512 channels and 256 hidden ones.
    Without the ConvLSTM it is the single-frame U-Net of the paper's comparators.

    One step is not in the paper: the output takes its smoothed level from the input. No term of the paper's loss fixes
    that level, as its discriminators normalise it away.
    """

    def __init__(self, width: int = FULL_WIDTH, recurrent: bool = True) -> None:
        super().__init__(width, recurrent)
        full, half, quarter, hidden = width, 4 * width, 8 * width, 4 * width
        self.encode_full = _two_convolutions(1, full)
        self.encode_half = nn.Sequential(nn.MaxPool3d(2), _two_convolutions(full, half))
        self.encode_quarter = nn.Sequential(nn.MaxPool3d(2), _two_convolutions(half, quarter))
        self.lstm = nn.Sequential(*([ConvLSTM(quarter, hidden), ConvLSTM(hidden, hidden)] if recurrent else []))
        self.dropout = nn.Dropout(0.2)
        self.up_half = nn.ConvTranspose3d(hidden if recurrent else quarter, half, 2, stride=2)
        self.decode_half = _two_convolutions(2 * half, half)
        self.up_full = nn.ConvTranspose3d(half, full, 2, stride=2)
        self.decode_full = _two_convolutions(2 * full, full)
        self.head = nn.Conv3d(full, 1, 1)
        for part in (self.encode_full, self.encode_half, self.encode_quarter, self.decode_half, self.decode_full):
            for kernel in (parameter for parameter in part.parameters() if parameter.ndim > 1):
                nn.init.kaiming_normal_(kernel, a=0.2)
        nn.init.constant_(self.head.weight, 1 / full)

    def forward(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        with self.autocast(frames.device):
            full = self.encode_full(channels_last(frames.flatten(0, 1)[:, None]))
            half = self.encode_half(channels_last(full))
            quarter = self.lstm(self.encode_quarter(half).unflatten(0, frames.shape[:2])).flatten(0, 1)
            half = self.decode_half(torch.cat([half, self.up_half(channels_last(self.dropout(quarter)))], dim=1))
            output = self.head(self.decode_full(torch.cat([channels_last(full), self.up_full(half)], dim=1)))
        output = output.reshape(frames.shape).float()
        return output + blur(frames - output, _LEVEL_SIGMA_VOXELS)

    def bytes_per_voxel(self, passes: int) -> int:
        return passes * (20 + 20 * self.width)


class PatchDiscriminator(nn.Module):
    """Scores overlapping patches of each frame. Width 64 gives the paper's 32, 64 and 128 channels."""

    def __init__(self, width: int = FULL_WIDTH) -> None:
        super().__init__()
        width = max(width, _LEAST_DISCRIMINATOR_WIDTH)
        first = width // 2
        self.layers = nn.Sequential(
            nn.Conv3d(1, first, 4, stride=2, padding=1),
            nn.InstanceNorm3d(first),
            nn.LeakyReLU(0.2),
            nn.Conv3d(first, width, 4, stride=2, padding=1),
            nn.InstanceNorm3d(width),
            nn.LeakyReLU(0.2),
            nn.Conv3d(width, 2 * width, 4, padding=1),
        )

    def forward(self, frames: Tensor) -> Tensor:
        return self.layers(frames.flatten(0, 1)[:, None]).flatten()
