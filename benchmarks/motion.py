"""Motion correction against simulated truth: sudden slips, slow drifts of one part, and still studies.

    python benchmarks/motion.py [--seed N] [--only slips|drifts|still] [--still N]

No constant was fitted to the studies of the default seed.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.motion import correct_motion
from pgssd.study import Study
from pgssd.study.frames import Array
from pgssd.training.evaluation.metrics import SIZE_CLASSES, lesion_means, lesion_volumes_ml, size_class
from pgssd.training.simulator import Osem, Scan, Simulation, Tissue, add_lesions, random_body, simulate
from pgssd.training.simulator.population import random_study
from pgssd.training.simulator.slips import Part, drift, part_of, slip

SLIPS = ((3, 0.0), (5, 0.5), (8, 0.0), (15, 0.5))
DRIFTS_MM = (4, 7, 10)
EXTENTS_MM: dict[Part, tuple[int, int]] = {"head": (-10, 330), "arm": (300, 700), "liver": (380, 700)}
VOXEL_MM = 4.2
Row = dict[str, object]


def scanned(rng: np.random.Generator, extent_mm: tuple[int, int], *, arms: bool = False) -> Simulation:
    while True:
        anatomy = random_body(rng, (VOXEL_MM,) * 3, extent_mm=extent_mm)
        if not arms or anatomy.grid.shape[2] > 1.6 * anatomy.grid.shape[1]:
            return simulate(add_lesions(anatomy, rng, 150), Scan(reconstruction=Osem()), rng)


def ki(simulation: Simulation, study: Study) -> Array:
    return fit_maps(study.frames, Patlak.for_study(simulation.study, simulation.input_function)).ki_per_min


def direction(rng: np.random.Generator) -> np.ndarray:
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


def slips(rng: np.random.Generator) -> Iterator[Row]:
    """Lesion Ki against the still study's in %, by size class, after a slip in the last four passes."""
    simulation = scanned(rng, EXTENTS_MM["liver"])
    still, anatomy = simulation.study, simulation.anatomy
    classes = [SIZE_CLASSES.index(size_class(volume)) for volume in lesion_volumes_ml(anatomy)]
    for size_mm, bend in SLIPS:
        moved = slip(still, still.pass_numbers[-4:], size_mm * direction(rng), bend=bend)
        motion = correct_motion(moved, moved)
        expected, *found = (
            np.bincount(classes, lesion_means(ki(simulation, one), anatomy)) for one in (still, moved, motion.fitted)
        )
        before, after = (" / ".join(f"{change:+.1f}" for change in 100 * (one / expected - 1)) for one in found)
        yield {
            "slip": f"{size_mm} mm, {'bending' if bend else 'rigid'}",
            "found, mm": round(motion.displacement_mm[still.pass_numbers[-1]], 1),
            "passes": motion.corrected,
            "uncorrected": before,
            "corrected": after,
        }


def drifts(rng: np.random.Generator) -> Iterator[Row]:
    """The RMS error of the part's voxels and the errors of its lesions over 1 ml, against the still study."""
    for part, extent_mm in EXTENTS_MM.items():
        simulation = scanned(rng, extent_mm, arms=part == "arm")
        anatomy, share = simulation.anatomy, part_of(simulation.anatomy, part)
        inside = (share > 0.5) & ~anatomy.mask(Tissue.AIR)
        lesions = (lesion_means(share, anatomy) > 0.9) & (np.array(lesion_volumes_ml(anatomy)) > 1)
        expected = ki(simulation, simulation.study)
        for size_mm in DRIFTS_MM:
            moved = drift(simulation.study, share, size_mm * direction(rng))
            motion = correct_motion(moved, moved)
            maps = [ki(simulation, study) for study in (moved, motion.fitted)]
            before, after = (np.sqrt(np.square(one - expected)[inside].mean()) for one in maps)
            errors = [100 * np.abs(lesion_means(one, anatomy) / lesion_means(expected, anatomy) - 1) for one in maps]
            before_lesions, after_lesions = (
                np.quantile(one[lesions], (0.5, 1)) if lesions.any() else (np.nan, np.nan) for one in errors
            )
            yield {
                "drift": f"{part}, {size_mm} mm",
                "found, mm": [one.size_mm for one in motion.drifts],
                "voxel error left": f"{after / before:.0%}",
                "lesions": int(lesions.sum()),
                "uncorrected, median / worst %": "{:.1f} / {:.1f}".format(*before_lesions),
                "corrected": "{:.1f} / {:.1f}".format(*after_lesions),
                "within 5%": int((errors[1][lesions] <= 5).sum()),
            }


def still(rng: np.random.Generator, count: int) -> Iterator[Row]:
    """Random sections in random scanners and protocols."""
    motions = [correct_motion(study, study) for study in (random_study(rng).study for _ in range(count))]
    yield {"studies": count, "untouched": sum(not motion.moved for motion in motions)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("slips", "drifts", "still"))
    parser.add_argument("--still", type=int, default=20)
    options = parser.parse_args()
    rngs = np.random.default_rng([7_000_019, options.seed]).spawn(3)
    tables = {"slips": slips(rngs[0]), "drifts": drifts(rngs[1]), "still": still(rngs[2], options.still)}
    for name, rows in tables.items():
        if options.only in (None, name):
            print(f"\n{name}\n{pd.DataFrame(rows).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
