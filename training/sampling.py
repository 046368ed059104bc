"""Random draws that the simulator and the losses share."""

import math

from numpy.random import Generator


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
