import numpy as np
import pytest

from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.training.simulator import Protocol
from pgssd.uncertainty import ki_uncertainty
from pgssd.uncertainty.window import judge_window
from support.faults import body


@pytest.mark.parametrize(
    ("protocol", "noise_level", "expected"),
    [
        (Protocol(50, (5.0,) * 4), 0.2, (0, 0)),
        (Protocol(50, (5.0,) * 4), 0.7, (1, 0)),
        (Protocol(45, (3.0,) * 5), 2.0, (0, 1)),
        (Protocol(20, (17.5,) * 4), 3.0, (0, 0)),
    ],
)
def test_a_short_window_is_judged_by_the_error_that_it_achieved(protocol, noise_level, expected):
    simulation = body((480, 640), protocol, noise_level)
    study, patlak = simulation.study, Patlak.for_study(simulation.study, simulation.input_function)
    ki = fit_maps(study.frames, patlak).ki_per_min
    warnings, failures = judge_window(study, ki_uncertainty(study, study, patlak, ki, ki).region_error)
    assert (len(warnings), len(failures)) == expected
    assert np.all(["min is too short" in finding for finding in warnings + failures])
