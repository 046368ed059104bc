"""Ki without blood, and the checks of the input function, in simulated chests from the simulator's default OSEM.

python benchmarks/aorta.py [--bodies 100] [--cache FOLDER] [--faults 25] [--absent 30] [--labels FOLDER] [--speed]

Errors are against the Ki that the true input function gives on the same frames. A body takes 3 s to simulate.
"""

import argparse
import time
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from numpy.random import Generator
from scipy import ndimage

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import sample_points
from pgssd.kinetics.aorta.maps import trunk_maps
from pgssd.kinetics.aorta.measurement import measure_blood
from pgssd.kinetics.input_function import InputFunction
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.resolve import resolve_input
from pgssd.study import TYPICAL_SUV_PER_BQ_ML, Study
from pgssd.study.frames import ALL, Array, ArrayFrames, Frames, Mask
from pgssd.study.grid import Grid
from pgssd.training.simulator import (
    Anatomy,
    Osem,
    Protocol,
    Scan,
    Tissue,
    add_lesions,
    labelled_body,
    random_body,
    simulate,
)
from pgssd.training.simulator.anatomy import Labels, centred_grid
from pgssd.training.simulator.tissues import FIRST_LESION
from pgssd.volumes import to_image

SPACING_MM = (4.0, 4.0, 4.0)
CHEST_MM = (310, 630)
NO_AORTA_MM = ((-10, 310), (770, 1300))


@dataclass(frozen=True, eq=False)
class Body:
    study: Study
    labels: Labels
    plasma: InputFunction


@dataclass(frozen=True)
class Outcome:
    """The verdict of the input function alone. Each tissue has its relative error of Ki, and the stated one."""

    verdict: str
    errors: dict[str, tuple[float, float]]


def chest(seed: int, index: int, cache: Path) -> Body:
    """An aorta of 16 to 35 mm, a filter of up to 8 mm, and the paper's 14 passes and noise."""
    path = cache / f"{seed}-{index}.npz"
    if not path.exists():
        rng = np.random.default_rng([seed, index])
        aorta_mm, filter_mm = rng.uniform(16, 35), rng.uniform(0, 8)
        anatomy = add_lesions(random_body(rng, SPACING_MM, extent_mm=CHEST_MM, aorta_mm=aorta_mm), rng, 12)
        simulation = simulate(anatomy, Scan(reconstruction=Osem(filter_mm=filter_mm)), rng)
        plasma, kbq_ml = simulation.input_function, (simulation.study.frames.block() / 1000).astype(np.float16)
        np.savez(path, kbq_ml=kbq_ml, labels=anatomy.labels, plasma=[plasma.time_min, plasma.plasma_bq_ml])
    saved = np.load(path)
    frames, labels = ArrayFrames(saved["kbq_ml"].astype(np.float32) * 1000), saved["labels"]
    grid, timing = centred_grid(labels.shape, SPACING_MM), Protocol().timing(len(labels), SPACING_MM[0])
    study = Study(frames, grid, *timing, tuple(range(1, 15)), suv_per_bq_ml=TYPICAL_SUV_PER_BQ_ML)
    return Body(study, labels, InputFunction(*saved["plasma"]))


