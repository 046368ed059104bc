"""Random draws that the simulator, the losses and the self-check share."""

import math

from numpy.random import Generator


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
