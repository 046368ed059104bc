"""A blurred tube in a background that gains activity, without noise."""

import numpy as np
import pytest
from scipy import ndimage

from pgssd.kinetics.aorta.cylinder import fit_cylinder
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid

GRID = Grid((12, 30, 30), (4.0, 3.0, 3.0), (-43.5, -43.5, 0.0))
BLOOD, TISSUE = np.array([9000.0, 8000, 7100, 6300]), np.array([1500.0, 1800, 2100, 2400])


@pytest.mark.parametrize(("diameter_mm", "blur_mm"), [(16, 10), (22, 6), (35, 11)])
def test_partial_volume_and_spill_in_are_undone(diameter_mm, blur_mm):
    y, x = np.indices((180, 180)) / 2 - 44.75
    discs = [np.hypot(x - 2 - index / 2, y + 1) < diameter_mm / 2 for index in range(12)]
    fine = ndimage.gaussian_filter(np.array(discs, float), (0, *[2 * blur_mm / 2.355] * 2))
    disc, slope = fine.reshape(12, 30, 6, 30, 6).mean(axis=(2, 4)), 1 + np.linspace(-0.2, 0.2, 30)
    frames = BLOOD[:, None, None, None] * disc + TISSUE[:, None, None, None] * slope * (1 - disc)
    start_min = np.tile([[20.0], [35], [50], [65]], 12)
    study = Study(ArrayFrames(frames.astype(np.float32)), GRID, start_min, 0 * start_min + 5, (1, 2, 3, 4))

    cylinder = fit_cylinder(study, np.column_stack([np.full(12, 3.0), np.zeros(12), np.arange(12) * 4.0]))
    assert cylinder.diameter_mm == pytest.approx(diameter_mm, abs=0.5)
    assert cylinder.sample(study).activity_bq_ml == pytest.approx(BLOOD, rel=0.03)
    assert (cylinder.recovery < 0.8) == (diameter_mm == 16)
