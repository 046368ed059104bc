"""The range of bodies and scans that the shipped weights are trained on."""

import numpy as np
from numpy.random import Generator

from pgssd.models.sampling import log_uniform
from pgssd.training.simulator.bodies import random_body
from pgssd.training.simulator.detail import add_detail
from pgssd.training.simulator.faint_lesions import add_random_faint_lesions
from pgssd.training.simulator.lesions import add_lesions
from pgssd.training.simulator.protocol import Protocol
from pgssd.training.simulator.reconstruction import FilteredPoisson, Osem, Reconstruction
from pgssd.training.simulator.simulation import Scan, Simulation, simulate

VOXEL_MM = (1.6, 5.5)
FILTER_MM = (0.0, 8.0)
NOISE_LEVEL = (1 / 3, 3.0)
PASSES = (4, 30)

_SLICES = 48
_TIMING_MM_BY_SUBSETS = {5: 35.0, 8: None, 10: 70.0, 12: None}
_CENTRES_MM = (80, 80, 80, 200, 350, 440, 440, 520, 520, 610, 610, 610, 720, 850, 850, 1050)


def random_study(rng: Generator, *, crisp: bool = False, detailed: bool = False) -> Simulation:
    """A section of a random body, in a random scanner.

    A `crisp` study has large voxels and little noise. Such studies are rare otherwise, and the easiest to harm.
    """
    pixel_mm = log_uniform(rng, 3, VOXEL_MM[1]) if crisp else log_uniform(rng, *VOXEL_MM)
    slice_mm = float(np.clip(pixel_mm * rng.choice([1, log_uniform(rng, 0.55, 1.7)]), *VOXEL_MM))
    length_mm = _SLICES * slice_mm
    top_mm = max(rng.choice(_CENTRES_MM) + rng.normal(0, 25) - length_mm / 2, -10)
    body = random_body(rng, (slice_mm, pixel_mm, pixel_mm), extent_mm=(top_mm, top_mm + length_mm))
    least, most = np.log((0.25, 0.7) if crisp else NOISE_LEVEL)
    scan = Scan(
        _random_protocol(rng),
        _random_reconstruction(rng),
        noise_level=float(np.exp(rng.triangular(least, least if crisp else 0, most))),
        texture=rng.uniform(0.05, 0.35),
        texture_mm=log_uniform(rng, 8, 25),
    )
    lesions = int(rng.integers(0, int(length_mm / 5)))
    body = add_lesions(add_detail(body, rng) if detailed else body, rng, lesions)
    return simulate(add_random_faint_lesions(body, rng, int(rng.integers(0, int(length_mm / 6)))), scan, rng)


def _random_protocol(rng: Generator) -> Protocol:
    passes = int(rng.triangular(PASSES[0], 20, PASSES[1] + 1))
    late = rng.random() < 0.2
    start_min = rng.uniform(35, 60) if late else rng.uniform(12, 28)
    window_min = rng.uniform(20, 40) if late else rng.uniform(45, 80)
    lengths = rng.choice([1.0, 1.0, rng.uniform(0.4, 1)]) ** (np.arange(passes) < passes // 3)
    bed = ("continuous", "continuous", "stepped", "fixed")[rng.integers(4)]
    return Protocol(start_min, tuple(lengths * window_min / lengths.sum()), bed, rng.random() < 0.3)  # type: ignore[arg-type]


def _random_reconstruction(rng: Generator) -> Reconstruction:
    resolution_mm, filter_mm = rng.uniform(3, 6.5), float(np.clip(rng.uniform(-1, 8.5), *FILTER_MM))
    if rng.random() < 0.4:
        return FilteredPoisson(
            resolution_mm=resolution_mm,
            filter_mm=filter_mm,
            grain=rng.uniform(0.3, 1),
            variance_power=rng.uniform(-0.4, 0.5),
        )
    iterations, subsets = int(rng.integers(3, 5)), int(rng.choice(list(_TIMING_MM_BY_SUBSETS)))
    return Osem(
        resolution_mm=resolution_mm,
        filter_mm=filter_mm,
        iterations=iterations,
        subsets=subsets,
        timing_mm=_TIMING_MM_BY_SUBSETS[subsets],
        models_resolution=rng.random() < 0.4,
        background=rng.uniform(0.2, 1),
        axial_mm=rng.uniform(0, 5),
    )
