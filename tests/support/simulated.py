"""Small simulated studies."""

from functools import cache

import numpy as np
import torch

from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.training.evaluation import metrics
from pgssd.training.simulator import (
    FilteredPoisson,
    Protocol,
    Scan,
    add_faint_lesions,
    add_lesions,
    random_body,
    simulate,
)

CPU = torch.device("cpu")


@cache
def abdomen(passes=14, noise=1.0, voxel_mm=4.0, seed=0, reconstruction=None, extent_mm=(480, 670)):
    """Liver, kidneys and lesions."""
    rng = np.random.default_rng([77, seed])
    body = add_lesions(random_body(rng, (voxel_mm,) * 3, extent_mm=extent_mm), rng, 25)
    protocol = Protocol(pass_min=(70 / passes,) * passes)
    return simulate(body, Scan(protocol, reconstruction or FilteredPoisson(), noise), rng)


@cache
def faint_trunk():
    """Lungs and liver with faint lesions of every kind, at the paper's noise."""
    rng = np.random.default_rng([78, 0])
    return simulate(add_faint_lesions(random_body(rng, (3.3,) * 3, extent_mm=(380, 620)), rng, 150), Scan(), rng)


def operator(simulation):
    return Patlak.for_study(simulation.study, simulation.input_function)


def ki_maps(simulation, denoiser):
    """Conventional, denoised and true Ki."""
    patlak = operator(simulation)
    studies = (simulation.study, denoiser(simulation.study, patlak), simulation.truth)
    return [fit_maps(study.frames, patlak).ki_per_min for study in studies]


def gain(simulation, denoiser):
    return metrics.ki_gain(*ki_maps(simulation, denoiser), simulation.anatomy.labels > 0)
