from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from pgssd.kinetics.patlak import fit_maps
from pgssd.models.denoisers import load_denoiser
from pgssd.models.guard import put_back
from pgssd.models.patch import Patch
from pgssd.study.frames import ArrayFrames, PatchedFrames
from pgssd.training.evaluation.metrics import rmse
from pgssd.training.faulty import with_fault
from pgssd.training.simulator import Tissue
from support.simulated import abdomen, operator


def lesion_in_the_liver(simulation, radius_mm, **change):
    """Its voxels, and what it adds to the frames."""
    depth_mm = ndimage.distance_transform_edt(np.pad(simulation.anatomy.mask(Tissue.LIVER), 1), 4)[1:-1, 1:-1, 1:-1]
    region = ndimage.distance_transform_edt(np.arange(depth_mm.size).reshape(depth_mm.shape) != depth_mm.argmax(), 4)
    curve = Patch(torch.zeros(0), operator(simulation), ()).curve(**change).numpy()
    return region <= radius_mm, curve * ndimage.gaussian_filter((region <= radius_mm).astype(np.float32), 0.6)


def guarded_truth(simulation, added):
    """What the guard makes of a denoiser that returns the truth, without what was added to the study."""
    body, truth = simulation.study.survey.body, simulation.truth.frames.block()
    values = [truth[:, index, inside] for index, inside in enumerate(body)]
    frames = PatchedFrames(ArrayFrames(simulation.study.frames.block() + added), body, values)
    put_back(frames, operator(simulation), simulation.study.grid.spacing_mm)
    return frames.block() - truth


@pytest.mark.parametrize(
    ("radius_mm", "ki", "uptake"),
    [(8, 0.008, 0), (8, -0.008, 0), (24, 0.0015, 0), (8, 0, 0.004)],
    ids=["Ki-only", "cold", "broad", "SUV-only"],
)
def test_an_erased_lesion_is_put_back(radius_mm, ki, uptake):
    simulation = abdomen()
    region, added = lesion_in_the_liver(simulation, radius_mm, ki=ki, uptake=uptake)
    restored, own = (frames[:, region].mean(axis=1) for frames in (guarded_truth(simulation, added), added))
    assert restored @ own / (own @ own) == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize(("passes", "noise"), [(14, 1.0), (4, 1.0), (6, 3.0)])
def test_removed_noise_stays_removed(passes, noise):
    simulation = abdomen(passes, noise)
    patlak, body = operator(simulation), simulation.study.survey.body
    noise_ki, restored_ki = (
        fit_maps(ArrayFrames(frames), patlak).ki_per_min
        for frames in (simulation.study.frames.block() - simulation.truth.frames.block(), guarded_truth(simulation, 0))
    )
    assert rmse(restored_ki, 0 * restored_ki, body) < 0.15 * rmse(noise_ki, 0 * noise_ki, body)


def test_any_weights_are_guarded():
    simulation = abdomen()
    region, added = lesion_in_the_liver(simulation, 8, ki=0.008, uptake=0)
    study, patlak = (
        replace(simulation.study, frames=ArrayFrames(simulation.study.frames.block() + added)),
        operator(simulation),
    )
    denoiser = with_fault(load_denoiser(), replace(load_denoiser("hypr").method, fwhm_mm=40))
    conventional, denoised = (fit_maps(one.frames, patlak).ki_per_min for one in (study, denoiser(study, patlak)))
    assert denoised[region].mean() == pytest.approx(conventional[region].mean(), abs=0.0015)
