import numpy as np
import pytest

from pgssd.study.frames import ArrayFrames, PatchedFrames, SelectedFrames

BOX = np.s_[1:4:2, 2:, :-1]


@pytest.fixture
def activity():
    return np.arange(3 * 4 * 5 * 6, dtype=np.float32).reshape(3, 4, 5, 6)


def test_a_block_is_a_copy_of_a_box_of_every_pass(activity):
    block = ArrayFrames(activity).block(*BOX)
    np.testing.assert_array_equal(block, activity[:, *BOX])
    assert not np.shares_memory(block, activity)


def test_a_box_that_overhangs_is_cut_at_the_edge(activity):
    assert ArrayFrames(activity).block(slice(3, 9), slice(4, 9)).shape == (3, 1, 1, 6)


def test_selected_frames_hold_the_chosen_passes(activity):
    np.testing.assert_array_equal(SelectedFrames(ArrayFrames(activity), [2, 0]).block(*BOX), activity[[2, 0]][:, *BOX])


def test_patched_frames_change_only_the_mask_and_leave_their_base_alone(activity):
    mask = np.random.default_rng(0).random(activity.shape[1:]) < 0.4
    mask[1] = False
    before = activity.copy()
    patched = PatchedFrames(ArrayFrames(activity), mask, [-activity[:, index][:, mask[index]] for index in range(4)])
    np.testing.assert_array_equal(patched.block(*BOX), np.where(mask, -before, before)[:, *BOX])
    np.testing.assert_array_equal(activity, before)
