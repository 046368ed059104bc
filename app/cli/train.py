"""`pgssd train`."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from pgssd.app.cli.options import Config
from pgssd.app.cli.terminal import progress_bars
from pgssd.app.process import printable
from pgssd.errors import Refusal
from pgssd.runtime.staging import writing_to
from pgssd.settings import load_settings
from pgssd.training.settings import FOLDS, SIMULATIONS, RecipeName, TrainingSettings

_STEPS_PER_SIMULATION = 20


def train(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A run there is resumed.")],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder per study, or a BIDS dataset. Default: simulations.")
    ] = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME", help=f"{', '.join(get_args(RecipeName))}.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="shipped|FILE", help="Weights to start from.")] = None,
    width: Annotated[int | None, typer.Option(help="The channels at full resolution.")] = None,
    steps: Annotated[int | None, typer.Option(help="Optimiser steps.")] = None,
    patch: Annotated[int | None, typer.Option(help="A patch's side in voxels.")] = None,
    batch: Annotated[int | None, typer.Option(help="Patches per step and process.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak learning rate.")] = None,
    frames: Annotated[int | None, typer.Option(help="Train on this many passes, evenly spread.")] = None,
    lesion_weight: Annotated[
        float | None, typer.Option(metavar="W", help="How hard the default recipe pushes against shrinking lesions.")
    ] = None,
    faint_lesion_weight: Annotated[
        float | None, typer.Option(metavar="W", help="The same for faint lesions, most of which only Ki shows.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the simulations, the split and every draw.")] = 0,
    studies: Annotated[int | None, typer.Option(min=1, help="How many studies to simulate.")] = None,
    cross_validate: Annotated[bool, typer.Option("--cross-validate", help="Train three folds, by patient.")] = False,
    cache: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the prepared studies here.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    config: Config = None,
) -> None:
    """Train a network and write weights.safetensors.

    Settings that are not given are the recipe's own.
    """
    from pgssd.models.weights_file import SHIPPED, Weights
    from pgssd.training import run
    from pgssd.training.data import sources
    from pgssd.training.processes import join_processes

    if data and studies:
        raise Refusal("--studies counts simulations, which --data replaces. Leave out one of the two.")
    weights = None
    if start:
        shipped = SHIPPED / f"{'pgssd' if (recipe or 'pgssd').startswith('pgssd') else 'paper'}.safetensors"
        weights = Weights.load(shipped if start == "shipped" else Path(start))
        recipe, width = recipe or weights.description.recipe, width or weights.description.architecture.width
    given = {
        "width": width,
        "steps": steps,
        "patch": patch,
        "batch": batch,
        "learning_rate": learning_rate,
        "lesion_weight": lesion_weight,
        "faint_lesion_weight": faint_lesion_weight,
    }
    settings = TrainingSettings.of(recipe or "pgssd", fine_tuning=bool(start), seed=seed, frames=frames, **given)
    count = studies or min(2 + settings.steps // _STEPS_PER_SIMULATION + cross_validate, SIMULATIONS)
    cohort = sources.dicom_studies(data, load_settings(config)) if data else sources.simulations(count, seed)
    with join_processes(device) as processes, writing_to(output):
        for fold in range(1, FOLDS + 1) if cross_validate else [None]:
            folder, own = output / f"fold-{fold}" if fold else output, settings.model_copy(update={"fold": fold})
            with progress_bars() as display:
                record = run.train(cohort, own, folder, processes, cache=cache, start=weights, display=display)
            if record:
                print(printable(f"Wrote {folder / run.WEIGHTS_NAME}"))
                print(record["comparison"]["summary"])
