import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from pgssd.models.denoisers import load_denoiser
from pgssd.models.patch import Patch
from pgssd.models.self_check import self_check, withheld_slices
from pgssd.smoothing import blur
from pgssd.study.frames import ArrayFrames
from pgssd.training.adapt import adapt
from pgssd.training.evaluation.metrics import SIZE_CLASSES
from pgssd.training.faulty import FAULTS, with_fault
from pgssd.training.simulator import Protocol


def check(denoiser, scanned, count=14, **options):
    fitted = scanned.fitted(count)
    return self_check(denoiser, fitted, scanned.patlak(fitted), **options)


def altered(study, slabs, factor):
    frames = study.frames.block()
    for slab in slabs:
        frames[:, slab] *= factor
    other = replace(study, frames=ArrayFrames(frames))
    other.__dict__["survey"] = study.survey
    return other


def test_the_shipped_weights_pass_and_their_recovery_is_within_5_points_of_the_true_one(network, torso):
    fitted, result = torso.fitted(), check(network, torso)
    true = torso.lesion_sums(torso.ki(network(fitted, torso.patlak(fitted)))) / torso.lesion_sums(torso.true_ki(fitted))
    assert result.judged
    assert result.accepted
    assert result.held_out_ratio < 0.95
    assert [result.recovery[name] for name in SIZE_CLASSES] == pytest.approx(true, abs=0.05)
    assert json.loads(json.dumps(result.record))["accepted"]


@pytest.mark.parametrize(("noise_level", "passes"), [(0, 14), (1 / 3, 30), (3, 4), (3, 30)])
def test_the_shipped_weights_pass_around_the_liver_at_the_limits(network, scan, noise_level, passes):
    protocol = Protocol(pass_min=(70 / passes,) * passes)
    scanned = scan(voxel_mm=4.5, extent_mm=(450, 630), protocol=protocol, noise_level=noise_level)
    result = check(network, scanned, passes)
    assert result.accepted
    assert (result.held_out_ratio is None) == (passes == 4) == any("held out" in line for line in result.warnings)


def test_a_tiny_noise_free_phantom_passes_the_same_way_twice_and_is_flagged(network, phantom):
    result = self_check(network, *phantom)
    assert result.accepted
    assert "noise in a pass" in result.warnings[0]
    assert self_check(network, *phantom) == result


@pytest.mark.parametrize("count", [14, 4])
@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_networks_are_rejected(network, torso, fault, count):
    result = check(with_fault(network, FAULTS[fault]), torso, count)
    assert not result.accepted
    assert "virtual lesions of 1-10 ml" in result.reasons[0]


def test_a_network_that_keeps_lesions_and_adds_noise_is_rejected(network, torso):
    def noisier(frames, patlak, spacing_mm):
        return frames * (1 + 0.5 * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0)))

    (reason,) = check(with_fault(network, noisier), torso).reasons
    assert "not shown" in reason


def test_a_network_that_changes_nothing_scores_1(network, torso):
    result = check(with_fault(network, lambda frames, *_: frames), torso)
    assert result.accepted
    assert [result.held_out_ratio, *result.recovery.values()] == pytest.approx([1] * 5)
    assert result.gain.value == pytest.approx(1)


@pytest.mark.parametrize(("lost", "outcome"), [(0.1, "pass"), (0.35, "warn"), (0.7, "reject")])
def test_losing_ki_only_lesions_warns_from_a_quarter_and_rejects_from_half(network, torso, monkeypatch, lost, outcome):
    def erasing(frames, patlak, spacing_mm):
        """It leaves what is bright, and elsewhere takes a share of Ki's detail without changing the mean frame."""
        ki, mean = patlak.ki(frames), patlak.mean_frame(frames)[:, 0]
        flat = (blur(mean, 1.0) / blur(mean, 4.0)) < 1.3
        curve = Patch(frames[0], patlak, spacing_mm).curve(ki=1, uptake=0)
        return frames - lost * curve * flat * (ki - blur(ki * flat, 6.0) / blur(flat.float(), 6.0))

    monkeypatch.setattr("pgssd.models.denoisers.put_back", lambda *_: None)
    result = check(with_fault(network, erasing), torso)
    said = [any("show clearly in Ki" in line for line in lines) for lines in (result.warnings, result.reasons)]
    assert said == [outcome == "warn", outcome == "reject"]
    assert result.recovery["Ki-only"] == pytest.approx(1 - lost, abs=0.17)


def test_values_that_are_not_finite_are_rejected(network, phantom):
    result = self_check(with_fault(network, lambda frames, *_: frames * torch.nan), *phantom)
    assert not result.accepted
    json.dumps(result.record, allow_nan=False)


@pytest.mark.parametrize("name", ["gaussian", "none"])
def test_filters_are_not_judged(phantom, name):
    result = self_check(load_denoiser(name, device="cpu"), *phantom)
    assert (result.judged, result.accepted, result.recovery) == (False, True, {})


def test_the_check_reads_only_the_withheld_slices_and_adaptation_none_of_them(network, torso):
    fitted = torso.fitted(6)
    patlak, (slab,) = torso.patlak(fitted), withheld_slices(fitted)
    inside, outside = altered(fitted, [slab], 2), altered(fitted, [np.s_[: slab.start], np.s_[slab.stop :]], 2)
    blurring = with_fault(network, FAULTS["blurs by 8 mm"])
    checks = [self_check(blurring, study, patlak, withheld=[slab]) for study in (fitted, outside, inside)]
    assert checks[0] == checks[1] != checks[2]
    weights = [adapt(network, study, patlak, 1).weights.sha256 for study in (fitted, inside, outside)]
    assert weights[0] == weights[1] != weights[2]
