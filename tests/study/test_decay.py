"""Images that are not corrected for decay, though they are said to be."""

import numpy as np
import pytest

import pgssd
from pgssd.study import Study
from pgssd.study.decay import decay_failures
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid

START_MIN = np.arange(10.0, 70, 5)
MIDDLE_MIN = START_MIN + 2.5
DECAY = 2 ** (-MIDDLE_MIN / 109.77)


def body(levels):
    frames = np.zeros((len(levels), 50, 12, 12), np.float32)
    frames[:, :, 2:10, 2:10] = 5000 * levels[:, None, None, None]
    return frames


@pytest.mark.parametrize(
    ("levels", "slice_mm", "tracer", "fails"),
    [
        pytest.param(DECAY, 20, "FDG", True, id="uncorrected"),
        pytest.param(DECAY * np.where(START_MIN == 45, 1.3, 1), 20, "FDG", True, id="uncorrected with a faulty pass"),
        pytest.param(np.exp(-0.003 * MIDDLE_MIN), 20, "FDG", False, id="catheter"),
        pytest.param(np.where(START_MIN < 50, 1, 0.7), 20, "FDG", False, id="voiding"),
        pytest.param(DECAY.clip(DECAY[6]), 20, "FDG", False, id="early clearance"),
        pytest.param(DECAY, 5, "FDG", False, id="one bed"),
        pytest.param(DECAY, 20, "NaF", False, id="another tracer"),
    ],
)
def test_only_a_steady_fall_of_a_whole_bodys_fdg_fails(levels, slice_mm, tracer, fails):
    start_min, grid = np.repeat(START_MIN[:, None], 50, axis=1), Grid((50, 12, 12), (slice_mm, 20, 20))
    study = Study(ArrayFrames(body(levels)), grid, start_min, 5 + 0 * start_min, tuple(range(1, 13)), tracer=tracer)
    assert bool(decay_failures(study)) == fails


@pytest.mark.parametrize("corrected", [True, False])
def test_uncorrected_frames_fail_though_uncorrected_plasma_agrees_with_them(corrected):
    plasma_min = np.arange(0, 70.1, 0.25)
    plasma_bq_ml = 20_000 * np.exp(-0.02 * plasma_min) * (1 if corrected else 2 ** (-plasma_min / 109.77))
    frames = body(np.ones(12) if corrected else DECAY)
    frames *= np.random.default_rng(0).normal(1, 0.05, frames.shape)
    times = {"start_min": START_MIN, "duration_min": 5, "plasma_min": plasma_min}
    record = pgssd.analyse(frames, **times, plasma_bq_ml=plasma_bq_ml, spacing_mm=20, denoiser="none").record
    assert ["corrected for decay" in failure for failure in record["failures"]] == [True] * (not corrected)