def patlak(study: Study, mask: Mask, function: InputFunction) -> np.ndarray:
    curve = sample_points(study, study.grid.position_mm(np.argwhere(mask)[:: mask.sum() // 3000 + 1]))
    design = [part @ curve.shares for part in function.frame_means(curve.start_min, curve.duration_min)]
    return np.linalg.lstsq(np.transpose(design), curve.activity_bq_ml)[0]


def trial(body: Body, study: Study | None = None, *, blood: float | None = None, aorta: Path | None = None) -> Outcome:
    """`study` is the body's own, or a faulty copy. `blood` is a factor on the true samples, if any are given."""
    study = study or body.study
    samples = (body.plasma.time_min, body.plasma.plasma_bq_ml * blood) if blood else None
    try:
        resolved = resolve_input(study, study, None, InputOptions(aorta=aorta), samples=samples)
    except Refusal:
        return Outcome("refused", {})
    errors = {}
    for name, mask in (("lesion", body.labels >= FIRST_LESION), ("liver", body.labels == Tissue.LIVER)):
        found, true = patlak(study, mask, resolved.function), patlak(body.study, mask, body.plasma)
        errors[name] = found[0] / true[0] - 1, resolved.error.ki_per_min(*found) / abs(true[0])
    return Outcome("fail" if resolved.failures else "warn" if resolved.warnings else "pass", errors)


def trials(body: Body, rng: Generator, folder: Path, faults: bool) -> Iterator[tuple[str, Outcome]]:
    short = replace(body, study=body.study.select(range(4, 11)))
    yield "No blood, 20-90 min", trial(body)
    yield "No blood, 35-70 min", trial(short)
    yield "True blood, 20-90 min", trial(body, blood=1)
    if not faults:
        return
    yield "True blood, 35-70 min", trial(short, blood=1)
    aorta, angle = body.labels == Tissue.AORTA, rng.uniform(0, 2 * np.pi)
    shift = np.divide([0, 12 * np.cos(angle), 12 * np.sin(angle)], SPACING_MM)
    masks = {"right": aorta, "12 mm off": ndimage.shift(aorta, shift, order=0)}
    for tissue in (Tissue.SPLEEN, Tissue.LIVER):
        depth = ndimage.distance_transform_edt(body.labels == tissue)
        offsets = np.indices(depth.shape).T - np.unravel_index(depth.argmax(), depth.shape)
        masks[f"in the {tissue.name.lower()}"] = (np.hypot(*offsets.T[1:]) <= 3) & (np.abs(offsets.T[0]) <= 5)
    for name, mask in masks.items():
        sitk.WriteImage(to_image(mask, body.study.grid), folder / "aorta.nii")
        yield f"Mask {name}", trial(body, aorta=folder / "aorta.nii")
    for early_min in (15, 30, 60, -15):
        frames = ArrayFrames(body.study.frames.block() * np.float32(2 ** (early_min / body.study.half_life_min)))
        study = replace(body.study, frames=frames, start_min=body.study.start_min + early_min)
        yield f"Injection dated {-early_min:+} min, no blood", trial(body, study)
        if early_min == 15:
            yield f"Injection dated {-early_min:+} min, blood", trial(body, study, blood=1)
    yield "Blood 15% high", trial(body, blood=1.15)


def report(name: str, outcomes: list[Outcome]) -> None:
    print(f"{name}: {dict(Counter(each.verdict for each in outcomes))}")
    used = [each for each in outcomes if each.verdict in ("pass", "warn")]
    for tissue in ("lesion", "liver") if used else ():
        error, stated = np.transpose([each.errors[tissue] for each in used])
        passed = [each.errors[tissue][0] for each in used if each.verdict == "pass"]
        print(
            f"  {tissue}: within 5% in {(np.abs(error) < 0.05).sum()} of {len(used)}; mean {error.mean():+.1%}, mean "
            f"absolute {np.abs(error).mean():.1%}, worst under PASS {max(passed, key=abs, default=0):+.1%}; stated "
            f"error {np.median(stated):.1%} (median) covers {(np.abs(error) <= stated).sum()}, and the worst is "
            f"{max((np.abs(error) - stated).max(), 0):.1%} beyond it"
        )


def scanned(anatomy: Anatomy, rng: Generator) -> Body:
    """With the cheap model of noise."""
    anatomy = add_lesions(anatomy, rng, 12)
    simulation = simulate(anatomy, Scan(), rng)
    return Body(simulation.study, anatomy.labels, simulation.input_function)


def without_aorta(rng: Generator) -> Anatomy:
    """A scan above or below the aorta, or a trunk whose aorta is fat and whose other vessels remain."""
    if rng.random() < 0.4:
        return random_body(rng, SPACING_MM, extent_mm=NO_AORTA_MM[rng.integers(2)])
    body = random_body(rng, SPACING_MM, extent_mm=(280, 760))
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
    small = simulate(random_body(rng, SPACING_MM), Scan(), rng).study
    doubled = small.frames.block().repeat(2, axis=2).repeat(2, axis=3)
    margins = [((400 - size) // 2,) * 2 for size in doubled.shape[2:]]
    frames = Enlarged(np.pad(doubled, [(0, 0), (0, 0), *margins]))
    timing = Protocol().timing(700, 2.0)
    study = Study(frames, Grid(frames.shape[1:], (2.0, 2.0, 2.0)), *timing, small.pass_numbers)
    assert study.survey.body.any()  # The pipeline has the survey already.
    start = time.process_time()
    found = measure_blood(study, trunk_maps(study), None) is not None
    seconds = time.process_time() - start
    tracemalloc.start()
    measure_blood(study, trunk_maps(study), None)
    print(
        f"14 x 700 x 400 x 400: found {found} in {seconds:.1f} s and {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", type=int, default=100, help="random chests")
    parser.add_argument("--cache", type=Path, help="a folder that keeps them, at 25 MB each")
    parser.add_argument("--faults", type=int, default=0, help="how many also get wrong masks, clocks and blood")
    parser.add_argument("--absent", type=int, default=0, help="scans that hold no aorta")
    parser.add_argument("--labels", type=Path, help="a folder with the labels of a real CT")
    parser.add_argument("--speed", action="store_true", help="time the search at the paper's size")
    parser.add_argument("--seed", type=int, default=2, help="the method was tuned on seed 1")
    arguments, outcomes = parser.parse_args(), defaultdict(list)
    shifts, absent, real, speed = np.random.default_rng(arguments.seed).spawn(4)
    for index in range(arguments.bodies):
        with TemporaryDirectory() as folder:
            body = chest(arguments.seed, index, arguments.cache or Path(folder))
            for name, outcome in trials(body, shifts, Path(folder), index < arguments.faults):
                outcomes[name].append(outcome)
    for name, each in outcomes.items():
        report(name, each)
    if arguments.absent:
        studies = (scanned(without_aorta(rng), rng).study for rng in absent.spawn(arguments.absent))
        found = sum(measure_blood(study, trunk_maps(study), None) is not None for study in studies)
        print(f"No aorta: one is found in {found} of {arguments.absent}")
    if arguments.labels:
        report("Real anatomy", [trial(scanned(labelled_body(arguments.labels), real))])
    if arguments.speed:
        time_search(speed)


if __name__ == "__main__":
    main()
