"""The Patlak operator, shared by the fit, the losses and the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgssd.errors import Refusal
from pgssd.kinetics.input_function import InputFunction
from pgssd.runtime.threads import in_threads
from pgssd.study import Study
from pgssd.study.body_map import BodyMap, Map
from pgssd.study.frames import ALL, Array, Frames, PatchedFrames

Map_co = TypeVar("Map_co", bound=Map, covariant=True)


def mix(matrices: Tensor, volumes: Tensor) -> Tensor:
    """Apply a matrix per slice, (..., slice, out, in), to volumes with axes (..., in, slice, row, column)."""
    mixed = matrices.to(volumes) @ volumes.flatten(-2).transpose(-3, -2)
    return mixed.transpose(-3, -2).unflatten(-1, volumes.shape[-2:])


def mix_rows(matrices: Array, volumes: Array, out: Array | None = None) -> Array:
    """`mix` for arrays and for use in threads: the product for one row is too small for BLAS to start its own."""
    if out is None:
        out = np.empty((matrices.shape[1], *volumes.shape[1:]), np.float32)
    np.matmul(matrices[:, None], volumes.transpose(1, 2, 0, 3), out=out.transpose(1, 2, 0, 3))
    return out


def _trend(time_min: NDArray[np.float64], activity: NDArray[np.float64]) -> NDArray[np.float64]:
    """An exponential through the passes' activity by repeated medians, which a minority of them cannot pull."""
    if len(activity) < 3:
        return activity
    logarithm, others = np.log(activity), ~np.eye(len(activity), dtype=bool)
    rises, runs = (np.subtract.outer(one, one)[others].reshape(len(one), -1) for one in (logarithm, time_min))
    slope = np.median(np.median(rises / runs, axis=1))
    return np.exp(np.median(logarithm - slope * time_min) + slope * time_min)


@dataclass(frozen=True, eq=False)
class Patlak:
    """Weighted least squares for C = Ki x integral(Cp) + intercept x Cp, with a design matrix per slice.

    `design` has axes (..., slice, pass, 2): the integral, then Cp. `weights` has axes (..., slice, pass). Both are
    float64. Frames have axes (..., pass, slice, row, column), and parameters hold Ki (1/min) and the intercept in
    place of the passes. Every method is differentiable in the frames.

    >>> ki, intercept = Patlak.for_study(study, input_function).fit(frames)
    """

    design: Tensor
    weights: Tensor

    @classmethod
    def for_study(cls, study: Study, input_function: InputFunction) -> "Patlak":
        """The operator for an undenoised study, with weights duration^2 / (counts x decay correction^2).

        The counts follow the trend of the passes' activity, so that a pass gains no weight by being too low.
        """
        activity = study.survey.mean_bq_ml
        for number, mean in zip(study.pass_numbers, activity, strict=True):
            if not mean > 0:
                raise Refusal(f"Pass {number} holds no activity. Export it again, or leave it out with --passes.")
        counts = _trend(study.middle_min.mean(axis=1), activity)[:, None] * study.duration_min / study.decay_correction
        weights = study.duration_min**2 / (counts * study.decay_correction**2)
        design = np.stack(input_function.frame_means(study.start_min, study.duration_min), axis=-1)
        return cls(torch.from_numpy(design).transpose(0, 1), torch.from_numpy(weights / weights.mean()).T)

    @cached_property
    def covariance(self) -> Tensor:
        """(X'WX)^-1: the covariance of Ki and the intercept where a frame of weight 1 has variance 1."""
        return torch.linalg.inv(self.design.mT @ (self.weights[..., None] * self.design))

    @cached_property
    def solver(self) -> Tensor:
        """(X'WX)^-1 X'W, with axes (..., slice, 2, pass)."""
        return self.covariance @ (self.weights[..., None] * self.design).mT

    @property
    def solver_array(self) -> Array:
        """The solver as `mix_rows` takes it."""
        return self.solver.float().contiguous().cpu().numpy()

    @property
    def frame_weights(self) -> Tensor:
        """The weights in float32, shaped to multiply frames."""
        return self.weights.mT[..., None, None].float()

    def fit(self, frames: Tensor) -> Tensor:
        return mix(self.solver, frames)

    def ki(self, frames: Tensor) -> Tensor:
        """Ki alone, with axes (..., slice, row, column)."""
        return mix(self.solver[..., :1, :], frames).squeeze(-4)

    def predict(self, parameters: Tensor) -> Tensor:
        return mix(self.design, parameters)

    def residuals(self, frames: Tensor) -> Tensor:
        return frames - self.predict(self.fit(frames))

    def mean_frame(self, frames: Tensor) -> Tensor:
        """The weighted mean, as a single pass."""
        return mix((self.weights / self.weights.sum(dim=-1, keepdim=True))[..., None, :], frames)

    def scaled(self, factor: float) -> "Patlak":
        """The operator for frames in another unit, `factor` of which make one of the present unit."""
        return Patlak(self.design * factor, self.weights)

    def select(self, *, passes: Sequence[int] | slice = ALL, slices: Sequence[int] | slice = ALL) -> "Patlak":
        """The operator for some passes and slices, by index."""
        return Patlak(self.design[..., slices, :, :][..., passes, :], self.weights[..., slices, :][..., passes])

    def to(self, device: torch.device) -> "Patlak":
        return Patlak(self.design.to(device), self.weights.to(device))


@dataclass(frozen=True, eq=False)
class PatlakMaps(Generic[Map_co]):
    """The fit of every voxel, with axes (slice, row, column)."""

    ki_per_min: Map_co
    intercept: Map_co


def fit_maps(frames: Frames, patlak: Patlak) -> PatlakMaps[Array]:
    """Fit a whole study, one slice at a time."""
    solver, maps = patlak.solver_array, np.empty((2, *frames.shape[1:]), np.float32)

    def fit(part: slice) -> None:
        mix_rows(solver[part], frames.block(part), maps[:, part])

    in_threads(fit, [slice(index, index + 1) for index in range(frames.shape[1])])
    return PatlakMaps(*maps)


def fit_both(before: Frames, after: Frames, patlak: Patlak) -> tuple[PatlakMaps[Map], PatlakMaps[Array]]:
    """Fit frames before and after a change. Where it is a patch, the voxels around it are fitted and held only once."""
    maps = fit_maps(before, patlak)
    if after is before:
        return maps, maps
    if not (isinstance(after, PatchedFrames) and after.base is before):
        return maps, fit_maps(after, patlak)
    solver, volumes = patlak.solver_array, (maps.ki_per_min, maps.intercept)

    def exchange(index: int) -> list[Array]:
        inside = after.mask[index]
        old = [volume[index][inside] for volume in volumes]
        new = np.einsum("kp,pv->kv", solver[index], after.values_bq_ml[index])
        for volume, values in zip(volumes, new, strict=True):
            volume[index][inside] = values
        return old

    ki, intercept = zip(*in_threads(exchange, range(len(solver))), strict=True)
    return PatlakMaps(BodyMap(after.mask, ki, maps.ki_per_min), BodyMap(after.mask, intercept, maps.intercept)), maps
