"""Where a cohort comes from."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pgssd.bids.finding import find_image
from pgssd.bids.sidecars import sidecar_files
from pgssd.cohort import find_studies
from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak
from pgssd.kinetics.resolve import resolve_input
from pgssd.models.denoisers import Denoiser
from pgssd.own_settings import with_own_settings
from pgssd.pipeline import stages
from pgssd.pipeline.job import Job
from pgssd.pipeline.reading import read_input
from pgssd.settings import Settings
from pgssd.study import Study
from pgssd.training.settings import SIMULATIONS
from pgssd.training.simulator.population import random_study


@dataclass(frozen=True)
class Sources:
    """How to load each study, by a name that changes whenever the study does."""

    loaders: dict[str, Callable[[], tuple[Study, Patlak]]]
    description: str


def simulations(count: int, seed: int) -> Sources:
    """The first 140 studies are plain, the next 60 are crisp, and the rest have detailed bodies. Then that repeats."""

    def load(index: int) -> tuple[Study, Patlak]:
        rng, place = np.random.default_rng([seed, index]), index % SIMULATIONS
        simulation = random_study(rng, crisp=140 <= place < 200, detailed=place >= 200)
        return simulation.study, Patlak.for_study(simulation.study, simulation.input_function)

    loaders = {f"simulated-v2-{seed}-{index}": partial(load, index) for index in range(count)}
    return Sources(dict(loaders), f"{count} simulated studies")


def dicom_studies(root: Path, settings: Settings) -> Sources:
    """A folder per study or a BIDS dataset. Each study is read and given its input function as `pgssd batch` would."""
    if settings.aif or settings.aorta or settings.injection_time:
        raise Refusal("aif, aorta and injection_time belong to one study. Remove them from the settings for training.")

    def load(path: Path, settings: Settings) -> tuple[Study, Patlak]:
        try:
            job = Job(settings, Denoiser(), None, None)
            passes = stages.select(job, read_input(path, settings))
            function = resolve_input(passes.study, passes.fitted, path, settings).function
            return passes.fitted, Patlak.for_study(passes.fitted, function)
        except Refusal as refusal:
            raise Refusal(f"The study in {path} cannot be trained on. {refusal}") from None

    own = {path: with_own_settings(settings, path) for path in find_studies(root).values()}
    loaders = {f"dicom-{_fingerprint(path, root, own[path])}": partial(load, path, own[path]) for path in own}
    formats = sorted({"PET-BIDS" if find_image(path) else "DICOM" for path in own})
    return Sources(dict(loaders), f"{len(own)} {' and '.join(formats)} studies")


def _fingerprint(study: Path, root: Path, settings: Settings) -> str:
    """An image's blood and sidecars lie around it."""
    nearby = study.rglob("*") if study.is_dir() else [*study.parent.iterdir(), *sidecar_files(study)]
    files = sorted(path for path in nearby if path.is_file())
    state = [(os.path.relpath(path, root), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((study.name, state, settings)).encode()).hexdigest()[:24]
