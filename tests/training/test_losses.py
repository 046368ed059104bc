import numpy as np
import pytest
import torch

from pgssd.models.patch import Patch
from pgssd.models.weights_file import Architecture
from pgssd.study import TYPICAL_SUV_PER_BQ_ML
from pgssd.training.losses.held_out import HeldOutTrial
from pgssd.training.recipes import RECIPES, WARM_UP_EPOCHS
from support.simulated import abdomen, operator


def patch_of(study, size=24):
    frames = torch.from_numpy(study.frames.block()[:, 24 : 24 + size, 16 : 16 + size, 24 : 24 + size])
    patlak = operator(abdomen()).select(slices=slice(24, 24 + size)).scaled(TYPICAL_SUV_PER_BQ_ML)
    return Patch(frames * TYPICAL_SUV_PER_BQ_ML, patlak, study.grid.spacing_mm)


def trials():
    return [HeldOutTrial.draw(patch_of(abdomen().study), np.random.default_rng(seed)) for seed in range(12)]


def recipe_of(name, width=2):
    torch.manual_seed(0)
    named = RECIPES[name]
    return named.wrap(Architecture(name=named.architecture, width=width, recurrent=named.recurrent).build())


def test_the_truth_predicts_held_out_frames_better_than_the_fit_or_a_shrunken_truth():
    truth, errors = patch_of(abdomen().truth), []
    for trial in trials():
        seen = torch.isin(truth.patlak.design[0, :, 0], trial.seen.patlak.design[0, :, 0])
        assert seen.sum() + len(trial.held.frames) == 14
        best, patlak = truth.frames[seen] + trial.virtual.signal, trial.seen.patlak
        outputs = (best, patlak.predict(patlak.fit(trial.inputs)), 0.9 * best)
        errors.append([trial.prediction_errors(output)[0] for output in outputs])
    best, fit, shrunken = np.sum(errors, axis=0)
    assert best < min(fit, shrunken)


def test_erasing_a_virtual_structure_shows_in_its_gap():
    lesions, curves = [], []
    for trial in trials():
        assert not trial.lesion_bias(trial.ki_change(trial.inputs)).any()
        lesions += trial.lesion_bias(trial.ki_change(trial.inputs - trial.virtual.signal)).tolist()
        curves += torch.stack(trial.curve_errors(trial.inputs - trial.virtual.signal), dim=1).tolist()
    assert -1 < np.median(lesions) < -0.6
    assert np.median(curves, axis=0) == pytest.approx([0.8, 0.8], abs=0.2)


def test_a_network_that_takes_ki_from_the_mean_frame_pays_for_the_faint_lesions():
    costs = []
    for trial in trials():
        patlak, signal = trial.seen.patlak, trial.virtual.signal
        by_brightness = patlak.mean_frame(signal) * trial.seen.curve(ki=1, uptake=1)
        by_brightness /= patlak.mean_frame(trial.seen.curve(ki=1, uptake=1))
        assert not trial.faint_lesion_bias(trial.ki_change(trial.inputs))[1].any()
        costs += trial.faint_lesion_bias(trial.ki_change(trial.inputs - signal + by_brightness))[1].tolist()
    assert len(costs) > 20
    assert np.median(costs) > 0.3


def test_a_change_of_one_standard_error_in_a_virtual_curves_ki_reads_as_one():
    gaps = []
    for trial in filter(lambda trial: len(trial.virtual.curves), trials()):
        patlak, region = trial.seen.patlak, trial.virtual.curves[0].view_as(trial.seen.frames[0])
        sd = (trial.variance[0] * patlak.covariance[:, :1, :1].float()).sqrt()
        shifted = trial.inputs + patlak.predict(torch.cat([sd * (region > 0), 0 * sd]))
        gaps.append(float(trial.curve_ki_bias(trial.ki_change(shifted))[0]))
    assert len(gaps) > 3
    assert gaps == pytest.approx([1] * len(gaps), abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_real_surge_teaches_nothing_whether_its_pass_is_seen_or_held(seed):
    plain, surging, tube = patch_of(abdomen().study), patch_of(abdomen().study), (..., slice(11, 13), slice(11, 13))
    surging.frames[6][tube] += 40
    before, after = (HeldOutTrial.draw(patch, np.random.default_rng(seed)).precision for patch in (plain, surging))
    assert (after / before)[tube].median() < 0.02
    assert (after / before)[..., :3, :3].median() > 0.5


@pytest.mark.parametrize("name", RECIPES)
def test_every_parameter_of_a_recipe_gets_a_finite_gradient(name):
    recipe = recipe_of(name)
    sum(recipe(patch_of(abdomen().study, 16).spread(4), np.random.default_rng(0), 20).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in recipe.parameters())


def test_the_patlak_term_starts_after_the_warm_up_and_ssdnet_has_none():
    patch, rng = patch_of(abdomen().study, 16).spread(4), np.random.default_rng(0)
    assert recipe_of("paper")(patch, rng, WARM_UP_EPOCHS - 1)["patlak"] == 0
    assert recipe_of("paper")(patch, rng, WARM_UP_EPOCHS)["patlak"] > 0
    assert "patlak" not in recipe_of("ssdnet")(patch, rng, WARM_UP_EPOCHS)


@pytest.mark.parametrize(
    ("term", "learners"), [("adversarial", {"network", "to_noisy"}), ("discriminators", {"judge_clean", "judge_noisy"})]
)
def test_each_player_learns_from_its_own_term_alone(term, learners):
    recipe = recipe_of("paper")
    recipe(patch_of(abdomen().study, 16).spread(4), np.random.default_rng(0), 0)[term].backward()
    assert {name.split(".")[0] for name, value in recipe.named_parameters() if value.grad is not None} == learners


def test_the_papers_full_width_trains():
    recipe = recipe_of("paper", width=64)
    before = recipe.network.head.weight.clone()
    sum(recipe(patch_of(abdomen().study, 16).spread(3), np.random.default_rng(0), 20).values()).backward()
    torch.optim.SGD(recipe.parameters(), 1e-3).step()
    assert recipe.network.head.weight.isfinite().all()
    assert not torch.equal(recipe.network.head.weight, before)
