"""Faults of random size and place in small random studies, through every check of the job.

    python benchmarks/faults.py [--studies N] [--faults N] [--seed N] [--denoiser NAME]

Each study runs once as it is, and then with some faults, which come in turn. A result under PASS or WARN is wrong if
the mean Ki of an organ or a lesion differs from the sound study's by over 10% beyond two standard errors. To add a
fault, write a function like those in FAULTS.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice

import numpy as np
import pandas as pd
from numpy.random import Generator

from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.models.sampling import log_uniform
from pgssd.pipeline import stages
from pgssd.pipeline.job import Job, prepare_denoiser
from pgssd.pipeline.sequence import compute
from pgssd.settings import Settings
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.training.simulator import (
    FilteredPoisson,
    Protocol,
    Scan,
    Simulation,
    Tissue,
    add_lesions,
    random_body,
    simulate,
)
from pgssd.training.simulator.slips import Part, drift, part_of, slip
from pgssd.training.simulator.tissues import FIRST_LESION

ORGANS = (Tissue.LIVER, Tissue.SPLEEN, Tissue.MYOCARDIUM, Tissue.MARROW, Tissue.MUSCLE, Tissue.LUNG)
WRONG = 0.1
SAMPLE_MIN = np.r_[np.arange(0, 3, 0.1), 3, 4, 5, 7, np.arange(10, 121, 5)]


@dataclass(frozen=True, eq=False)
class Case:
    """What is handed in, and what was done to it."""

    simulation: Simulation
    study: Study
    plasma: tuple[np.ndarray, np.ndarray]
    label: str = ""

    def with_frames(self, frames: np.ndarray, label: str) -> "Case":
        return replace(self, study=replace(self.study, frames=ArrayFrames(frames)), label=label)


def random_case(rng: Generator) -> Case:
    """A chest and upper abdomen with its blood, in 4 to 16 passes over 40 to 70 min."""
    voxel_mm, passes = rng.uniform(5, 6), int(rng.integers(4, 17))
    protocol = Protocol(
        rng.uniform(20, 35),
        (rng.uniform(40, 70) / passes,) * passes,
        rng.choice(["continuous", "stepped", "fixed"]),
        both_directions=rng.random() < 0.3,
    )
    anatomy = add_lesions(random_body(rng, (voxel_mm,) * 3, extent_mm=(330, 640)), rng, 12)
    scan = Scan(protocol, FilteredPoisson(filter_mm=rng.uniform(2, 7)), log_uniform(rng, 0.3, 1.5))
    simulation = simulate(anatomy, scan, rng)
    return Case(simulation, simulation.study, (SAMPLE_MIN, simulation.input_function.at(SAMPLE_MIN)))


def scaled(case: Case, rng: Generator, *, several: bool = False, bed: bool = False, empty: bool = False) -> Case:
    frames = case.study.frames.block()
    first = rng.integers(1, len(frames) - 1) if several else rng.integers(len(frames))
    length = round(rng.uniform(100, 200) / case.study.grid.spacing_mm[0]) if bed else frames.shape[1]
    low, factor = rng.integers(frames.shape[1] - length + 1), np.exp(rng.choice([-1, 1]) * log_uniform(rng, 0.03, 0.7))
    factor, stop = 0 if empty else factor, len(frames) if several else first + 1
    frames[first:stop, low : low + length] *= factor
    return case.with_frames(frames, f"{first + 1}-{stop} x {factor:.2f}")


def exchanged(case: Case, rng: Generator, *, both: bool) -> Case:
    frames = case.study.frames.block()
    one, other = rng.choice(len(frames), 2, replace=False)
    frames[[one, other]] = frames[[other, one if both else other]]
    return case.with_frames(frames, f"{one + 1}, {other + 1}")


def random_offset_mm(rng: Generator, least: float, most: float) -> np.ndarray:
    vector = rng.normal(size=3)
    return rng.uniform(least, most) * vector / np.linalg.norm(vector)


def slipped(case: Case, rng: Generator) -> Case:
    numbers, offset_mm = case.study.pass_numbers, random_offset_mm(rng, 3, 15)
    moved = numbers[-rng.integers(1, (len(numbers) + 1) // 2) :]
    study = slip(case.study, moved, offset_mm, bend=rng.uniform(0, 0.5))
    return replace(case, study=study, label=f"{np.linalg.norm(offset_mm):.0f} mm from {moved[0]}")


def drifted(case: Case, rng: Generator, *, part: Part) -> Case:
    offset_mm = random_offset_mm(rng, 4, 10)
    study = drift(case.study, part_of(case.simulation.anatomy, part), offset_mm)
    return replace(case, study=study, label=f"{np.linalg.norm(offset_mm):.0f} mm")


def uncorrected_blood(case: Case, rng: Generator) -> Case:
    time_min, plasma = case.plasma
    power = rng.choice([-1, 1])
    return replace(case, plasma=(time_min, plasma * 2 ** (power * time_min / 109.77)), label=f"power {power}")


def early_injection(case: Case, rng: Generator) -> Case:
    """The images' clock and decay correction count from a time before the injection; the blood's do not."""
    early_min = rng.uniform(10, 25)
    case = case.with_frames(case.study.frames.block() * np.float32(2 ** (early_min / 109.77)), f"{early_min:.0f} min")
    return replace(case, study=replace(case.study, start_min=case.study.start_min + early_min))


FAULTS: dict[str, Callable[[Case, Generator], Case]] = {
    "a pass's level": scaled,
    "a step in level": partial(scaled, several=True),
    "a bed's level": partial(scaled, bed=True),
    "an empty bed": partial(scaled, bed=True, empty=True),
    "swapped passes": partial(exchanged, both=True),
    "a repeated pass": partial(exchanged, both=False),
    "a slip": slipped,
    "a drifting liver": partial(drifted, part="liver"),
    "the blood's decay": uncorrected_blood,
    "an early injection time": early_injection,
}


def outcome(case: Case, settings: Settings) -> dict[str, object]:
    """The verdict, and the worst region's error beyond two standard errors."""
    job = Job(settings, prepare_denoiser(settings, None), None, None, samples=case.plasma)
    try:
        fit = compute(job, stages.select(job, case.study)).fit
    except Refusal as refusal:
        return {"verdict": "refused", "finding": str(refusal)[:70]}
    sound, labels = case.simulation.study, case.simulation.anatomy.labels
    expected = fit_maps(sound.frames, Patlak.for_study(sound, case.simulation.input_function)).ki_per_min
    errors = {}
    for label in (*ORGANS, *range(FIRST_LESION, labels.max() + 1)):
        if (mask := labels == label).any():
            change = (
                abs((fit.maps.ki_per_min - expected)[mask].mean()) - 2 * fit.uncertainty.region_error(mask).denoised
            )
            errors[getattr(label, "name", "lesion").lower(), label] = max(change / abs(expected[mask].mean()), 0)
    worst = max(errors, key=errors.__getitem__)
    found = {"verdict": job.verdict, "error": round(errors[worst], 2), "in": worst[0] if errors[worst] else ""}
    return found | {"finding": " ".join(job.failures + job.warnings)[:70]}


def sweep(studies: int, faults_per_study: int, seed: int, settings: Settings) -> Iterator[dict[str, object]]:
    faults = cycle(FAULTS.items())
    for index in range(studies):
        rng = np.random.default_rng([7_000_033, seed, index])
        sound = random_case(rng)
        for name, inject in (("none", lambda case, _: case), *islice(faults, faults_per_study)):
            case = inject(sound, rng)
            row = {"study": index, "passes": len(case.study.pass_numbers), "fault": name, "size": case.label}
            row |= outcome(case, settings)
            print(*row.values(), sep="\t", flush=True)
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--studies", 20), ("--faults", 2), ("--seed", 0)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--denoiser", default="none")
    options = parser.parse_args()
    rows = pd.DataFrame(sweep(options.studies, options.faults, options.seed, Settings(denoiser=options.denoiser)))
    table = pd.crosstab(rows.fault, rows.verdict)
    table["wrong"] = (rows.verdict.isin(["pass", "warn"]) & (rows.error > WRONG)).groupby(rows.fault).sum()
    print(f"\n{table.to_string()}")


if __name__ == "__main__":
    main()
