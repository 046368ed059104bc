import json

import pytest
import torch

from pgssd.models.denoisers import load_denoiser
from pgssd.models.ki_gain import KiGain, measure_gain
from support.simulated import abdomen, gain, operator


@torch.inference_mode()
def stated(simulation, denoiser):
    whole = [slice(0, simulation.study.grid.shape[0])]
    return measure_gain(denoiser.denoise_patch, simulation.study, operator(simulation), whole)


@pytest.mark.parametrize(
    ("name", "passes", "noise"), [("pgssd", 6, 3.0), ("pgssd", 14, 0.33), ("pgssd", 30, 1.0), ("hypr", 14, 1.0)]
)
def test_the_stated_gain_is_within_20_percent_of_the_true_one(name, passes, noise):
    simulation, denoiser = abdomen(passes, noise), load_denoiser(name)
    found = stated(simulation, denoiser)
    assert found.value == pytest.approx(gain(simulation, denoiser), rel=0.2)
    assert found.interval[0] < found.value < found.interval[1] < 1.6 * found.interval[0]


@pytest.mark.parametrize(("passes", "noise", "cause"), [(4, 1.0, "at least 6 passes"), (14, 0.0, "no noise")])
def test_a_gain_that_cannot_be_measured_says_why(passes, noise, cause):
    found = stated(abdomen(passes, noise), load_denoiser("hypr"))
    assert found.record["ki_gain"] is None
    assert cause in found.record["ki_gain_unknown"] and cause in str(found)


def test_the_gain_in_words_and_an_interval_without_an_upper_end():
    assert "is 2.0 times lower than without denoising (Ki gain, 95% interval: 1.9 to 2.1)" in str(KiGain.of(0.25, 0.01))
    assert "is 2.0 times higher" in str(KiGain.of(4, 0.1))
    vague = KiGain.of(0.04, 0.03)
    assert "at least 3.2" in str(vague)
    assert json.loads(json.dumps(vague.record, allow_nan=False))["ki_gain_interval"][1] is None
    assert KiGain.of(-0.01, 0.03).value is None
