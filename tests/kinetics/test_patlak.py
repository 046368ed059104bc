from dataclasses import replace

import numpy as np
import pytest
import torch

from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak, fit_both, fit_maps
from pgssd.study.frames import ArrayFrames, PatchedFrames
from support.blocks import AORTA, KI, LESION, PLASMA, block_study, lesion_ki

STUDY = block_study()
PATLAK = Patlak.for_study(STUDY, PLASMA)


def noise(*shape):
    return torch.randn(14, 6, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_a_fit_recovers_what_made_the_frames_in_every_slice():
    maps = fit_maps(STUDY.frames, PATLAK)
    assert maps.ki_per_min[LESION] == pytest.approx(KI, rel=1e-5)
    assert maps.intercept[LESION] == pytest.approx(0.4, rel=1e-4)
    assert maps.ki_per_min[AORTA] == pytest.approx(0, abs=1e-7)


def test_scaling_frames_and_input_together_leaves_ki_alone():
    brighter = replace(STUDY, frames=ArrayFrames(STUDY.frames.block() * 37))
    assert lesion_ki(brighter, PLASMA.scaled(37)) == pytest.approx(KI, rel=1e-5)


def test_the_fit_is_weighted_least_squares():
    frames, root = noise(1, 1), PATLAK.weights[3].sqrt().numpy()
    expected = np.linalg.lstsq(PATLAK.design[3].numpy() * root[:, None], frames[:, 3, 0, 0].numpy() * root)[0]
    assert PATLAK.fit(frames)[:, 3, 0, 0].numpy() == pytest.approx(expected)
    assert torch.allclose(PATLAK.ki(frames), PATLAK.fit(frames)[0])


def test_weights_are_duration_over_activity_and_decay():
    study = block_study(starts_min=(20, 40, 60, 80), duration_min=(1, 2, 1, 3))
    study.frames.activity_bq_ml[:] = np.exp(-0.01 * study.middle_min.mean(axis=1))[:, None, None, None]
    expected = study.duration_min[:, 0] * 2 ** (-study.middle_min[:, 0] / 109.77) / study.frames.block().mean((1, 2, 3))
    weights = Patlak.for_study(study, PLASMA).weights[0].numpy()
    assert weights / weights[0] == pytest.approx(expected / expected[0], rel=1e-3)


@pytest.mark.parametrize("low", [[13], [0], [6], [10, 11, 12, 13]])
def test_a_low_pass_gets_no_more_weight(low):
    study = block_study()
    study.frames.activity_bq_ml[low] *= 0.5
    weights = Patlak.for_study(study, PLASMA).weights
    assert weights[:, low].numpy() == pytest.approx(PATLAK.weights[:, low].numpy(), rel=0.05)


def test_covariance_predicts_the_scatter_of_ki():
    ki = PATLAK.ki(noise(60, 60) / PATLAK.frame_weights.sqrt())
    assert ki.var(dim=(1, 2)).numpy() == pytest.approx(PATLAK.covariance[:, 0, 0].numpy(), rel=0.1)


def test_residuals_hold_nothing_that_the_model_fits():
    frames = noise(2, 2) * 1000
    assert PATLAK.fit(PATLAK.residuals(frames)).abs().max() < 1e-9 * PATLAK.fit(frames).abs().max()


def test_a_selection_fits_its_own_passes_and_slices():
    frames = torch.from_numpy(STUDY.frames.block(slice(2, 4)))[[0, 5, 9]]
    ki = PATLAK.select(passes=[0, 5, 9], slices=slice(2, 4)).ki(frames)
    assert ki[LESION].numpy() == pytest.approx(KI, rel=1e-5)


def test_the_fit_is_differentiable():
    assert torch.autograd.gradcheck(PATLAK.residuals, noise(1, 1).requires_grad_())


def test_an_empty_pass_is_refused():
    study = block_study()
    study.frames.activity_bq_ml[4] = 0
    with pytest.raises(Refusal, match=r"Pass 5 holds no activity.*--passes"):
        Patlak.for_study(study, PLASMA)


def test_a_patch_is_fitted_as_whole_frames_are():
    mask = np.random.default_rng(0).random(STUDY.grid.shape) < 0.3
    mask[1] = False
    frames = STUDY.frames.block()
    patched = PatchedFrames(STUDY.frames, mask, [frames[::-1, index, part] for index, part in enumerate(mask)])
    for maps, whole in zip(fit_both(STUDY.frames, patched, PATLAK), (frames, patched.block()), strict=True):
        ki, intercept = PATLAK.fit(torch.from_numpy(whole)).numpy()
        np.testing.assert_allclose(maps.ki_per_min, ki, atol=1e-6)
        np.testing.assert_allclose(maps.intercept, intercept, atol=1e-4)
