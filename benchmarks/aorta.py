"""How often the aorta is found in simulated bodies at the paper's noise level, and what that does to lesion Ki.

python benchmarks/aorta.py [--bodies 100] [--absent 30] [--labels FOLDER] [--speed]
"""

import argparse
import time
import tracemalloc
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.random import Generator

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.search import find_aorta
from pgssd.kinetics.blood.files import write_blood
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.kinetics.resolve import resolve_input
from pgssd.study import Study
from pgssd.study.frames import ALL, Array, Frames
from pgssd.study.grid import Grid
from pgssd.training.simulator import Anatomy, Protocol, Scan, Tissue, add_lesions, labelled_body, random_body, simulate
from pgssd.training.simulator.tissues import FIRST_LESION
from pgssd.volumes import to_index

SPACINGS_MM = ((4.0, 4.0, 4.0), (3.27, 5.47, 5.47), (5.0, 4.07, 4.07))
NO_AORTA_MM = ((-10, 310), (770, 1300))


def trial(body: Anatomy, rng: Generator) -> tuple[str, float]:
    """What happens without blood and with the true blood, and the error of summed lesion Ki without blood."""
    simulation = simulate(add_lesions(body, rng, 12), Scan(), rng)
    study, labels = simulation.study, simulation.anatomy.labels
    with TemporaryDirectory() as folder:
        write_blood(Path(folder, "blood.csv"), simulation.input_function)
        try:
            blood = resolve_input(study, study, Path(folder), InputOptions()).record["check"]["outcome"]
        except Refusal:
            blood = "REFUSED"
    try:
        resolved = resolve_input(study, study, None, InputOptions())
    except Refusal:
        return f"not found, true blood {blood}", np.nan
    assert resolved.aorta is not None
    sampled = labels[*to_index(resolved.aorta.points_mm, study.grid).round().astype(int).T]
    found, true = (
        fit_maps(study.frames, Patlak.for_study(study, function)).ki_per_min[labels >= FIRST_LESION].sum()
        for function in (resolved.function, simulation.input_function)
    )
    place = "found" if np.mean(sampled == Tissue.AORTA) > 0.95 else "MISPLACED"
    return f"{place}, true blood {blood}", float(found / true - 1)


def report(name: str, trials: list[tuple[str, float]]) -> None:
    print(f"{name}: {dict(Counter(outcome for outcome, _ in trials))}", flush=True)
    errors = np.array([error for _, error in trials if not np.isnan(error)])
    if errors.size:
        print(
            f"  lesion Ki within 5% in {(np.abs(errors) < 0.05).sum()}; mean {errors.mean():+.1%}, "
            f"mean absolute {np.abs(errors).mean():.1%}, worst {max(errors, key=abs):+.1%}"
        )


def with_aorta(rng: Generator) -> Anatomy:
    return random_body(rng, SPACINGS_MM[rng.integers(len(SPACINGS_MM))])


def without_aorta(rng: Generator) -> Anatomy:
    """A scan above or below the aorta, or a whole body whose aorta is fat and whose other vessels remain."""
    if rng.random() < 0.4:
        return random_body(rng, SPACINGS_MM[0], extent_mm=NO_AORTA_MM[rng.integers(2)])
    body = with_aorta(rng)
    body.labels[body.labels == Tissue.AORTA] = Tissue.FAT
    return body


@dataclass(frozen=True, eq=False)
class Enlarged(Frames):
    """Frames at half the voxel size, in the middle of a 400 x 400 matrix, repeated to 700 slices."""

    images: Array
    shape = (14, 700, 400, 400)

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        return self.images[pass_index, slice_index // 2 % self.images.shape[1], rows, columns]


def time_search(rng: Generator) -> None:
    small = simulate(random_body(rng, SPACINGS_MM[0]), Scan(), rng).study
    doubled = small.frames.block().repeat(2, axis=2).repeat(2, axis=3)
    margins = [((400 - size) // 2,) * 2 for size in doubled.shape[2:]]
    frames = Enlarged(np.pad(doubled, [(0, 0), (0, 0), *margins]))
    timing = Protocol().timing(700, 2.0)
    study = Study(frames, Grid(frames.shape[1:], (2.0, 2.0, 2.0)), *timing, small.pass_numbers)
    assert study.survey.body.any()  # The pipeline has the survey already.
    start = time.process_time()
    found = find_aorta(study) is not None
    seconds = time.process_time() - start
    tracemalloc.start()
    find_aorta(study)
    print(
        f"14 x 700 x 400 x 400: found {found} in {seconds:.1f} s and {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", type=int, default=100, help="random head-to-thigh bodies")
    parser.add_argument("--absent", type=int, default=30, help="scans that hold no aorta")
    parser.add_argument("--labels", type=Path, help="a folder with the labels of a real CT")
    parser.add_argument("--speed", action="store_true", help="time the search at the paper's size")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    present, absent, real, speed = np.random.default_rng(arguments.seed).spawn(4)
    report("Random bodies", [trial(with_aorta(rng), rng) for rng in present.spawn(arguments.bodies)])
    report("No aorta", [trial(without_aorta(rng), rng) for rng in absent.spawn(arguments.absent)])
    if arguments.labels:
        report("Real anatomy", [trial(labelled_body(arguments.labels), real)])
    if arguments.speed:
        time_search(speed)


if __name__ == "__main__":
    main()
