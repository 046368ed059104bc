"""Whether training made the weights better, on held-out patients and without truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pgssd.models.denoisers import NetworkDenoiser
from pgssd.models.ki_gain import MIN_PASSES_FOR_GAIN, KiGain, squared_errors
from pgssd.models.ratio import Ratio
from pgssd.models.virtual_lesions import VirtualLesions
from pgssd.training.data.cohort import Subject

_SAME_ERROR, _SAME_RECOVERY = 0.02, 0.05
"""Smaller changes of the squared error, and of a class of lesions' Ki, count as none."""

_LEAST_PATCHES = 8
_SIDE = 32


def cannot_compare(subjects: Sequence[Subject]) -> str | None:
    """Why these held-out subjects cannot show whether the weights got better."""
    if not subjects:
        return "There is nobody to validate on: that takes at least two patients."
    if all(subject.passes < MIN_PASSES_FOR_GAIN for subject in subjects):
        return f"There is nobody to validate on: no held-out study has {MIN_PASSES_FOR_GAIN} passes."
    return None


@torch.inference_mode()
def compare(
    start: NetworkDenoiser, trained: NetworkDenoiser, subjects: Sequence[Subject], patches: int
) -> dict[str, Any]:
    """Both Ki gains, on the same patches, and an `outcome`: better, no different, worse, or unknown.

    Weights that lose lesions' Ki are worse, whatever their gain.
    """
    if reason := cannot_compare(subjects):
        return {"outcome": "unknown", "summary": f"Whether the new weights are better is unknown. {reason}"}
    subjects = [subject for subject in subjects if subject.passes >= MIN_PASSES_FOR_GAIN]
    rng, errors = np.random.default_rng(0), []
    kept: dict[str, list[tuple[float, float, float]]] = {}
    for index in range(max(patches, _LEAST_PATCHES)):
        patch = subjects[index % len(subjects)].patch(_SIDE, rng)
        body = torch.ones(patch.frames.shape[1:], dtype=torch.bool)
        sums = [squared_errors(one.denoise_patch, patch, body).sum(dim=(1, 2, 3)) for one in (start, trained)]
        # Patches are drawn in proportion to uptake, as the noise is, so each counts alike.
        errors.append([float(error / conventional.clamp(min=1e-30)) for error, conventional in sums])
        lesions = VirtualLesions.insert(patch, body, rng)
        pairs = (lesions.kept(one, body) for one in (start, trained))
        for (name, (old, own)), (_, (new, _)) in zip(*pairs, strict=True):
            kept.setdefault(name, []).append((old, new, own))
    old_gain, new_gain = (KiGain.of(*Ratio.of([(error, 1) for error in column])[:2]) for column in np.transpose(errors))
    lost = [name for name, rows in kept.items() if _further_off(*np.transpose(rows))]
    change, margin, _ = Ratio.of([(new - old, 1) for old, new in errors])
    least = max(1.96 * margin, _SAME_ERROR * abs(float(np.mean(errors))))
    outcome = "worse" if lost or change > least else "better" if change < -least else "no different"
    return {
        "outcome": outcome,
        "summary": _summary(outcome, old_gain, new_gain, lost),
        "start": old_gain.record,
        "trained": new_gain.record,
        "lesions_kept_worse": lost,
    }


def _further_off(old: np.ndarray, new: np.ndarray, own: np.ndarray) -> bool:
    """Whether lesions' summed Ki moved away from their own, beyond doubt."""
    margin = 1.96 * Ratio.of(list(zip(new - old, own, strict=True))).error
    return abs(new.sum() / own.sum() - 1) - abs(old.sum() / own.sum() - 1) > max(margin, _SAME_RECOVERY)


def _summary(outcome: str, old: KiGain, new: KiGain, lost: Sequence[str]) -> str:
    before, after = ("not measurable" if gain.value is None else f"{gain.value:.2f}" for gain in (old, new))
    return (
        f"On held-out patients, the new weights are {outcome} {'from' if outcome == 'no different' else 'than'} those "
        f"they started from: the Ki gain was {before} and is {after}."
        + (f" They keep less of the Ki of virtual lesions ({', '.join(lost)})." if lost else "")
    )
