"""How often the check for missing decay correction fails simulated bodies, sound and uncorrected."""

from dataclasses import replace

import numpy as np

from pgssd.study.decay import decay_failures
from pgssd.study.frames import ArrayFrames
from pgssd.training.simulator import Protocol, Scan, add_lesions, random_body, simulate

BODIES = 150
SCANS = (
    Scan(),
    Scan(Protocol(10.0, (5.0,) * 8, both_directions=True), noise_level=3),
    Scan(Protocol(40.0, (5.0,) * 4, bed="stepped"), noise_level=3),
)


def main() -> None:
    failed = np.zeros((len(SCANS), 2), int)
    for seed in range(BODIES):
        rng, kind = np.random.default_rng([14, seed]), seed % len(SCANS)
        study = simulate(add_lesions(random_body(rng, (12.0,) * 3), rng, 4), SCANS[kind], rng).study
        frames = ArrayFrames((study.frames.block() / study.decay_correction[..., None, None]).astype(np.float32))
        failed[kind] += [bool(decay_failures(one)) for one in (study, replace(study, frames=frames))]
    for scan, (sound, uncorrected) in zip(SCANS, failed, strict=True):
        print(f"{scan.protocol}: of {BODIES // len(SCANS)}, {sound} sound and {uncorrected} uncorrected fail")


if __name__ == "__main__":
    main()
