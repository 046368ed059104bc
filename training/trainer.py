"""One step of training at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from pgssd.errors import Refusal
from pgssd.models.network import Network
from pgssd.training.cohort import Subject
from pgssd.training.processes import Processes
from pgssd.training.recipes import RECIPES
from pgssd.training.settings import TrainingSettings

_MAX_GRADIENT_NORM = 20.0


class Trainer:
    """Trains a network in place. A step's random draws depend on the seed, the step and the rank alone."""

    def __init__(
        self, network: Network, subjects: Sequence[Subject], settings: TrainingSettings, processes: Processes
    ) -> None:
        self.subjects, self.settings, self.processes = subjects, settings, processes
        self.recipe = RECIPES[settings.recipe].wrap(network).to(processes.device)
        self.optimiser = self.recipe.optimiser(settings.learning_rate)
        self.losses = DistributedDataParallel(self.recipe) if processes.count > 1 else self.recipe
        self.steps_done = 0

    def step(self) -> dict[str, float]:
        """Take a step, and return the size of each term of its loss."""
        settings, recipe = self.settings, self.recipe.train()
        rng = np.random.default_rng([settings.seed, self.steps_done, self.processes.rank, 2])
        torch.manual_seed(rng.integers(2**63))
        epoch = self.steps_done // (recipe.epoch_steps or 1)
        choices = np.random.default_rng([settings.seed, epoch, self.processes.rank, 3])
        frame_counts = (settings.frames,) if settings.frames else recipe.frame_counts
        sizes: dict[str, float] = {}
        recipe.zero_grad()
        for index in range(settings.batch):
            if index == 0 or not recipe.epoch_steps:
                subject = self.subjects[int(choices.integers(len(self.subjects)))]
                frames = choices.choice(frame_counts) if frame_counts else subject.passes
            terms = self.losses(subject.patch(settings.patch, rng).spread(frames).to(self.processes.device), rng, epoch)
            (torch.stack(list(terms.values())).sum() / settings.batch).backward()
            sizes = {name: sizes.get(name, 0) + term.item() / settings.batch for name, term in terms.items()}
        # Gradients are shared, so every process stops together.
        if not nn.utils.clip_grad_norm_(recipe.parameters(), _MAX_GRADIENT_NORM).isfinite():
            raise Refusal(
                f"The loss is not finite at step {self.steps_done + 1}, so training stopped and wrote no weights. "
                "Lower --learning-rate, or check the studies with `pgssd inspect`."
            )
        self.optimiser.step((self.steps_done + 0.5) / settings.steps)
        self.steps_done += 1
        return sizes

    def state(self) -> dict[str, Any]:
        return {"recipe": self.recipe.state_dict(), "optimiser": self.optimiser.state(), "steps": self.steps_done}

    def restore(self, state: dict[str, Any]) -> None:
        self.recipe.load_state_dict(state["recipe"])
        self.optimiser.restore(state["optimiser"])
        self.steps_done = state["steps"]
