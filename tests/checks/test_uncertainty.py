import json
from dataclasses import replace

import numpy as np
import pytest

from pgssd.kinetics.patlak import fit_maps
from pgssd.models.denoisers import load_denoiser
from pgssd.training.simulator import FilteredPoisson, Protocol, Tissue
from pgssd.training.simulator.faint_lesions import KINDS
from pgssd.training.simulator.tissues import FIRST_LESION
from pgssd.uncertainty import BodyMap, ki_uncertainty
from pgssd.uncertainty.window import noise_factor
from support.simulated import faint_trunk, operator


def undenoised(scanned):
    fitted = scanned.fitted()
    ki = scanned.ki(fitted)
    return ki_uncertainty(fitted, fitted, scanned.patlak(fitted), ki, ki), ki - scanned.true_ki(fitted)


@pytest.mark.parametrize(("name", "count"), [("pgssd", 14), ("pgssd", 6), ("none", 6), ("gaussian", 14), ("hypr", 6)])
def test_the_interval_covers_the_truth(torso, name, count):
    fitted, labels = torso.fitted(count), torso.simulation.anatomy.labels
    patlak, conventional = torso.patlak(fitted), torso.ki(fitted)
    denoised = load_denoiser(name, device="cpu")(fitted, patlak)
    ki = conventional if denoised is fitted else torso.ki(denoised)
    found = ki_uncertainty(fitted, denoised, patlak, conventional, ki)
    covered = np.abs(ki - torso.true_ki(fitted)) <= 1.96 * np.asarray(found.ki_sd_per_min)
    assert 0.9 <= covered[labels > 0].mean() <= 0.99
    assert covered[labels >= FIRST_LESION].mean() >= 0.85


def test_the_interval_covers_each_kind_of_faint_lesion(network):
    simulation = faint_trunk()
    study, patlak = simulation.study, operator(simulation)
    denoised = network(study, patlak)
    conventional, ki, true = (fit_maps(one.frames, patlak).ki_per_min for one in (study, denoised, simulation.truth))
    sd = np.asarray(ki_uncertainty(study, denoised, patlak, conventional, ki).ki_sd_per_min)
    covered = np.abs(ki - true) <= 1.96 * sd
    assert 0.9 <= covered[simulation.anatomy.labels > 0].mean() <= 0.98
    for kind in KINDS:
        voxels = [covered[one.voxels] for one in simulation.anatomy.faint_lesions if one.kind == kind]
        assert np.concatenate(voxels).mean() >= 0.85, kind


@pytest.mark.parametrize("filter_mm", [0, 12])
def test_a_mean_has_the_error_that_correlated_noise_gives_it(scan, filter_mm):
    scanned = scan(extent_mm=(500, 800), reconstruction=FilteredPoisson(filter_mm=filter_mm), protocol=Protocol())
    found, error = undenoised(scanned)
    inside, scores = scanned.simulation.anatomy.labels > 0, []
    for corner in np.random.default_rng(0).choice(np.argwhere(inside), 150):
        mask = np.zeros_like(inside)
        mask[*(slice(at, at + 5) for at in corner)] = True
        scores.append(error[mask & inside].mean() / found.region_error(mask & inside).conventional)
    assert np.std(scores) == pytest.approx(1, abs=0.2)


def test_a_mean_that_denoising_moved_has_that_error(torso):
    fitted, lesion = torso.fitted(6), torso.simulation.anatomy.labels == FIRST_LESION + 1
    ki = torso.ki(fitted)
    error = ki_uncertainty(fitted, fitted, torso.patlak(fitted), ki, ki - np.float32(0.01)).region_error(lesion)
    assert error.conventional < 0.005
    assert error.denoised == pytest.approx(0.01, rel=1e-3)


def test_the_fit_error_is_1_where_the_model_holds_and_marks_the_renal_pelvis(torso):
    (found, _), anatomy = undenoised(torso), torso.simulation.anatomy
    for tissue in (Tissue.MUSCLE, Tissue.LIVER):
        assert np.median(found.fit_error[anatomy.mask(tissue)]) == pytest.approx(1, abs=0.1)
    assert np.median(found.fit_error[anatomy.mask(Tissue.RENAL_PELVIS)]) > 2


def test_a_noise_free_phantom_has_next_to_no_error(phantom):
    fitted, patlak = phantom
    ki = fit_maps(fitted.frames, patlak).ki_per_min
    found = ki_uncertainty(fitted, fitted, patlak, ki, ki.copy())
    assert np.asarray(found.ki_sd_per_min).max() < 1e-5
    assert np.asarray(found.fit_error).max() < 1.1
    assert max(found.region_error(ki > 0.02)) < 1e-5
    json.dumps(found.record, allow_nan=False)


def test_a_short_window_is_named_with_the_noise_that_the_fit_has(torso):
    whole = torso.fitted()
    short = replace(whole, start_min=45 + (whole.start_min - 20) * 15 / 70, duration_min=whole.duration_min * 15 / 70)
    sd = [float((torso.patlak(one).covariance[0, 0, 0] / one.duration_min[0, 0]).sqrt()) for one in (whole, short)]
    assert noise_factor(short) == pytest.approx(sd[1] / sd[0], rel=0.25)


@pytest.mark.parametrize("key", [2, -1, np.s_[1:3], np.s_[1:, 2:4, ::2], np.s_[0, 1:], np.indices((4, 5, 6))[1] > 2])
def test_a_body_map_is_indexed_like_its_array(key):
    volume = np.random.default_rng(0).normal(size=(4, 5, 6)).astype(np.float32).clip(0)
    compact = BodyMap(volume > 0, [image[image > 0] for image in volume])
    assert np.array_equal(compact[key], volume[key])
