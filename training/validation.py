"""Validation on held-out patients, without truth."""

from collections.abc import Sequence

import numpy as np
import torch

from pgssd.errors import Refusal
from pgssd.models.network import Network
from pgssd.training.data.cohort import Subject
from pgssd.training.losses.held_out import HeldOutTrial
from pgssd.training.settings import FOLDS


def split(subjects: Sequence[Subject], fold: int | None, seed: int) -> tuple[list[Subject], list[Subject]]:
    """Training and validation subjects, by patient: one fold of three, or else a tenth. One patient is not split."""
    patients = np.random.default_rng(seed).permutation(list(dict.fromkeys(subject.patient for subject in subjects)))
    if fold and len(patients) < FOLDS:
        raise Refusal(f"Cross-validation needs at least {FOLDS} patients, and there are {len(patients)}.")
    held = set(patients[fold - 1 :: FOLDS] if fold else patients[1::10])
    return [one for one in subjects if one.patient not in held], [one for one in subjects if one.patient in held]


@torch.no_grad()
def validate(
    network: Network, subjects: Sequence[Subject], patches: int, size: int, device: torch.device
) -> dict[str, float]:
    """The same patches at every call.

    `held_out_error` is the network's error in predicting unseen frames over the conventional fit's. Those frames' own
    noise dominates both, so even the truth scores far above 0. `lesion_recovery` is the share of virtual lesions' Ki
    that the network keeps.
    """
    network.eval()
    rng, errors, gaps = np.random.default_rng(0), torch.zeros(2), []
    for index in range(patches):
        trial = HeldOutTrial.draw(subjects[index % len(subjects)].patch(size, rng).to(device), rng)
        inputs, patlak = trial.inputs, trial.seen.patlak
        output = network(inputs, patlak, trial.seen.spacing_mm)
        both = (output, patlak.predict(patlak.fit(inputs)))
        errors += torch.stack([trial.prediction_errors(frames)[0] for frames in both]).cpu()
        gaps += trial.lesion_bias(trial.ki_change(output)).tolist()
    scores = {"held_out_error": float(errors[0] / errors[1])}
    return scores | ({"lesion_recovery": 1 + float(np.median(gaps))} if gaps else {})
