"""Judging a network on the study that it is about to denoise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pgssd.kinetics.patlak import Patlak
from pgssd.models.denoisers import Denoiser, MethodDenoiser, NetworkDenoiser
from pgssd.models.ki_gain import KiGain, measure_gain
from pgssd.models.patch import Patch
from pgssd.models.ratio import Ratio
from pgssd.models.virtual_lesions import KI_ONLY, VOLUMES_ML, VirtualLesions
from pgssd.study import MIN_PASSES, Study
from pgssd.study.body import bounding_box

MAX_LOSS = 0.15
"""Of the Ki of lesions over 1 ml. Gaining as much is no better."""

KI_ONLY_WARNS, KI_ONLY_REJECTS = 0.25, 0.5
"""The share of their contrast that Ki-only lesions may lose."""

_SIDE = 40
_WITHHELD_DEPTH = 24
_HELD_OUT_PATCHES = 5
_LESION_PATCHES = (5, 20)
_RECOVERY_ERRORS = {**dict.fromkeys(VOLUMES_ML, 0.015), KI_ONLY: 0.04}
"""Patches are drawn until each class has a standard error below this."""

_LEAST_NOISE = 0.01
_SAME = 0.01
_RANGE_TOLERANCE = 1.25


@dataclass(frozen=True)
class SelfCheck:
    """The verdict and its evidence. Filters and `none` are not `judged`: they are accepted, a filter with its `gain`.

    `held_out_ratio` is the network's error in predicting passes that it was not shown, over the conventional fit's.
    `recovery` is the denoised Ki of virtual lesions over their conventional Ki, by size class, and the share of
    their contrast that Ki-only lesions keep.
    """

    judged: bool = False
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    held_out_ratio: float | None = None
    recovery: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    gain: KiGain = field(default_factory=lambda: KiGain(unknown="Nothing was denoised."))

    @property
    def accepted(self) -> bool:
        return not self.reasons

    @property
    def record(self) -> dict[str, Any]:
        verdict = {"judged": self.judged, "accepted": self.accepted, "reasons": self.reasons}
        figures = {**self.gain.record, "held_out_ratio": self.held_out_ratio, "recovery": self.recovery}
        return {**verdict, **figures, **self.details}


def withheld_slices(fitted: Study) -> tuple[slice, ...]:
    """The slabs that adaptation must not see: a third of the body's length at most, in up to three places."""
    areas = np.array([np.count_nonzero(image) for image in fitted.survey.body])
    length = int(np.count_nonzero(areas))
    count = min(max(length // (3 * _WITHHELD_DEPTH), 1), 3)
    depth = min(max(length // 3, 1), _WITHHELD_DEPTH)
    centres = np.searchsorted(areas.cumsum(), np.arange(1, count + 1) / (count + 1) * areas.sum())
    return tuple(_window(centre, slice(0, len(areas)), depth) for centre in centres.tolist())


@torch.inference_mode()
def self_check(
    denoiser: Denoiser, fitted: Study, patlak: Patlak, *, withheld: Sequence[slice] | None = None
) -> SelfCheck:
    """Judge a network on patches of the undenoised study, all within `withheld` if that is given."""
    if not isinstance(denoiser, MethodDenoiser):
        return SelfCheck()
    slabs = withheld or [slice(0, fitted.grid.shape[0])]
    if not isinstance(denoiser, NetworkDenoiser):
        return SelfCheck(gain=measure_gain(denoiser.denoise_patch, fitted, patlak, slabs))
    rng = np.random.default_rng(0)
    errors: list[list[float]] = []
    levels = []
    means: dict[str, list[tuple[float, float]]] = {name: [] for name in _RECOVERY_ERRORS}
    for index, (patch, body) in zip(range(_LESION_PATCHES[1]), _patches(fitted, patlak, slabs, rng), strict=False):
        if index < _HELD_OUT_PATCHES:
            levels.append(patch.relative_noise())
            errors += _prediction_errors(denoiser, patch, body, rng) if len(patch.frames) > MIN_PASSES else []
        lesions = VirtualLesions.insert(patch, body, rng)
        for name, pair in lesions.kept(denoiser, body):
            means[name].append(pair)
        recovery = {name: Ratio.of(pairs) for name, pairs in means.items() if pairs}
        if index + 1 >= _LESION_PATCHES[0] and all(
            one.error < _RECOVERY_ERRORS[name] for name, one in recovery.items()
        ):
            break
    held_out = Ratio.of(errors) if errors else None
    if not np.isfinite([one.value for one in (*recovery.values(), held_out) if one]).all():
        return SelfCheck(True, ["The network gives values that are not finite."])
    verdict = _verdict(held_out, recovery, float(np.median(levels)), denoiser)
    return replace(verdict, gain=measure_gain(denoiser.denoise_patch, fitted, patlak, slabs))


def _verdict(held_out: Ratio | None, recovery: dict[str, Ratio], noise: float, denoiser: NetworkDenoiser) -> SelfCheck:
    reasons = [
        f"The network keeps {one.value:.0%} of the Ki of virtual lesions of {name}, and must keep "
        f"{1 - MAX_LOSS:.0%} to {1 + MAX_LOSS:.0%}."
        for name, one in recovery.items()
        if name in VOLUMES_ML and VOLUMES_ML[name][0] >= 1 and abs(one.value - 1) > MAX_LOSS
    ]
    warnings: list[str] = []
    if KI_ONLY in recovery and (loss := 1 - recovery[KI_ONLY].value) >= KI_ONLY_WARNS:
        (reasons if loss >= KI_ONLY_REJECTS else warnings).append(
            f"The network loses {loss:.0%} of the contrast of virtual lesions that show clearly in Ki and not in SUV. "
            "Look for such lesions in the conventional Ki."
        )
    if held_out is None:
        warnings.append(
            f"With {MIN_PASSES} passes none can be held out, so the self-check rests on virtual lesions alone."
        )
    elif held_out.value - 3 * held_out.error > 1 + _SAME:
        reasons.append(
            f"The network predicts passes that it was not shown with {held_out.value:.2f} times the squared error of "
            "the conventional fit."
        )
    if missing := [name for name in VOLUMES_ML if name not in recovery]:
        warnings.append(f"The body has no room for virtual lesions of {' or '.join(missing)}, so none was checked.")
    low, high = denoiser.weights.description.training_range.noise
    if not low / _RANGE_TOLERANCE <= noise <= high * _RANGE_TOLERANCE:
        warnings.append(
            f"The noise in a pass, {noise:.1%} of its activity, is outside the range that the weights were trained on "
            f"({low:.1%} to {high:.1%})."
        )
    details = {
        "held_out_standard_error": held_out.error if held_out else None,
        "recovery_standard_error": {name: one.error for name, one in recovery.items()},
        "virtual_lesions": {name: one.terms for name, one in recovery.items()},
        "relative_noise": noise,
    }
    values = {name: one.value for name, one in recovery.items()}
    return SelfCheck(True, reasons, warnings, held_out.value if held_out else None, values, details)


def _patches(fitted: Study, patlak: Patlak, slabs: Sequence[slice], rng: Generator) -> Iterator[tuple[Patch, Tensor]]:
    """Patches with their body masks, without end, spread evenly over the body's voxels in the slabs."""
    body = fitted.survey.body
    slices = [(index, slab) for slab in slabs for index in range(slab.start, slab.stop)]
    voxels, fraction = np.cumsum([np.count_nonzero(body[index]) for index, _ in slices]), 0.5
    while True:
        index, slab = slices[np.searchsorted(voxels, fraction * voxels[-1])]
        centre = (index, *rng.choice(np.argwhere(body[index]), 3).mean(axis=0).astype(int).tolist())
        limits = (slab, *bounding_box(body[index], margin=4))
        box = tuple(_window(at, limit, _SIDE) for at, limit in zip(centre, limits, strict=True))
        if body[box].any():
            yield Patch.of(fitted, patlak, box), torch.from_numpy(body[box])
        fraction = (fraction + 0.618034) % 1


def _window(centre: int, limit: slice, size: int) -> slice:
    first = max(min(centre - size // 2, limit.stop - size), limit.start)
    return slice(first, min(first + size, limit.stop))


def _prediction_errors(denoiser: NetworkDenoiser, patch: Patch, body: Tensor, rng: Generator) -> list[list[float]]:
    """Per slab of four slices, the network's and the conventional fit's squared error in a quarter of the passes."""
    order = rng.permutation(len(patch.frames)).tolist()
    count = len(order) // 4
    held, seen = patch.select(sorted(order[:count])), patch.select(sorted(order[count:]))
    noise = seen.noise()
    floor = (_LEAST_NOISE * noise.activity[0, 0]).square()
    predicted = held.patlak.predict(seen.patlak.fit(torch.stack([denoiser.unguarded(seen), seen.frames])))
    squares = (held.patlak.frame_weights * (predicted - held.frames).square()).mean(dim=1)
    errors = body * (squares + floor) / (torch.maximum(noise.variance, noise.misfit)[0, 0] + floor)
    return [part.sum(dim=(1, 2, 3)).tolist() for part in errors.split(4, dim=1)]
