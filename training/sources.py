"""Where a cohort comes from."""

from pathlib import Path

import numpy as np

from pgssd.kinetics.patlak import Patlak
from pgssd.study import Study
from pgssd.training.cohort import Subject
from pgssd.training.simulator.population import random_study


def simulated_subject(cache: Path, seed: int, index: int) -> Subject:
    def load() -> tuple[Study, Patlak]:
        simulation = random_study(np.random.default_rng([seed, index]))
        return simulation.study, Patlak.for_study(simulation.study, simulation.input_function)

    return Subject.prepare(cache / f"simulated-{seed}-{index}", load)
