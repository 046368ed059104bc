"""Where a cohort comes from."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pgssd.dicom.reader import read_study
from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak
from pgssd.kinetics.resolve import resolve_input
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

    loaders = {f"simulated-{seed}-{index}": partial(load, index) for index in range(count)}
    return Sources(dict(loaders), f"{count} simulated studies")


def dicom_studies(root: Path, settings: Settings) -> Sources:
    """A folder per study, each read and given its input function as `pgssd run` would."""
    if settings.aif or settings.aorta or settings.injection_time:
        raise Refusal("aif, aorta and injection_time belong to one study. Remove them from the settings for training.")
    folders = sorted(path for path in root.glob("[!.]*") if path.is_dir())
    if not folders:
        raise Refusal(f"{root} holds no folders. Give --data a folder that holds one folder per study.")

    def load(folder: Path) -> tuple[Study, Patlak]:
        try:
            study = read_study(folder, settings, passes=settings.passes)
            fitted = study.to_fit(settings.passes, settings.t_star)
            return fitted, Patlak.for_study(fitted, resolve_input(study, fitted, folder, settings).function)
        except Refusal as refusal:
            raise Refusal(f"The study in {folder} cannot be trained on. {refusal}") from None

    loaders = {f"dicom-{_fingerprint(folder, settings)}": partial(load, folder) for folder in folders}
    return Sources(dict(loaders), f"{len(folders)} DICOM studies")


def _fingerprint(folder: Path, settings: Settings) -> str:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    state = [(str(path.relative_to(folder.parent)), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((state, settings)).encode()).hexdigest()[:24]
