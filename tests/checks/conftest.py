from dataclasses import dataclass

import numpy as np
import pytest

from pgssd.dicom.reader import NO_OPTIONS, read_study
from pgssd.kinetics.input_function import InputFunction
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.models.denoisers import load_denoiser
from pgssd.training.evaluation.metrics import SIZE_CLASSES, lesion_means, lesion_volumes_ml, size_class
from pgssd.training.simulator import Protocol, Scan, Simulation, add_lesions, random_body, simulate
from support import analytic_study


@dataclass
class Scanned:
    simulation: Simulation

    def fitted(self, count=14):
        fitted = self.simulation.study.after()
        return fitted.select(np.linspace(fitted.pass_numbers[0], fitted.pass_numbers[-1], count).round().tolist())

    def patlak(self, fitted):
        return Patlak.for_study(fitted, self.simulation.input_function)

    def ki(self, study):
        patlak = self.patlak(self.simulation.study.select(study.pass_numbers))
        return fit_maps(study.frames, patlak).ki_per_min

    def true_ki(self, fitted):
        return self.ki(self.simulation.truth.select(fitted.pass_numbers))

    def lesion_sums(self, ki):
        anatomy = self.simulation.anatomy
        classes = [SIZE_CLASSES.index(size_class(volume)) for volume in lesion_volumes_ml(anatomy)]
        return np.bincount(classes, lesion_means(ki, anatomy))


@pytest.fixture(scope="session")
def scan():
    """Simulates a section of a body. By default it has the paper's early passes too."""

    def make(*, seed=0, voxel_mm=6.0, extent_mm=(400, 900), lesions=0, protocol=None, **options):
        rng = np.random.default_rng([5_000_011, seed])
        body = add_lesions(random_body(rng, (voxel_mm,) * 3, extent_mm=extent_mm), rng, lesions)
        protocol = protocol or Protocol(7.0, Protocol.paper().pass_min)
        return Scanned(simulate(body, Scan(protocol, **options), rng))

    return make


@pytest.fixture(scope="session")
def torso(scan):
    return scan(voxel_mm=4.0, extent_mm=(450, 700), lesions=120, protocol=Protocol())


@pytest.fixture(scope="session")
def network():
    return load_denoiser(device="cpu")


@pytest.fixture(scope="session")
def phantom(analytic_folder):
    """The fitted passes of the tiny, noise-free study, and their operator."""
    fitted = read_study(analytic_folder, NO_OPTIONS).after()
    time_min = np.arange(0, 91, 0.05)
    return fitted, Patlak.for_study(fitted, InputFunction(time_min, analytic_study.plasma_bq_ml(time_min).clip(0)))
