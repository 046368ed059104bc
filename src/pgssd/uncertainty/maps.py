"""The standard error of Ki, voxel by voxel and over regions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from pgssd.body import bounding_box
from pgssd.cells import Cells
from pgssd.frames import Array, Mask
from pgssd.kinetics.patlak import Patlak, mix
from pgssd.study import Study
from pgssd.uncertainty.body_map import BodyMap
from pgssd.uncertainty.residuals import faster_half, residual_basis
from pgssd.uncertainty.sample import NoiseSample
from pgssd.uncertainty.window import noise_factor, window_warnings

_CELL_MM = 3.5
_NEAR_MM, _WIDE_MM = 3.5, 12.0
_LEAST_NOISE = 0.005
"""The fit error takes a frame's noise to be at least this share of its activity."""

_FLAT_SHARE, _DETAIL_SHARE, _DETAIL_POWER = 0.02, 0.2, 0.45
_EXCESS = 1.5


class RegionError(NamedTuple):
    """The standard error of a region's mean Ki, in 1/min."""

    conventional: float
    denoised: float


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`ki_sd_per_min` belongs to the denoised Ki. `fit_error` is the undenoised residuals' size over the noise's."""

    ki_sd_per_min: BodyMap
    conventional_sd_per_min: BodyMap
    fit_error: BodyMap
    conventional_ki: Array
    denoised_ki: Array
    correlation: Array
    warnings: list[str]
    record: dict[str, Any]

    def region_error(self, mask: Mask) -> RegionError:
        """Conventional: the root of the sum of SD x SD x correlation over all pairs of voxels, over their number.

        Denoising takes little noise out of a mean. Its error is the same, or how far it moved the mean if that is more.
        """
        box = bounding_box(mask)
        sd = self.conventional_sd_per_min[box] * mask[box]
        shape = [size + width // 2 for size, width in zip(sd.shape, self.correlation.shape, strict=True)]
        spread = fft.irfftn(fft.rfftn(sd, shape) * fft.rfftn(self.correlation, shape), shape)
        spread = spread[*(slice(width // 2, None) for width in self.correlation.shape)]
        variance = max(float((sd * spread).sum(dtype=float)), float(np.square(sd).sum(dtype=float)) / 4)
        conventional = variance**0.5 / int(np.count_nonzero(mask[box]))
        change = float((self.denoised_ki[box] - self.conventional_ki[box])[mask[box]].mean())
        return RegionError(conventional, max(conventional, abs(change)))


@torch.inference_mode()
def ki_uncertainty(
    fitted: Study, denoised: Study, patlak: Patlak, conventional_ki: Array, denoised_ki: Array
) -> Uncertainty:
    """The uncertainty of `denoised_ki`. Where nothing was denoised, give `fitted` and its Ki twice."""
    body, basis = fitted.survey.body, residual_basis(patlak)
    cells = Cells.around(body, fitted.grid, _CELL_MM)
    moments = torch.empty(7, *cells.shape)
    for index, layer in enumerate(cells.layers()):
        frames = torch.from_numpy(fitted.frames.block(*layer))
        squares = mix(basis[layer[0]], frames).square_()
        ki, conventional = torch.from_numpy(denoised_ki[layer]), torch.from_numpy(conventional_ki[layer])
        parts = [frames.mean(dim=0), squares.mean(dim=0), faster_half(squares).mean(dim=0)]
        unit = patlak.covariance[layer[0], :1, :1].float().expand_as(ki)
        moments[:, index] = cells.mean(torch.stack([*parts, unit, ki, ki.square(), (conventional - ki).square()]))
    activity, misfit, noise, unit, ki, ki_squared, removed = moments
    activity = activity.clamp(min=0) + 0.02 * activity.abs().mean()
    misfit, noise = (cells.smooth(part / activity, _NEAR_MM) for part in (misfit, noise))
    variance = error = misfit * activity * unit + 1e-20

    sample = NoiseSample.measure(fitted, denoised, basis)
    if denoised_ki is not conventional_ki:
        detail = (cells.smooth(ki_squared, _NEAR_MM) - cells.smooth(ki, _NEAR_MM).square()).clamp_(min=0)
        error = _denoised_error(variance, detail, cells.smooth(removed / variance, _NEAR_MM), sample.passed)

    floor, weights = _LEAST_NOISE**2 * activity, activity.sqrt()
    expected = (cells.smooth(weights * (noise + floor).log(), _WIDE_MM) / cells.smooth(weights, _WIDE_MM)).exp()
    maps = [_on_voxels(part.sqrt(), cells, body) for part in (error, variance, (misfit + floor) / expected)]
    denoised_sd, conventional_sd, fit_error = (np.concatenate([part[::7] for part in one.values]) for one in maps)
    record = {
        "median_ki_sd_per_min": float(np.median(denoised_sd)),
        "median_conventional_ki_sd_per_min": float(np.median(conventional_sd)),
        "median_fit_error": float(np.median(fit_error)),
        "body_share_with_fit_error_over_2": float(np.mean(fit_error > 2)),
        "window_noise_factor": noise_factor(fitted),
    }
    return Uncertainty(
        maps[0], maps[1], maps[2], conventional_ki, denoised_ki, sample.correlation, window_warnings(fitted), record
    )


def _denoised_error(variance: Tensor, detail: Tensor, removed: Tensor, passed: float) -> Tensor:
    """The mean squared error of denoised Ki, as a share of the conventional `variance`.

    A denoiser averages widely where Ki is flat and little where it has `detail`, its local variance; the constants
    are fitted to simulations. Noise that is `passed` on from frame to frame stays in any case. Where denoising
    `removed` more than the noise can explain, in units of the variance, the excess is bias.
    """
    share = max(passed, _FLAT_SHARE) + _DETAIL_SHARE * (detail / variance) ** _DETAIL_POWER
    return variance * (share.clamp(max=1) + (removed - _EXCESS).clamp(min=0))


def _on_voxels(volume: Tensor, cells: Cells, body: Mask) -> BodyMap:
    values: list[Array] = [np.empty(0, np.float32)] * len(body)
    for image, (slices, rows, columns) in zip(volume, cells.layers(), strict=True):
        voxels = torch.nn.functional.interpolate(image[None, None], scale_factor=cells.voxels[1:], mode="bilinear")
        for index in range(slices.start, slices.stop):
            inside = body[index, rows, columns]
            values[index] = voxels[0, 0, : len(inside), : inside.shape[1]].numpy()[inside]
    return BodyMap(body, values)
