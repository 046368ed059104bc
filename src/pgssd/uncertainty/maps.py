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
from pgssd.uncertainty.region_error import RegionErrors
from pgssd.uncertainty.residuals import faster_half, residual_basis
from pgssd.uncertainty.sample import NoiseSample
from pgssd.uncertainty.window import noise_factor

_CELL_MM = 3.5
_NEAR_MM, _WIDE_MM = 3.5, 12.0
_LEAST_NOISE = 0.005
"""The fit error takes a frame's noise to be at least this share of its activity."""

_FLAT_SHARE, _DETAIL_SHARE, _DETAIL_POWER = 0.017, 0.2, 0.45
_MOST_REMOVED = 1.5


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
    variance, fit_error = _variance_and_fit_error(fitted, basis, cells)
    unit_variance = patlak.covariance[:, 0, 0].float()
    variance *= torch.stack([unit_variance[slices].mean() for slices, *_ in cells.layers()])[:, None, None]
    fit_error_map = _on_voxels(fit_error, cells, body)
    sd = conventional_sd = _on_voxels(variance.sqrt(), cells, body)
    if denoised_ki is not conventional_ki:
        share = _denoised_share(conventional_ki, denoised_ki, variance, sample.passed, cells)
        sd = _on_voxels(share.mul_(variance).sqrt_(), cells, body)
    record = {
        "median_ki_sd_per_min": float(np.median(sd.sample())),
        "median_conventional_ki_sd_per_min": float(np.median(conventional_sd.sample())),
        "median_fit_error": float(np.median(fit_error_map.sample())),
        "body_share_with_fit_error_over_2": float(np.mean(fit_error_map.sample() > 2)),
        "window_noise_factor": noise_factor(fitted),
    }
    regions = RegionErrors(conventional_sd, conventional_ki, denoised_ki, sample.correlation)
    return Uncertainty(sd, conventional_sd, fit_error_map, regions, record)


def _variance_and_fit_error(fitted: Study, basis: Tensor, cells: Cells) -> tuple[Tensor, Tensor]:
    """The residual variance of a frame of weight 1, and its root over that of the noise alone.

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
    return activity.mul_(misfit).add_(1e-8), misfit.add_(floor).div_(noise.add_(floor)).sqrt_()


def _denoised_share(conventional_ki: Map, ki: Array, variance: Tensor, passed: float, cells: Cells) -> Tensor:
    """The mean squared error of denoised Ki over the conventional `variance`.

    A denoiser averages widely where Ki is flat, and little where it has detail; the constants of that law are fitted
    to simulations. Noise that is `passed` on to the denoised frames stays in any case. Where denoising removed more
    than the noise can explain, the excess is bias.
    """

    def per_voxel(layer: Layer) -> Array:
        values = ki[layer]
        return np.stack([values, values**2, (conventional_ki[layer] - values) ** 2])

    mean, square, removed = cells.means(3, per_voxel)
    detail = cells.smooth(square, _NEAR_MM).sub_(cells.smooth(mean, _NEAR_MM).square_()).clamp_(min=0).div_(variance)
    share = detail.pow_(_DETAIL_POWER).mul_(_DETAIL_SHARE).add_(max(passed, _FLAT_SHARE)).clamp_(max=1)
    return share.add_(cells.smooth(removed.div_(variance), _NEAR_MM).sub_(_MOST_REMOVED).clamp_(min=0))


@one_torch_thread()
def _on_voxels(volume: Tensor, cells: Cells, body: Mask) -> BodyMap:
    values: list[Array] = [np.empty(0, np.float32)] * len(body)

    def spread(part: tuple[Tensor, Layer]) -> None:
        image, (slices, rows, columns) = part
        voxels = torch.nn.functional.interpolate(image[None, None], scale_factor=cells.voxels[1:], mode="bilinear")
        for index in range(slices.start, slices.stop):
            inside = body[index, rows, columns]
            values[index] = voxels[0, 0, : len(inside), : inside.shape[1]].numpy()[inside]

    in_threads(spread, list(zip(volume, cells.layers(), strict=True)))
    return BodyMap(body, values)
