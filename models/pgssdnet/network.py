"""The default PG-SSDNet."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pgssd.kinetics.patlak import Patlak, mix
from pgssd.models.box import Box, halve
from pgssd.models.conv_lstm import ConvLSTM
from pgssd.models.network import Convolution, Network, channels_last
from pgssd.models.pgssdnet.band_limits import LIMIT_GATES, limit_bands
from pgssd.models.pgssdnet.bands import BANDS, SHARES, compress
from pgssd.models.pgssdnet.features import CONTEXT, PatlakFeatures
from pgssd.models.pgssdnet.review import REVIEW_BANDS, REVIEW_CONTEXT, REVIEW_SHARES, Review
from pgssd.models.summary import Basis
from pgssd.smoothing import blur, enlarge, shrink

MAX_CHANGE_SD = 6.0
"""The mean frame, the trend and each residual change by no more than this many local noise SDs."""

_CLOSED = -3.0


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = Convolution(channels, channels), Convolution(channels, channels)

    def forward(self, volumes: Tensor) -> Tensor:
        return self.second(functional.silu(self.first(functional.silu(volumes)), inplace=True)).add_(volumes)


class _Pointwise(nn.Conv3d):
    """A kernel of one voxel. As a matrix product, it is up to 25 times faster on a CPU when the channels are few."""

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__(channels, outputs, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        return functional.linear(volumes.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)


class PGSSDNet(Network):
    """A U-Net on Patlak features, with a ConvLSTM at its bottleneck that reads each frame's residual.

    frames out = Patlak curve of (fit - its noise) + the part of the residuals that is real

    The U-Net runs once for all frames, on blocks of eight voxels, and finds the fit's noise in each voxel. One more
    block reviews what that would remove, and corrects it. Gates pass the residuals at three resolutions where they hold
    real kinetics; the ConvLSTM sets the coarser two frame by frame. Where the kinetics are far off the Patlak line, the
    correction fades.
    """

    def __init__(self, width: int = 16, recurrent: bool = True) -> None:
        super().__init__(width, recurrent)
        half, quarter, hidden = 3 * width, 5 * width, max(width // 2, 1)
        self.read_bands = nn.Conv3d(BANDS, half, 4, stride=2, padding=1)
        self.read_context = _Pointwise(CONTEXT, half)
        self.encode_half = _Residual(half)
        self.encode_quarter = nn.Sequential(nn.Conv3d(half, quarter, 2, stride=2), _Residual(quarter))
        if recurrent:
            self.read_frame = nn.Conv3d(1, hidden, 4, stride=2, padding=1)
            self.inform = _Pointwise(quarter, hidden)
            self.lstm = ConvLSTM(hidden, hidden)
            self.summarise = _Pointwise(hidden, quarter)
            self.frame_gates = nn.Linear(hidden, 2)
        self.decode_quarter = nn.Sequential(_Residual(quarter), nn.ConvTranspose3d(quarter, half, 2, stride=2))
        self.head = nn.Linear(half, 8 * SHARES)
        self.read_review = nn.Conv3d(REVIEW_BANDS, half, 4, stride=2, padding=1)
        self.read_review_context = _Pointwise(REVIEW_CONTEXT, half)
        self.review = _Residual(half)
        self.review_head = nn.Linear(half, 8 * REVIEW_SHARES)
        self.voxel_gate = nn.Linear(half, 8)
        self.half_gates = _Pointwise(half, 2)
        self.limit_gates = _Pointwise(half, LIMIT_GATES)
        for layer in (self.head, self.review_head, self.voxel_gate, self.half_gates, self.limit_gates):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        box = Box.of(frames)
        denoised = self.prepare(box, patlak, spacing_mm)
        return box.join(lambda run: denoised(run, box.read(run)))

    def prepare(self, box: Box, patlak: Patlak, spacing_mm: Sequence[float]) -> Callable[[slice, Tensor], Tensor]:
        """Go through a box without holding its frames. The result denoises the frames of any run of its slices."""
        basis, frame_sd = Basis(patlak), patlak.frame_weights.rsqrt()
        features = PatlakFeatures(box, basis, spacing_mm)
        decoded, states = self._convolve(features)
        noise = box.join(lambda run: features.bands(run).noise(self._per_voxel(self.head, decoded, run)))
        decoded, noise = self._review(Review(features, noise, self.precision(box.device)), decoded)
        with self.autocast(box.device):
            gates = self.limit_gates(decoded).contiguous().float()
        noise = limit_bands(box, features.images, noise, gates, features.noise.off_line, spacing_mm)
        kept = self._kept_residuals(features.halved_residuals, decoded, states)
        limits = MAX_CHANGE_SD * features.noise.greatest_sd
        to_residuals, from_images = basis.to_residuals.float(), basis.from_images.float()

        def denoised(run: slice, frames: Tensor) -> Tensor:
            with self.autocast(box.device):
                smooth = enlarge(kept, halve(run))
            gate, limit = self._per_voxel(self.voxel_gate, decoded, run), enlarge(limits, halve(run))
            bound, image_bound = limit * frame_sd[:, run], limit * basis.unit_sd[:, run]
            image_noise = noise[:, :, run].clamp(-image_bound, image_bound)
            removed = mix(to_residuals[run], frames).sub_(smooth) * (1 - _CLOSED - 2 * gate).sigmoid()
            removed = functional.hardtanh(removed.div_(bound)).mul_(bound)
            change = mix(to_residuals[run], removed).add_(mix(from_images[run], image_noise))
            return frames - change

        return denoised

    def _convolve(self, features: PatlakFeatures) -> tuple[Tensor, Tensor | None]:
        """The decoded blocks, and the ConvLSTM's states."""
        device, states = features.box.device, None
        scores, context = features.inputs(self.precision(device))
        with self.autocast(device):
            half = self.read_bands(scores).add_(self.read_context(context))
            del scores, context
            half = self.encode_half(half)
            quarter = self.encode_quarter(half)
            if self.recurrent:
                sd = features.basis.patlak.frame_weights[:, ::2].rsqrt()
                frames = compress((features.halved_residuals / features.noise.sd).div_(sd))
                frames = self.read_frame(channels_last(frames.flatten(0, 1)[:, None])).unflatten(0, frames.shape[:2])
                states = self.lstm(functional.silu(frames + self.inform(quarter)[:, None]))
                quarter = quarter + self.summarise(states.mean(dim=1))
            return self.decode_quarter(quarter).add_(half), states

    def _review(self, review: Review, decoded: Tensor) -> tuple[Tensor, Tensor]:
        """The decoded blocks after the review, and the corrected noise."""
        box = review.features.box
        scores, context = review.inputs()
        with self.autocast(box.device):
            decoded = self.read_review(scores).add_(self.read_review_context(context)).add_(decoded)
            del scores, context
            decoded = self.review(decoded)
        return decoded, box.join(lambda run: review.corrected(run, self._per_voxel(self.review_head, decoded, run)))

    def _per_voxel(self, head: nn.Linear, decoded: Tensor, run: slice) -> Tensor:
        """A head's outputs for the eight voxels of each block in a run, as volumes."""
        with self.autocast(decoded.device):
            blocks = head(decoded[:, :, halve(run)].movedim(1, -1))
        batch, slices, rows, columns, _ = blocks.shape
        voxels = blocks.unflatten(-1, (-1, 2, 2, 2)).permute(0, 4, 1, 5, 2, 6, 3, 7)
        return voxels.reshape(batch, -1, 2 * slices, 2 * rows, 2 * columns).float()

    def _kept_residuals(self, halved: Tensor, decoded: Tensor, states: Tensor | None) -> Tensor:
        """What the gates at a half and a quarter of the resolution pass."""
        with self.autocast(halved.device):
            half_gates, broad_gates = self.half_gates(decoded).contiguous().add(_CLOSED).chunk(2, dim=1)
            quarter_gates = shrink(broad_gates)
            if states is not None:
                by_frame = 3 * self.frame_gates(states.movedim(2, -1))
                half_gates, quarter_gates = half_gates + enlarge(by_frame[..., 0]), quarter_gates + by_frame[..., 1]
            broad = enlarge(blur(shrink(halved), 1.0) * quarter_gates.sigmoid())
            return torch.lerp(broad, halved.to(broad), half_gates.sigmoid())

    def bytes_per_voxel(self, passes: int) -> int:
        return 55 + 3 * self.width + 2 * passes
