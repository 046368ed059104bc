import numpy as np
import pytest

from pgssd.study.grid import Grid


def test_voxel_volume():
    assert Grid((1, 1, 1), (5, 4, 2)).voxel_ml == pytest.approx(0.04)


@pytest.mark.parametrize(
    ("orientation", "expected_mm"),
    [
        pytest.param((1, 0, 0, 0, 1, 0), (16, 28, 35), id="head first supine"),
        pytest.param((-1, 0, 0, 0, 1, 0), (4, 28, 25), id="feet first supine"),
        pytest.param((-1, 0, 0, 0, -1, 0), (4, 12, 35), id="head first prone"),
        pytest.param((0, 1, 0, 0, 0, -1), (5, 26, 22), id="sagittal"),
    ],
)
def test_a_voxel_lies_where_dicom_says(orientation, expected_mm):
    grid = Grid((4, 5, 6), (5, 4, 2), (10, 20, 30), orientation)
    np.testing.assert_allclose(grid.position_mm((1, 2, 3)), expected_mm)
    np.testing.assert_allclose(grid.position_mm(np.array([[0, 0, 0], [1, 2, 3]])), [(10, 20, 30), expected_mm])
