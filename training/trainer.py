"""One step of training at a time."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from pgssd.errors import Refusal
from pgssd.models.network import Network
from pgssd.models.patch import Patch
from pgssd.training.data.cohort import Subject
from pgssd.training.processes import Processes
from pgssd.training.recipes import RECIPES
from pgssd.training.settings import TrainingSettings

_MAX_GRADIENT_NORM = 3.0


class Trainer:
    """Trains a network in place. A step's random draws depend on the seed, the step and the rank alone."""

    def __init__(
        self, network: Network, subjects: Sequence[Subject], settings: TrainingSettings, processes: Processes
    ) -> None:
        self.subjects, self.settings, self.processes = subjects, settings, processes
        self.recipe = RECIPES[settings.recipe].wrap(network).to(processes.device)
        self.recipe.lesion_weight = settings.lesion_weight
        self.recipe.faint_lesion_weight = settings.faint_lesion_weight
        self.optimiser = self.recipe.optimiser(settings.learning_rate)
        self.losses = DistributedDataParallel(self.recipe) if processes.count > 1 else self.recipe
        self.steps_done, self.seconds_waited = 0, 0.0
        self._reader = ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[list[Patch]]] = {}

    def step(self) -> dict[str, float]:
        """Take a step, and return the size of each term of its loss."""
        settings, recipe = self.settings, self.recipe.train()
        rng = np.random.default_rng([settings.seed, self.steps_done, self.processes.rank, 2])
        torch.manual_seed(rng.integers(2**63))
        sizes: dict[str, float] = {}
        recipe.zero_grad()
        for patch in self._next_patches():
            terms = self.losses(patch.to(self.processes.device), rng, self._epoch(self.steps_done))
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

    def _next_patches(self) -> list[Patch]:
        """This step's patches. The next step's are read from the disk meanwhile."""
        step, start = self.steps_done, time.perf_counter()
        patches = self._ahead[step].result() if step in self._ahead else self._patches(step)
        self.seconds_waited += time.perf_counter() - start
        self._ahead = {step + 1: self._reader.submit(self._patches, step + 1)} if step + 1 < self.settings.steps else {}
        return patches

    def _patches(self, step: int) -> list[Patch]:
        settings, recipe, patches = self.settings, self.recipe, []
        places = np.random.default_rng([settings.seed, step, self.processes.rank, 4])
        choices = np.random.default_rng([settings.seed, self._epoch(step), self.processes.rank, 3])
        frame_counts = (settings.frames,) if settings.frames else recipe.frame_counts
        for index in range(settings.batch):
            if index == 0 or not recipe.epoch_steps:
                subject = self.subjects[int(choices.integers(len(self.subjects)))]
                frames = choices.choice(frame_counts) if frame_counts else subject.passes
            patches.append(subject.patch(settings.patch, places).spread(frames))
        return patches

    def _epoch(self, step: int) -> int:
        return step // (self.recipe.epoch_steps or 1)

    def state(self) -> dict[str, Any]:
        return {"recipe": self.recipe.state_dict(), "optimiser": self.optimiser.state(), "steps": self.steps_done}

    def restore(self, state: dict[str, Any]) -> None:
        self.recipe.load_state_dict(state["recipe"])
        self.optimiser.restore(state["optimiser"])
        self.steps_done = state["steps"]
