"""Floors under the shipped weights, on small studies that training never saw. `pgssd evaluate` gives the figures."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pgssd.kinetics.patlak import fit_maps
from pgssd.models.denoisers import load_denoiser
from pgssd.study.frames import ArrayFrames
from pgssd.training.evaluation import metrics
from pgssd.training.simulator import Osem, Tissue
from pgssd.training.simulator.tissues import FIRST_LESION
from support.simulated import abdomen, faint_trunk, gain, ki_maps, operator


@pytest.fixture(scope="module")
def gain_at_the_papers_voxel_size_and_noise():
    return gain(abdomen(voxel_mm=2.04, extent_mm=(440, 560)), load_denoiser())


@pytest.mark.xfail(strict=True, reason="A missed target: keeping faint lesions costs gain. See the evaluation.")
def test_the_gain_is_at_least_3(gain_at_the_papers_voxel_size_and_noise):
    assert gain_at_the_papers_voxel_size_and_noise >= 3


def test_the_gain_falls_no_further(gain_at_the_papers_voxel_size_and_noise):
    assert gain_at_the_papers_voxel_size_and_noise >= 2.8


@pytest.mark.parametrize(("passes", "noise"), [(4, 1.0), (6, 3.0), (14, 0.33), (30, 1.0)])
def test_the_network_beats_hypr_with_any_number_of_passes(passes, noise):
    simulation = abdomen(passes, noise)
    assert gain(simulation, load_denoiser()) > 1.3 * gain(simulation, load_denoiser("hypr")) > 1.3


def ureter_gain(voxel_mm, noise):
    simulation = abdomen(noise=noise, voxel_mm=voxel_mm, extent_mm=(570, 750))
    return metrics.ki_gain(*ki_maps(simulation, load_denoiser()), simulation.anatomy.mask(Tissue.URETER))


@pytest.mark.parametrize(("voxel_mm", "noise"), [(2.0, 0.33), (3.0, 0.33), (4.0, 0.5)])
def test_a_ureter_in_little_noise_is_left_nearly_as_it_is(voxel_mm, noise):
    assert ureter_gain(voxel_mm, noise) > 0.97


@pytest.mark.xfail(strict=True, reason="A missed target: a ureter of one voxel is flattened. See the model card.")
def test_a_ureter_ends_with_no_larger_error_in_large_voxels_and_much_noise():
    assert ureter_gain(5.5, 3.0) >= 1


def test_every_tissue_gains_at_the_papers_noise():
    simulation = abdomen(voxel_mm=3.5, extent_mm=(400, 880))
    maps, labels = ki_maps(simulation, load_denoiser()), simulation.anatomy.labels.clip(max=FIRST_LESION)
    gains = {label: metrics.ki_gain(*maps, labels == label) for label in np.unique(labels)[1:]}
    assert len(gains) >= 17
    assert min(gains.values()) >= 1, gains


def test_lesions_that_only_ki_shows_keep_their_contrast_and_bright_spots_get_no_ki():
    simulation = faint_trunk()
    conventional, denoised, _ = ki_maps(simulation, load_denoiser())
    contrast = np.subtract(
        *(fit_maps(one.frames, operator(simulation)).ki_per_min for one in (simulation.truth, simulation.background))
    )

    def mean(image, kind, least_ml=0):
        lesions = [one.voxels for one in simulation.anatomy.faint_lesions if one.kind == kind]
        return np.mean([image[at].mean() for at in lesions if len(at[0]) * simulation.anatomy.grid.voxel_ml > least_ml])

    change = denoised - conventional
    assert 1 + mean(change, "Ki-only", 1) / mean(contrast, "Ki-only", 1) >= 0.8
    assert 1 + mean(change, "ordinary") / mean(contrast, "ordinary") == pytest.approx(1, abs=0.1)
    assert mean(change, "SUV-only") / mean(contrast, "ordinary") <= 0.15


def test_lesions_keep_their_ki():
    simulation = abdomen(reconstruction=Osem(iterations=2, subsets=14, timing_mm=60))
    conventional, denoised, _ = (
        metrics.lesion_means(ki, simulation.anatomy) for ki in ki_maps(simulation, load_denoiser())
    )
    assert denoised.sum() / conventional.sum() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("curve", [np.eye(14)[6], np.hanning(14), np.arange(14) < 5], ids=["spike", "hump", "step"])
def test_frames_keep_a_curve_that_is_off_the_patlak_line(curve):
    simulation = abdomen()
    patlak, region = operator(simulation), np.zeros(simulation.study.grid.shape, bool)
    region[6:11, 14:19, 50:55] = True
    added = (4e4 * curve[:, None, None, None] * region).astype(np.float32)
    study = replace(simulation.study, frames=ArrayFrames(simulation.study.frames.block() + added))
    denoised = load_denoiser()(study, patlak).frames.block()
    found, true = (patlak.residuals(torch.from_numpy(frames))[:, region].mean(dim=1) for frames in (denoised, added))
    assert metrics.share_kept(found.numpy(), true.numpy()) >= 0.85


def test_the_papers_weights_lower_the_ki_error_and_the_livers_noise():
    simulation, paper = abdomen(passes=6), load_denoiser("paper")
    liver = metrics.inner(simulation.anatomy.mask(Tissue.LIVER), 10, (4, 4, 4))
    studies = (simulation.study, paper(simulation.study, operator(simulation)))
    before, after = (metrics.nstd(study.frames.block()[-1][liver]) for study in studies)
    assert after < before
    assert gain(simulation, paper) > 1
