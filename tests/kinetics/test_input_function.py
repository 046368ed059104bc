import numpy as np
import pytest
from scipy.integrate import quad

from pgssd.kinetics.input_function import InputFunction, feng


def test_frame_means_of_a_ramp_are_exact():
    ramp = InputFunction(np.array([0.0, 10.0]), np.array([0.0, 20.0]))
    integral, plasma = ramp.frame_means(np.array([2.0, 6.0]), np.array([3.0, 4.0]))
    assert plasma == pytest.approx([7, 16])
    assert integral == pytest.approx([(5**3 - 2**3) / 9, (10**3 - 6**3) / 12], rel=1e-5)


def test_the_integral_counts_from_injection_however_late_the_frames():
    def model(t):
        return (
            (851.1225 * t - 42.6911) * np.exp(-4.1339 * t)
            + 21.8798 * np.exp(-0.1191 * t)
            + 20.8113 * np.exp(-0.0104 * t)
        )

    integral, plasma = feng().frame_means(np.array([59.99]), np.array([0.02]))
    assert integral[0] == pytest.approx(quad(model, 0, 60, points=[0.3, 2])[0], rel=1e-4)
    assert plasma[0] == pytest.approx(model(60), rel=1e-4)


def test_a_delay_shifts_the_feng_model():
    assert feng(delay_min=0.5).at([0.4, 0.8, 30.5]) == pytest.approx([0, *feng().at([0.3, 30])], abs=1e-6)


@pytest.mark.parametrize("times", [[1, 2, 3], [0, 2, 2], [0, 3, 2]])
def test_times_must_rise_from_injection(times):
    with pytest.raises(ValueError, match="start at 0 and increase"):
        InputFunction(np.array(times, float), np.ones(3))


def test_a_curve_is_not_read_past_its_end():
    with pytest.raises(ValueError, match="ends at 60 min"):
        feng(end_min=60).frame_means(np.array([58.0]), np.array([5.0]))
