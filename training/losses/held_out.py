"""Judging a denoiser without clean images: frames that it was not shown, and structures that were added."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from torch import Tensor

from pgssd.kinetics.patlak import mix
from pgssd.models.patch import Patch
from pgssd.study import MIN_PASSES
from pgssd.training.losses.virtual import Virtual

_TYPICAL_KI = 0.002
_ON_LINE = 0.7


@dataclass(frozen=True, eq=False)
class HeldOutTrial:
    """A patch split in time. The network is given `inputs`: the seen frames, with virtual structures added.

    Each measure takes the network's output. The passes' noise is independent, so the error in predicting the held
    frames is, on average, the error against the truth plus a constant.
    """

    seen: Patch
    held: Patch
    virtual: Virtual
    variance: Tensor
    precision: Tensor
    interpolation: Tensor

    @classmethod
    def draw(cls, patch: Patch, rng: Generator) -> "HeldOutTrial":
        passes = len(patch.frames)
        count = int(rng.integers(min(MIN_PASSES, passes - 1), passes - max(passes // 4, 1) + 1))
        order = rng.permutation(passes).tolist()
        seen, held = patch.select(sorted(order[:count])), patch.select(sorted(order[count:]))
        noise = seen.noise()
        virtual = Virtual.draw(seen, noise, rng)
        # Halfway between absolute and noise-relative errors. Off the Patlak line, held frames say nothing of the seen.
        variance = noise.variance + virtual.variance
        doubt = (patch.noise().off_line / _ON_LINE).clamp(min=1) ** 4
        precision = (variance * variance.mean()).rsqrt() / doubt
        seen_at, held_at = (part.patlak.design[..., 0].mean(dim=0).cpu().numpy() for part in (seen, held))
        interpolation = np.transpose([np.interp(held_at, seen_at, one) for one in np.eye(count)])
        return cls(seen, held, virtual, variance, precision, patch.frames.new_tensor(interpolation))

    @cached_property
    def inputs(self) -> Tensor:
        return self.seen.frames + self.virtual.signal + self.virtual.noise

    def prediction_errors(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """The squared error in the held frames, and in their Ki, in units of the conventional fit's variance.

        The prediction is the output's Patlak curve plus its interpolated residuals.
        """
        seen, held = self.seen.patlak, self.held.patlak
        predictor = (
            self.interpolation.double() + (held.design - self.interpolation.double() @ seen.design) @ seen.solver
        )
        errors = mix(predictor, output - self.virtual.signal) - self.held.frames
        precision = self.precision * len(self.seen.frames) / len(self.held.frames)
        in_frames = (precision * (held.frame_weights * errors.square()).sum(dim=1, keepdim=True)).mean()
        if len(self.held.frames) < 2:
            return in_frames, in_frames * 0
        return in_frames, (precision * held.ki(errors).square() / held.covariance[:, :1, :1].float()).mean()

    def patlak_error(self, output: Tensor) -> Tensor:
        """The paper's weighted residual sum of squares, with the virtual curves excused."""
        residuals = self.seen.patlak.residuals(output - self.virtual.signal)
        return (self.precision * self.seen.patlak.frame_weights * residuals.square()).mean()

    def lesion_bias(self, ki_change: Tensor) -> Tensor:
        """Per virtual lesion, the change of its mean Ki over the lesion's own."""
        own = self.virtual.lesions @ self.seen.patlak.ki(self.virtual.signal).flatten()
        return self.virtual.lesions @ ki_change / (own.abs() + _TYPICAL_KI)

    def faint_lesion_bias(self, ki_change: Tensor) -> tuple[Tensor, Tensor]:
        """Per faint lesion, the change of its mean Ki over its size, and the cost of that change.

        Two standard errors are added to the size, so that a lesion which the data hardly show counts for less.
        """
        faint = self.virtual.faint
        bias = faint.regions @ ki_change / (faint.sizes + 2 * faint.errors)
        return bias, bias * faint.costs

    def curve_ki_bias(self, ki_change: Tensor) -> Tensor:
        """Per virtual curve, the change of its mean Ki over a voxel's standard error."""
        precision = (self.variance * self.seen.patlak.covariance[:, :1, :1].float()).rsqrt()
        return self.virtual.curves @ (ki_change * precision.flatten())

    def ki_change(self, output: Tensor) -> Tensor:
        """The network's Ki less the conventional one, by voxel."""
        return self.seen.patlak.ki(output - self.inputs).flatten()

    def curve_errors(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """Per virtual curve, from its region's mean over time: the squared change over the curve's own square, and
        the share of its departure from the Patlak line that was lost."""
        signal = self.virtual.signal
        found, given, own, off_line = (
            self.virtual.curves @ frames[0].flatten(1).T
            for frames in (output, self.inputs, signal, self.seen.patlak.residuals(signal))
        )
        squares = (found - given).square().mean(dim=1) / (own.square().mean(dim=1) + 0.3)
        return squares, ((given - found) * off_line).mean(dim=1) / (off_line.square().mean(dim=1) + 0.1)
