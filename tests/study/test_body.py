import numpy as np
import pytest

from pgssd.study.body import bounding_box, find_body, sum_cells

TORSO = np.s_[:, 8:40, 12:44]


def body_of(volume):
    return find_body(np.stack([sum_cells(image) for image in volume]), volume.shape)


@pytest.fixture
def volume():
    """A torso in faint noise, on a matrix that is no multiple of the cell."""
    volume = np.random.default_rng(0).uniform(0, 20, (12, 50, 55)).astype(np.float32)
    volume[TORSO] = 1000
    return volume


def is_torso(mask):
    return mask[TORSO].all() and mask.sum() == mask[TORSO].size


def test_cells_at_the_edge_may_be_smaller():
    assert sum_cells(np.ones((5, 10), np.float32)).tolist() == [[16, 16, 8], [4, 4, 2]]


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_the_body_is_found_at_any_scale(volume, scale):
    assert is_torso(body_of(volume * scale))


def test_a_cold_lung_belongs_to_the_body(volume):
    volume[:, 16:32, 20:32] = 0
    assert is_torso(body_of(volume))


def test_a_hot_bladder_does_not_hide_the_rest(volume):
    volume[4:8, 20:28, 24:32] = 100_000
    assert is_torso(body_of(volume))


def test_an_empty_scan_has_no_body():
    mask = body_of(np.zeros((3, 9, 10), np.float32))
    assert mask.shape == (3, 9, 10) and not mask.any()


def test_the_margin_of_a_bounding_box_ends_at_the_edge():
    mask = np.zeros((5, 9, 9), bool)
    mask[0, 3, 8] = mask[1, 5, 7] = True
    assert bounding_box(mask) == np.s_[0:2, 3:6, 7:9]
    assert bounding_box(mask, margin=2) == np.s_[0:4, 1:8, 5:9]


def test_cells_may_have_any_size_and_follow_other_axes():
    values = np.random.default_rng(0).random((2, 3, 7, 8), np.float32)
    sums = sum_cells(values, (2, 3, 1))
    assert sums.shape == (2, 2, 3, 8)
    np.testing.assert_allclose(sums[:, 0, 1], values[:, :2, 3:6].sum(axis=(1, 2)), rtol=1e-6)
    np.testing.assert_allclose(sums[:, 1, 2], values[:, 2, 6])
