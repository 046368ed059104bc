"""What denoising removed must look like noise. What does not is put back, whichever weights removed it.

The removed Ki and the removed mean frame are smoothed at two scales, and compared with the study's own noise smoothed
the same way. Around each place that stands out, the smoothed difference is added to the frames as a Patlak curve.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pgssd.kinetics.patlak import Patlak, mix_rows
from pgssd.study.cells import Cells, Layer
from pgssd.study.frames import Array, PatchedFrames
from pgssd.study.grid import Grid
from pgssd.uncertainty.maps import on_voxels
from pgssd.uncertainty.residuals import residual_basis

_CELL_MM = 4.2
_SIGMAS_MM = (8.0, 4.0)
"""An organ's wall, and a lesion of 1 ml."""

_THRESHOLD_SD = 3.0
_SPREAD = 8.0
"""A lesion is wider than the part of it that passes the threshold. This gain opens the gate over all of it."""

_MOST_SAMPLES = 4
_LEVEL_MM = 3.0
_WINDOW_SIGMAS = 3.5


@torch.inference_mode()
def put_back(denoised: PatchedFrames, patlak: Patlak, spacing_mm: Sequence[float]) -> None:
    """Change the denoised values in place."""
    body, to_images = denoised.mask, _whitened_fit(patlak)
    cells = Cells.around(body, Grid(body.shape, tuple(spacing_mm)), _CELL_MM)  # type: ignore[arg-type]
    inside, activity, removed, samples = _measure(denoised, cells, to_images, residual_basis(patlak))
    # Noise goes about as the root of the activity. In that unit, it changes only slowly from place to place.
    level = cells.smooth(activity, _LEVEL_MM).clamp_(min=0)
    level.add_(0.02 * level.mean() + 1e-12).sqrt_()
    removed, samples, restored = removed.div_(level), samples.div_(level), torch.zeros_like(removed)
    for sigma_mm in _SIGMAS_MM:
        missing = removed - restored
        scores = cells.smooth(missing, sigma_mm).abs_().div_(_noise_sd(samples, inside, cells, sigma_mm))
        gate = cells.smooth(scores.sub_(_THRESHOLD_SD).clamp_(0, 1).sqrt_(), sigma_mm).mul_(_SPREAD).clamp_(max=1)
        restored.addcmul_(gate, cells.smooth(missing, sigma_mm / 2))
    to_frames = (patlak.design @ torch.linalg.inv(to_images @ patlak.design)).float().numpy()
    ki, mean = (on_voxels(image, cells, body).values for image in restored.mul_(level))
    for values, matrix, *images in zip(denoised.values_bq_ml, to_frames, ki, mean, strict=True):
        np.maximum(values + np.einsum("pk,kv->pv", matrix, images), values.clip(max=0), out=values)


def _whitened_fit(patlak: Patlak) -> Tensor:
    """Per slice, the weights that give Ki and the mean frame, each with the variance of a frame of weight 1."""
    rows = torch.stack([patlak.solver[:, 0], patlak.weights], dim=1)
    return rows / (rows.square() / patlak.weights[:, None]).sum(dim=-1, keepdim=True).sqrt()


def _measure(denoised: PatchedFrames, cells: Cells, to_images: Tensor, to_samples: Tensor) -> tuple[Tensor, ...]:
    """By cell: the body's share, the mean frame, what was removed of the two images, and samples of the noise."""
    matrices = torch.cat([to_images.float(), to_samples[:, -_MOST_SAMPLES:]], dim=1).contiguous().numpy()

    def per_voxel(layer: Layer) -> Array:
        inside = denoised.mask[layer]
        channels = np.empty((2 + matrices.shape[1], *inside.shape), np.float32)
        mix_rows(matrices[layer[0]], denoised.base.block(*layer), channels[2:])
        channels[0], channels[1] = 1, channels[3]
        for offset, index in enumerate(range(layer[0].start, layer[0].stop)):
            kept = np.einsum("kp,pv->kv", matrices[index, :2], denoised.values_bq_ml[index])
            channels[2:4, offset][:, inside[offset]] -= kept
        return np.multiply(channels, inside, out=channels)

    means = cells.means(2 + matrices.shape[1], per_voxel)
    return means[0], means[1], means[2:4], means[4:]


def _noise_sd(samples: Tensor, inside: Tensor, cells: Cells, sigma_mm: float) -> Tensor:
    """The SD of smoothed noise, as a geometric mean over a wide window, which a small misfit hardly moves."""
    logs = cells.smooth(samples, sigma_mm).square_().mean(dim=0).add_(1e-20).log_()
    total, weight = cells.smooth(torch.stack([logs.mul_(inside), inside]), _WINDOW_SIGMAS * sigma_mm)
    half = torch.tensor(len(samples) / 2)  # the mean logarithm of a chi-squared variable lies below that of its mean
    return total.div_(weight.add_(1e-9)).sub_(half.digamma() - half.log()).div_(2).exp_()
