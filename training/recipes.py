"""Recipes: a network, and the losses that train it."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import l1_loss, mse_loss, smooth_l1_loss

from pgssd.models.network import Network
from pgssd.models.paper.networks import PatchDiscriminator
from pgssd.models.patch import Patch
from pgssd.training.losses.held_out import HeldOutTrial
from pgssd.training.optimisers import Optimiser, adam, muon
from pgssd.training.settings import FAINT_LESION_WEIGHT, LESION_WEIGHT

Terms = dict[str, Tensor]
"""The weighted terms of a loss, by name."""

WARM_UP_EPOCHS = 10


class Recipe(nn.Module):
    """Called with a patch, a random generator and the epoch, it gives the terms whose sum is minimised.

    An epoch is `epoch_steps` steps on one patient, with one of `frame_counts` passes. Without them, every patch comes
    from any patient and has all its passes.
    """

    epoch_steps: int | None = 10
    frame_counts: tuple[int, ...] = (14, 6)
    lesion_weight, faint_lesion_weight = LESION_WEIGHT, FAINT_LESION_WEIGHT

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def optimiser(self, learning_rate: float) -> Optimiser:
        return adam(self, learning_rate)


class HeldOutFrames(Recipe):
    """The default recipe: predict frames that were not shown, stay near the Patlak line, and keep what was added.

    Any estimate of least squared error shrinks what is faint. The shrinkage terms push the other way: harder on
    wide lesions, whose errors the other terms weigh more, and in large voxels, where a lesion has few.
    """

    epoch_steps, frame_counts = None, ()

    def forward(self, patch: Patch, rng: Generator, epoch: int) -> Terms:
        trial = HeldOutTrial.draw(patch, rng)
        output = self.network(trial.inputs, trial.seen.patlak, patch.spacing_mm)
        in_frames, in_ki = trial.prediction_errors(output)
        ki_change, (curve_errors, curve_losses) = trial.ki_change(output), trial.curve_errors(output)
        bias, (faint_bias, faint_losses) = trial.lesion_bias(ki_change), trial.faint_lesion_bias(ki_change)
        voxel_mm = math.prod(patch.spacing_mm) ** (1 / 3)
        width_mm = trial.virtual.lesions.count_nonzero(dim=1) ** (1 / 3) * voxel_mm
        emphasis = (width_mm / 10).sqrt() * voxel_mm / 3
        return {
            "held_out_frames": in_frames,
            "held_out_ki": 5 * in_ki,
            "patlak": 2 * trial.patlak_error(output),
            "virtual_lesions": 0.15 * _huber(bias, 0.1),
            "lesion_shrinkage": -self.lesion_weight * (bias.clamp(-1, 0.1) * emphasis).sum(),
            "faint_lesions": 0.3 * _huber(faint_bias, 0.15),
            "faint_lesion_shrinkage": self.faint_lesion_weight * faint_losses.clamp(-0.1, 1).sum(),
            "virtual_curves": 3 * curve_errors.sum(),
            "curve_ki": 0.5 * _huber(trial.curve_ki_bias(ki_change), 0.5),
            "curve_shrinkage": 0.9 * curve_losses.clamp(-0.1, 1).sum(),
        }

    def optimiser(self, learning_rate: float) -> Optimiser:
        return muon(self, learning_rate)


class CycleGAN(Recipe):
    """The paper's equations 1 and 2, between noisy frames and their mean frame, repeated.

    Both players step at once: each term reaches only the networks that minimise it. The generators start
    as copies, since the cycle alone fixes neither the contrast nor the position of what lies between them.
    """

    def __init__(self, network: Network, patlak: Literal["squares", "l1"] | None = None) -> None:
        super().__init__(network)
        self.patlak = patlak
        self.to_noisy = deepcopy(network)
        self.judge_clean, self.judge_noisy = PatchDiscriminator(network.width), PatchDiscriminator(network.width)

    def forward(self, patch: Patch, rng: Generator, epoch: int) -> Terms:
        context = (patch.patlak, patch.spacing_mm)
        noisy = patch.frames[None]
        clean = noisy.mean(dim=1, keepdim=True).expand_as(noisy)
        made_clean, made_noisy = self.network(noisy, *context), self.to_noisy(clean, *context)
        cycle = l1_loss(self.to_noisy(made_clean, *context), noisy) + l1_loss(self.network(made_noisy, *context), clean)
        games = [(self.judge_clean, clean[:, :1], made_clean), (self.judge_noisy, noisy, made_noisy)]
        adversarial = torch.stack([_from(1, _frozen(judge, made)) for judge, _, made in games])
        judging = torch.stack([_from(1, judge(real)) + _from(0, judge(made.detach())) for judge, real, made in games])
        terms = {"cycle": 5 * cycle, "adversarial": 0.25 * adversarial.sum(), "discriminators": judging.sum()}
        if self.patlak:
            residuals = patch.patlak.residuals(made_clean)
            weights = patch.patlak.frame_weights / patch.patlak.frame_weights.mean()
            misfit = residuals.abs() if self.patlak == "l1" else weights * residuals.square()
            terms["patlak"] = (0.001 if epoch >= WARM_UP_EPOCHS else 0) * misfit.mean()
        return terms


class CountMatched(Recipe):
    """The supervised comparator: from a static image with one frame's noise to that image with all the counts.

    The static image is the mean frame. Its low-count copies add each frame's Patlak residual to it.
    """

    def forward(self, patch: Patch, rng: Generator, epoch: int) -> Terms:
        frames = patch.frames[None]
        static = patch.patlak.mean_frame(frames).expand_as(frames)
        output = self.network(static + patch.patlak.residuals(frames), patch.patlak, patch.spacing_mm)
        return {"supervised": mse_loss(output, static)}


def _huber(errors: Tensor, knee: float) -> Tensor:
    return smooth_l1_loss(errors, torch.zeros_like(errors), reduction="sum", beta=knee)


def _from(target: float, scores: Tensor) -> Tensor:
    return (scores - target).square().mean()


def _frozen(module: nn.Module, inputs: Tensor) -> Tensor:
    return functional_call(module, {name: value.detach() for name, value in module.named_parameters()}, inputs)


@dataclass(frozen=True)
class Named:
    """A recipe as `--recipe` names it: its network, and how to wrap that in its losses."""

    wrap: Callable[[Network], Recipe]
    architecture: Literal["pgssd", "paper"]
    recurrent: bool = True


RECIPES = {
    "pgssd": Named(HeldOutFrames, "pgssd"),
    "pgssd-no-lstm": Named(HeldOutFrames, "pgssd", recurrent=False),
    "paper": Named(partial(CycleGAN, patlak="squares"), "paper"),
    "paper-l1": Named(partial(CycleGAN, patlak="l1"), "paper"),
    "ssdnet": Named(CycleGAN, "paper"),
    "cyclegan": Named(CycleGAN, "paper", recurrent=False),
    "supervised": Named(CountMatched, "paper", recurrent=False),
}
