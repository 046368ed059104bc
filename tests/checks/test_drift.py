import json

import numpy as np
import pytest

from pgssd.motion import correct_motion, measure_motion
from pgssd.training.simulator import Protocol, Tissue
from pgssd.training.simulator.slips import displace, drift, part_of

SEVEN_PASSES = Protocol(pass_min=(10.0,) * 7)


@pytest.fixture(scope="module")
def chest(scan):
    """With the arms down."""
    return scan(seed=6, voxel_mm=5.2, extent_mm=(330, 680), protocol=SEVEN_PASSES)


def error_left(scanned, moved, motion, inside):
    expected = scanned.ki(scanned.simulation.study)
    before, after = (np.linalg.norm((scanned.ki(study) - expected)[inside]) for study in (moved, motion.fitted))
    return after / before


def test_a_drifting_head_is_moved_back_to_where_it_lay_at_first(scan):
    scanned = scan(seed=4, extent_mm=(-10, 420), protocol=SEVEN_PASSES)
    still, anatomy = scanned.simulation.study, scanned.simulation.anatomy
    moved = drift(still, part_of(anatomy, "head"), (3.0, -2.0, 3.5))
    motion = correct_motion(moved, moved)
    (found,) = motion.drifts
    assert found.size_mm == pytest.approx(5, rel=0.15) and found.centre_lps_mm[2] > -200
    assert error_left(scanned, moved, motion, anatomy.mask(Tissue.GREY_MATTER)) < 0.3
    assert motion.corrected == (2, 3, 4, 5, 6, 7) and "drifted by" in motion.warnings[0]
    assert np.array_equal(motion.fitted.frames.block(slice(8)), still.frames.block(slice(8)))
    assert json.loads(json.dumps(motion.record))["drifts"][0]["size_mm"] == found.size_mm
    assert measure_motion(moved).uncorrected


@pytest.mark.parametrize(("part", "offset_mm"), [("liver", (7.5, 2.5, 1.0)), ("arm", (1.0, 7.0, 3.5))])
def test_a_drifting_liver_or_arm_loses_half_of_its_error(chest, part, offset_mm):
    still, anatomy = chest.simulation.study, chest.simulation.anatomy
    share = part_of(anatomy, part)
    moved = drift(still, share, offset_mm)
    motion = correct_motion(moved, moved)
    assert motion.drifts[0].size_mm == pytest.approx(8, rel=0.25)
    assert error_left(chest, moved, motion, (share > 0.5) & (anatomy.labels > 0)) < 0.5


def test_an_organ_that_shifts_at_once_is_followed_too(chest):
    still, anatomy = chest.simulation.study, chest.simulation.anatomy
    share = part_of(anatomy, "liver")
    moved = displace(still, share, dict.fromkeys((5, 6, 7), np.array([7.0, 0, 0])))
    assert error_left(chest, moved, correct_motion(moved, moved), share > 0.5) < 0.5
