"""The default PG-SSDNet."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pgssd.kinetics.patlak import Patlak
from pgssd.models.conv_lstm import ConvLSTM
from pgssd.models.features import BANDS, CHANNELS, PatlakFeatures, compress
from pgssd.models.network import Network, channels_last
from pgssd.models.noise import Noise
from pgssd.smoothing import blur, enlarge, shrink

MAX_CHANGE_SD = 6.0
"""The mean frame, the trend and each residual change by no more than this many local noise SDs."""

_FIRST_SHARES = (0.8, 0.3, 0.0, 0.0, 1.0, 0.8, 0.3, 0.0)
_CLOSED = -3.0


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(channels, channels, 3, padding=1)
        self.second = nn.Conv3d(channels, channels, 3, padding=1)

    def forward(self, volumes: Tensor) -> Tensor:
        return volumes + self.second(functional.silu(self.first(functional.silu(volumes))))


class PGSSDNet(Network):
    """A U-Net on Patlak features, with a ConvLSTM at its bottleneck that reads each frame's residual.

    frames out = Patlak curve of (fit - its noise) + the part of the residuals that is real

    The U-Net runs once for all frames and finds the fit's noise. Gates then pass the residuals at three resolutions
    where they hold real kinetics; the ConvLSTM sets the coarser two frame by frame. Where the kinetics are far off the
    Patlak line, the fit is left as it is.
    """

    def __init__(self, width: int = 16, recurrent: bool = True) -> None:
        super().__init__(width, recurrent)
        full, half, quarter, hidden = width, 3 * width, 4 * width, max(width // 2, 1)
        self.encode_full = nn.Sequential(
            nn.Conv3d(CHANNELS, full, 3, padding=1), nn.SiLU(), nn.Conv3d(full, full, 3, padding=1)
        )
        self.encode_half = nn.Sequential(nn.Conv3d(full, half, 2, stride=2), _Residual(half))
        self.encode_quarter = nn.Sequential(nn.Conv3d(half, quarter, 2, stride=2), _Residual(quarter))
        if recurrent:
            self.read_frame = nn.Conv3d(1, hidden, 4, stride=2, padding=1)
            self.read_context = nn.Conv3d(quarter, hidden, 1)
            self.lstm = ConvLSTM(hidden, hidden)
            self.summarise = nn.Conv3d(hidden, quarter, 1)
            self.frame_gates = nn.Linear(hidden, 2)
        self.decode_quarter = nn.Sequential(_Residual(quarter), nn.ConvTranspose3d(quarter, half, 2, stride=2))
        self.decode_half = _Residual(half)
        self.half_gates = nn.Conv3d(half, 2, 1)
        self.up = nn.ConvTranspose3d(half, full, 2, stride=2)
        self.decode_full = _Residual(full)
        self.head = nn.Conv3d(full, 2 * BANDS + 1, 1)
        for layer in (self.head, self.half_gates):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        parameters = patlak.fit(frames)
        residuals = frames - patlak.predict(parameters)
        noise = Noise.measure(frames, residuals, patlak)
        features = PatlakFeatures.compute(parameters, noise, patlak, spacing_mm)
        frame_sd = patlak.frame_weights.rsqrt()
        halved = shrink(residuals)
        scores = compress(halved / shrink(frame_sd * noise.variance.sqrt()))
        with self.autocast(frames.device):
            outputs = self._convolve(channels_last(features.inputs), scores)
        head, half_gates, quarter_gates = (output.float().contiguous() for output in outputs)

        limit = MAX_CHANGE_SD * noise.greatest_sd
        shares = head[:, :-1] + head.new_tensor(_FIRST_SHARES)[:, None, None, None]
        parameter_noise = features.parameter_noise(shares.unflatten(1, (2, BANDS)), limit) * noise.on_line
        broad = enlarge(blur(shrink(halved), 1.0) * (quarter_gates + _CLOSED).sigmoid())
        smooth = enlarge(torch.lerp(broad, halved, (half_gates + _CLOSED).sigmoid()))
        removed = (residuals - smooth) * (-2 * head[:, -1:] - _CLOSED + 1).sigmoid()
        bound = limit * frame_sd
        removed = functional.hardtanh(removed / bound) * bound
        return frames - removed - patlak.predict(parameter_noise - patlak.fit(removed))

    def _convolve(self, inputs: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The full-resolution head, and the gates' logits at a half and a quarter of the resolution."""
        full = self.encode_full(inputs)
        half = self.encode_half(full)
        quarter = self.encode_quarter(half)
        if self.recurrent:
            sequence = self.read_frame(channels_last(scores.flatten(0, 1)[:, None])).unflatten(0, scores.shape[:2])
            states = self.lstm(functional.silu(sequence + self.read_context(quarter)[:, None]))
            quarter = quarter + self.summarise(channels_last(states.mean(dim=1)))
        half = self.decode_half(half + self.decode_quarter(quarter))
        head = self.head(self.decode_full(full + self.up(half)))
        half_gates, broad_gates = self.half_gates(half).contiguous().chunk(2, dim=1)
        quarter_gates = shrink(broad_gates)
        if self.recurrent:
            by_frame = 3 * self.frame_gates(states.movedim(2, -1))
            half_gates, quarter_gates = half_gates + enlarge(by_frame[..., 0]), quarter_gates + by_frame[..., 1]
        return head, half_gates, quarter_gates

    def bytes_per_voxel(self, passes: int) -> int:
        return 220 + 8 * self.width + 28 * passes
