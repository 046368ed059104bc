"""A whole training run, from studies to a weights file."""

import json
import logging
import shutil
import time
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from pgssd.errors import Refusal
from pgssd.models.denoisers import NetworkDenoiser
from pgssd.models.weights_file import Architecture, Description, TrainingRange, Weights
from pgssd.pipeline.job import Display
from pgssd.runtime.progress import silent
from pgssd.training.checkpoint import Checkpoint
from pgssd.training.comparison import cannot_compare, compare
from pgssd.training.data.cohort import Subject
from pgssd.training.data.sources import Sources
from pgssd.training.processes import Processes
from pgssd.training.recipes import RECIPES
from pgssd.training.settings import TrainingSettings
from pgssd.training.trainer import Trainer
from pgssd.training.validation import split, validate

WEIGHTS_NAME = "weights.safetensors"
_CHECKPOINT_SECONDS = 30
_VALIDATIONS = 10
_VALIDATION_PATCHES = 48

logger = logging.getLogger(__name__)


def train(
    sources: Sources,
    settings: TrainingSettings,
    output: Path,
    processes: Processes,
    *,
    cache: Path | None = None,
    start: Weights | None = None,
    display: Display = lambda title: silent,
) -> dict[str, Any]:
    """Train, or go on with the run in `output`, and return what its `training.json` holds.

    The prepared studies are kept in `cache`. Without one they lie in `output` until the run ends.
    """
    named, leads = RECIPES[settings.recipe], processes.rank == 0
    architecture = Architecture(name=named.architecture, width=settings.width, recurrent=named.recurrent)
    if start and start.description.architecture != architecture:
        raise Refusal(f"--from has the network {start.description.architecture}, not {architecture}. Match it.")
    parent = start.sha256 if start else None
    run = {**settings.model_dump(), "studies": list(sources.loaders), "start": parent, "processes": processes.count}
    checkpoint = Checkpoint(output / "checkpoint.pt", run)
    if (state := checkpoint.load()) is None and (output / WEIGHTS_NAME).exists():
        raise Refusal(f"{output} already holds {WEIGHTS_NAME}. Choose another folder; nothing is overwritten.")
    output.mkdir(parents=True, exist_ok=True)
    subjects = _prepare(sources, cache or output / ".cohort", processes, display)
    training, held_out = split(subjects, settings.fold, settings.seed)

    if leads and (reason := cannot_compare(held_out)):
        logger.warning("%s Training goes on, but cannot say whether the new weights are better.", reason)

    torch.manual_seed(settings.seed)
    network = architecture.build()
    if start:
        network.load_state_dict(start.network.state_dict())
    untrained = deepcopy(network)
    trainer = Trainer(network, training, settings, processes)
    if state:
        trainer.restore(state)
    if not leads:
        while trainer.steps_done < settings.steps:
            trainer.step()
        return {}
    scores = _lead(trainer, held_out, checkpoint, display)

    description = Description(
        architecture=architecture,
        recipe=settings.recipe,
        seed=settings.seed,
        steps=settings.steps,
        patch=settings.patch,
        patches_per_step=settings.batch * processes.count,
        data=sources.description,
        training_range=_training_range(training, start),
        parent=parent,
    )
    Weights(network, description).save(output / WEIGHTS_NAME)
    before, after = (NetworkDenoiser(Weights(one, description), processes.device) for one in (untrained, network))
    comparison = compare(before, after, held_out, min(_VALIDATION_PATCHES, settings.steps))
    counts = {"training_studies": len(training), "validation_studies": len(held_out)}
    record = {"format_version": 1, "settings": settings.model_dump(), **counts, "validation": scores}
    record["comparison"] = comparison
    (output / "training.json").write_text(json.dumps(record, indent=2))
    shutil.rmtree(output / ".cohort", ignore_errors=True)
    return record


def _prepare(sources: Sources, cache: Path, processes: Processes, display: Display) -> list[Subject]:
    progress, loaders = display("Preparing the studies"), list(sources.loaders.items())
    for index in range(processes.rank, len(loaders), processes.count):
        name, load = loaders[index]
        Subject.prepare(cache / name, load)
        progress(index + 1, len(loaders))
    processes.wait()
    return [Subject.prepare(cache / name, load) for name, load in loaders]


def _lead(trainer: Trainer, held_out: Sequence[Subject], checkpoint: Checkpoint, display: Display) -> dict[str, float]:
    """Train as the process that also logs, validates and saves. Returns the last validation."""
    settings, progress, saved = trainer.settings, display("Training"), -np.inf
    with SummaryWriter(checkpoint.path.parent / "tensorboard", purge_step=trainer.steps_done + 1) as log:

        def score() -> dict[str, float]:
            patches = min(_VALIDATION_PATCHES, settings.steps)
            network, device = trainer.recipe.network, trainer.processes.device
            scores = validate(network, held_out, patches, settings.patch, device) if held_out else {}
            for name, value in scores.items():
                log.add_scalar(f"validation/{name}", value, trainer.steps_done)
            return scores

        while trainer.steps_done < settings.steps:
            if trainer.steps_done % max(settings.steps // _VALIDATIONS, 10 * _VALIDATION_PATCHES) == 0:
                score()
            for name, size in trainer.step().items():
                log.add_scalar(f"loss/{name}", size, trainer.steps_done)
            if time.monotonic() > saved + _CHECKPOINT_SECONDS or trainer.steps_done == settings.steps:
                checkpoint.save(trainer.state())
                saved = time.monotonic()
            progress(trainer.steps_done, settings.steps)
        return score()


def _training_range(subjects: Sequence[Subject], start: Weights | None) -> TrainingRange:
    rng = np.random.default_rng(0)
    values = [
        (one.spacing_mm[2], one.spacing_mm[0], one.passes, one.patch(32, rng).relative_noise()) for one in subjects
    ]
    if start:
        values += zip(*start.description.training_range.model_dump().values(), strict=True)
    ranges = [(round(min(column), 3), round(max(column), 3)) for column in zip(*values, strict=True)]
    return TrainingRange.model_validate(dict(zip(TrainingRange.model_fields, ranges, strict=True)))
