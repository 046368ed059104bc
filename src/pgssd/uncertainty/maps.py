"""The standard error of Ki and the fit error, voxel by voxel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgssd.kinetics.patlak import Patlak, mix_rows
from pgssd.runtime.threads import in_threads, one_torch_thread
from pgssd.study import Study
from pgssd.study.body_map import BodyMap, Map
from pgssd.study.cells import Cells, Layer
from pgssd.study.frames import Array, Mask
from pgssd.uncertainty.denoised_share import denoised_share
from pgssd.uncertainty.region_error import RegionErrors
from pgssd.uncertainty.residuals import faster_half, residual_basis
from pgssd.uncertainty.sample import NoiseSample
from pgssd.uncertainty.window import noise_factor

_CELL_MM = 3.5
_NEAR_MM, _WIDE_MM = 3.5, 12.0
_LEAST_NOISE = 0.005
"""The fit error takes a frame's noise to be at least this share of its activity."""


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`ki_sd_per_min` belongs to the denoised Ki. `fit_error` is the undenoised residuals' size over the noise's.

    >>> conventional, denoised = uncertainty.region_error(mask)
    """

    ki_sd_per_min: BodyMap
    conventional_sd_per_min: BodyMap
    fit_error: BodyMap
    region_error: RegionErrors
    record: dict[str, Any]


@torch.inference_mode()
def ki_uncertainty(
    fitted: Study, denoised: Study, patlak: Patlak, conventional_ki: Map, denoised_ki: Array
) -> Uncertainty:
    """The uncertainty of `denoised_ki`. Where nothing was denoised, give `fitted` and its Ki twice."""
    with one_torch_thread():
        body, basis = fitted.survey.body, residual_basis(patlak)
        cells, sample = Cells.around(body, fitted.grid, _CELL_MM), NoiseSample.measure(fitted, denoised, basis)
    activity, variance, fit_error = _variance_and_fit_error(fitted, basis, cells)
    variance *= _by_layer(patlak.covariance[:, 0, 0], cells)
    fit_error_map = on_voxels(fit_error, cells, body)
    sd = conventional_sd = on_voxels(variance.sqrt(), cells, body)
    if denoised_ki is not conventional_ki:
        uptake = activity.div_(_by_layer(patlak.design[..., 0].mean(dim=1), cells))
        share = denoised_share(conventional_ki, denoised_ki, uptake, variance, sample.passed, cells)
        sd = on_voxels(share.mul_(variance).sqrt_(), cells, body)
    record = {
        "median_ki_sd_per_min": float(np.median(sd.sample())),
        "median_conventional_ki_sd_per_min": float(np.median(conventional_sd.sample())),
        "median_fit_error": float(np.median(fit_error_map.sample())),
        "body_share_with_fit_error_over_2": float(np.mean(fit_error_map.sample() > 2)),
        "window_noise_factor": noise_factor(fitted),
    }
    regions = RegionErrors(conventional_sd, conventional_ki, denoised_ki, sample.correlation)
    return Uncertainty(sd, conventional_sd, fit_error_map, regions, record)


def _variance_and_fit_error(fitted: Study, basis: Tensor, cells: Cells) -> tuple[Tensor, Tensor, Tensor]:
    """The mean frame, the residual variance of a frame of weight 1, and its root over that of the noise alone.

    Variances are smoothed as multiples of the activity, so that a hot spot keeps its own. The noise alone is the faster
    half of the residuals, as a geometric mean over a wide neighbourhood, which a small misfit hardly moves.
    """
    matrices = np.ascontiguousarray(basis.numpy())

    def per_voxel(layer: Layer) -> Array:
        frames = fitted.frames.block(*layer)
        squares = mix_rows(matrices[layer[0]], frames)
        squares *= squares
        return np.stack([part.mean(axis=0) for part in (frames, squares, faster_half(squares))])

    activity, misfit, noise = cells.means(3, per_voxel)
    activity.clamp_(min=0).add_(0.02 * activity.mean())
    misfit, noise = (cells.smooth(part.div_(activity), _NEAR_MM) for part in (misfit, noise))
    floor, weights = _LEAST_NOISE**2 * activity, activity.sqrt()
    noise = cells.smooth(noise.add_(1e-9).log_().mul_(weights), _WIDE_MM).div_(cells.smooth(weights, _WIDE_MM)).exp_()
    return activity, (activity * misfit).add_(1e-8), misfit.add_(floor).div_(noise.add_(floor)).sqrt_()


def _by_layer(values: Tensor, cells: Cells) -> Tensor:
    """A value per slice, as its mean in each layer of cells."""
    return torch.stack([values[slices].mean() for slices, *_ in cells.layers()])[:, None, None].float()


@one_torch_thread()
def on_voxels(volume: Tensor, cells: Cells, body: Mask) -> BodyMap:
    """A volume of cells, interpolated to the voxels of the body."""
    values: list[Array] = [np.empty(0, np.float32)] * len(body)

    def spread(part: tuple[Tensor, Layer]) -> None:
        image, (slices, rows, columns) = part
        voxels = torch.nn.functional.interpolate(image[None, None], scale_factor=cells.voxels[1:], mode="bilinear")
        for index in range(slices.start, slices.stop):
            inside = body[index, rows, columns]
            values[index] = voxels[0, 0, : len(inside), : inside.shape[1]].numpy()[inside]

    in_threads(spread, list(zip(volume, cells.layers(), strict=True)))
    return BodyMap(body, values)
