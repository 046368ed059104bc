from dataclasses import replace

import numpy as np
import pytest

from pgssd.errors import Refusal
from pgssd.study import F18_HALF_LIFE_MIN, Study
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid


@pytest.fixture
def study():
    """Six passes, 10 min apart. Pass n holds n Bq/ml in a quarter of each image, and its slices take 1 min each."""
    activity = np.zeros((6, 4, 16, 16), np.float32)
    activity[:, :, 4:12, 8:] = np.arange(1, 7)[:, None, None, None]
    start_min = 10.0 * np.arange(6)[:, None] + np.arange(4)
    return Study(ArrayFrames(activity), Grid((4, 16, 16), (2, 2, 2)), start_min, np.ones((6, 4)), (1, 2, 3, 4, 5, 6))


def test_a_selection_keeps_each_pass_with_its_number_and_times_in_time_order(study):
    chosen = study.select([6, 2, 4, 2]).select([4, 6])
    assert chosen.pass_numbers == (4, 6)
    assert chosen.start_min[:, 0].tolist() == [30, 50]
    assert chosen.frames.block().max(axis=(1, 2, 3)).tolist() == [4, 6]


def test_an_unknown_pass_is_refused(study):
    with pytest.raises(Refusal, match=r"no pass 7.* 1 to 6.*--passes"):
        study.select([2, 7])


@pytest.mark.parametrize(("t_star_min", "first"), [(11.9, 2), (12.0, 3), (21.9, 3)])
def test_a_pass_is_fitted_when_its_middle_lies_after_t_star(study, t_star_min, first):
    assert study.after(t_star_min).pass_numbers == tuple(range(first, 7))


def test_the_direction_of_the_couch_does_not_move_the_middle_of_a_pass(study):
    assert replace(study, start_min=study.start_min[:, ::-1]).after(12.0).pass_numbers == (3, 4, 5, 6)


def test_fewer_than_four_late_passes_are_refused(study):
    with pytest.raises(Refusal, match=r"at least 4 passes after t\* = 22 min, and 3 of the 6.*their unit"):
        study.after(22)


def test_decay_correction_undoes_the_mean_decay_over_the_frame(study):
    long = replace(study, duration_min=np.full((6, 4), 30.0))
    instants = long.start_min[..., None] + 30 * (np.arange(2000) + 0.5) / 2000
    left = (0.5 ** (instants / F18_HALF_LIFE_MIN)).mean(axis=-1)
    np.testing.assert_allclose(long.decay_correction * left, 1, rtol=1e-6)


def test_the_survey_finds_the_mean_of_each_pass_and_the_body(study):
    np.testing.assert_allclose(study.survey.mean_bq_ml, np.arange(1, 7) / 4)
    np.testing.assert_array_equal(study.survey.body, study.frames.block()[0] > 0)


def test_a_selection_is_surveyed_anew(study):
    assert len(study.survey.mean_bq_ml) == 6
    np.testing.assert_allclose(study.select([2, 4]).survey.mean_bq_ml, [0.5, 1])
