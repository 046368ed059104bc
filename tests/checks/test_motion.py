import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from pgssd.motion import correct_motion, measure_motion
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid
from pgssd.training.simulator import Protocol
from pgssd.training.simulator.slips import slip

LAST_FOUR = (11, 12, 13, 14)
DIRECTION = np.array([0.6, -0.48, 0.64])


@pytest.fixture(scope="module")
def coarse(scan):
    return scan(seed=1, extent_mm=(420, 660)).simulation.study


def assert_untouched(study, fitted):
    motion = correct_motion(study, fitted)
    assert motion.study is study
    assert motion.fitted is fitted
    assert set(motion.displacement_mm) == set(study.pass_numbers)
    assert not motion.warnings


@pytest.mark.parametrize(("size_mm", "bend"), [(3, 0), (15, 0.5)])
def test_lesion_ki_after_a_slip_is_within_5_percent_of_the_still_study(torso, size_mm, bend):
    still = torso.fitted()
    moved = slip(still, LAST_FOUR, size_mm * DIRECTION, bend=bend)
    motion = correct_motion(moved, moved)
    expected, before, after = (torso.lesion_sums(torso.ki(study)) for study in (still, moved, motion.fitted))
    assert motion.corrected == LAST_FOUR
    assert motion.displacement_mm[14] == pytest.approx(size_mm, rel=0.2)
    assert before[0] < 0.9 * expected[0]
    assert after == pytest.approx(expected, rel=0.05)
    assert np.array_equal(motion.fitted.frames.block()[:10], still.frames.block()[:10])
    assert "passes 11, 12, 13, 14" in motion.warnings[0]
    assert "attenuation" in motion.warnings[0]
    assert json.loads(json.dumps(motion.record))["corrected"] == list(LAST_FOUR)


@pytest.mark.parametrize("noise_level", [0, 1 / 3, 3])
@pytest.mark.parametrize(
    "extent_mm", [(-10, 200), (380, 640), (700, 950)], ids=["head", "heart and kidneys", "bladder"]
)
def test_changing_uptake_and_noise_are_not_motion(scan, extent_mm, noise_level):
    study = scan(seed=2, extent_mm=extent_mm, noise_level=noise_level).simulation.study
    assert_untouched(study, study.after(10))
    sparse = study.select([6, 9, 13, 19])
    assert_untouched(sparse, sparse)


def test_a_tiny_phantom_is_still_with_and_without_noise(phantom):
    fitted, _ = phantom
    assert_untouched(fitted, fitted)
    frames = fitted.frames.block()
    noisy = replace(
        fitted, frames=ArrayFrames(frames * np.random.default_rng(0).gamma(2, 0.5, frames.shape).astype("f"))
    )
    assert_untouched(noisy, noisy)


def test_the_minority_is_moved_even_if_it_came_first_and_is_not_fitted(coarse):
    first = tuple(range(1, 9))
    moved = slip(coarse, first, 8 * DIRECTION)
    motion = correct_motion(moved, moved.after())
    assert motion.corrected == first
    assert motion.fitted.pass_numbers == moved.after().pass_numbers
    errors = [np.abs(study.frames.block()[0] - coarse.frames.block()[0]).mean() for study in (moved, motion.study)]
    assert errors[1] < errors[0] / 2


def test_an_even_split_ends_in_one_position(coarse):
    fitted = slip(coarse.after(), range(13, 20), 10 * DIRECTION)
    motion = correct_motion(fitted, fitted)
    assert motion.corrected in (tuple(range(6, 13)), tuple(range(13, 20)))
    assert max(measure_motion(motion.fitted).displacement_mm.values()) < 1.5


def test_a_slow_drift_is_found(coarse):
    fitted = coarse.after()
    for step, number in enumerate(fitted.pass_numbers):
        fitted = slip(fitted, [number], 0.8 * step * DIRECTION)
    motion = correct_motion(fitted, fitted)
    assert motion.drifts[0].size_mm == pytest.approx(10.4, rel=0.15)
    assert 19 in motion.corrected and 6 not in motion.corrected
    assert max(measure_motion(motion.fitted).displacement_mm.values()) < 2.5


def test_the_head_alone_may_move(scan):
    still = scan(seed=3, extent_mm=(-10, 700), protocol=Protocol(pass_min=(10.0,) * 7)).simulation.study
    frames, head = still.frames.block(), np.s_[:, -35:]
    frames[head] = slip(still, [7], (0, 0, 8)).frames.block()[head]
    moved = replace(still, frames=ArrayFrames(frames))
    motion = correct_motion(moved, moved)
    assert motion.corrected == (7,)
    before, after = (np.abs(one.frames.block() - still.frames.block())[head].mean() for one in (moved, motion.study))
    assert after < before / 2


def test_measuring_changes_nothing_and_says_so(coarse):
    moved = slip(coarse.after(), [19], 6 * DIRECTION)
    motion = measure_motion(moved)
    assert motion.fitted is moved
    assert (motion.moved, motion.corrected) == ((19,), ())
    assert "pass 19, and motion correction is off" in motion.warnings[0]


def test_an_empty_pass_is_not_motion(coarse):
    frames = coarse.frames.block()
    frames[0] = 0
    study = replace(coarse, frames=ArrayFrames(frames))
    assert_untouched(study, study.after())


@pytest.mark.parametrize(("noise", "blur_voxels"), [(0.2, 0), (0.6, 1)])
def test_a_long_cylinder_is_still(noise, blur_voxels):
    start_min = np.tile(np.arange(20, 90, 10.0)[:, None], 60)
    frames = (np.hypot(*np.indices((40, 40)) - 19.5) < 16) * (5000 + 60 * start_min)[..., None, None]
    frames *= 1 + noise * np.random.default_rng(0).standard_normal(frames.shape)
    frames = ndimage.gaussian_filter(frames.astype("f"), (0, *[blur_voxels] * 3))
    study = Study(
        ArrayFrames(frames), Grid(frames.shape[1:], (6.0,) * 3), start_min, 0 * start_min + 1, (*range(1, 8),)
    )
    assert_untouched(study, study)


def test_a_thin_study_is_not_measured(scan):
    study = scan(extent_mm=(500, 540)).simulation.study
    motion = correct_motion(study, study)
    assert motion.study is study
    assert "not measured" in motion.warnings[0]
