"""The standard error of Ki, the self-check and its Ki gain against simulated truth.

    python benchmarks/trust.py [--seed N]

No constant was fitted to the studies of the default seed, and training never saw them.
"""

import argparse
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.models.denoisers import NetworkDenoiser, load_denoiser
from pgssd.models.self_check import self_check
from pgssd.models.virtual_lesions import KI_ONLY
from pgssd.study import Study
from pgssd.study.frames import Array
from pgssd.training.evaluation.metrics import SIZE_CLASSES, ki_gain, lesion_means, lesion_volumes_ml, size_class
from pgssd.training.faulty import FAULTS, with_fault
from pgssd.training.simulator import Osem, Protocol, Scan, Simulation, add_lesions, random_body, simulate
from pgssd.training.simulator.tissues import FIRST_LESION
from pgssd.uncertainty import ki_uncertainty

OSEM = Osem(iterations=2, subsets=14, filter_mm=4.5, unbiased=True)
NETWORK = load_denoiser(device="cpu")
Row = dict[str, object]


@dataclass
class Run:
    """Some passes of a simulation, denoised and fitted."""

    simulation: Simulation
    fitted: Study

    @cached_property
    def patlak(self) -> Patlak:
        return Patlak.for_study(self.fitted, self.simulation.input_function)

    @cached_property
    def denoised(self) -> Study:
        return NETWORK(self.fitted, self.patlak)

    @cached_property
    def true_ki(self) -> Array:
        return self.ki(self.simulation.truth.select(self.fitted.pass_numbers))

    def ki(self, study: Study) -> Array:
        return fit_maps(study.frames, self.patlak).ki_per_min

    def lesion_sums(self, ki: Array) -> np.ndarray:
        """The sum of the lesions' mean Ki in each size class."""
        anatomy = self.simulation.anatomy
        classes = [SIZE_CLASSES.index(size_class(volume)) for volume in lesion_volumes_ml(anatomy)]
        return np.bincount(classes, lesion_means(ki, anatomy))


def percent(shares: np.ndarray) -> str:
    return " / ".join(f"{100 * share:.1f}" for share in shares)


def coverage_row(run: Run) -> Row:
    conventional, denoised, labels = run.ki(run.fitted), run.ki(run.denoised), run.simulation.anatomy.labels
    found = ki_uncertainty(run.fitted, run.denoised, run.patlak, conventional, denoised)
    errors = np.transpose([found.region_error(labels == label) for label in range(FIRST_LESION, labels.max() + 1)])
    row: Row = {}
    for name, ki, sd, of_means in (
        ("conventional", conventional, found.conventional_sd_per_min, errors[0]),
        ("denoised", denoised, found.ki_sd_per_min, errors[1]),
    ):
        covered = np.abs(ki - run.true_ki) <= 1.96 * np.asarray(sd)
        means = np.abs(lesion_means(ki - run.true_ki, run.simulation.anatomy)) <= 1.96 * of_means
        row[name] = percent(
            np.array([part.mean() for part in (covered[labels > 0], covered[labels >= FIRST_LESION], means)])
        )
    return row


def self_check_row(run: Run, denoiser: NetworkDenoiser) -> Row:
    check = self_check(denoiser, run.fitted, run.patlak)
    denoised = run.denoised if denoiser is NETWORK else denoiser(run.fitted, run.patlak)
    true, body = run.lesion_sums(run.true_ki), run.simulation.anatomy.labels > 0
    virtual, real = np.array([check.recovery[name] for name in SIZE_CLASSES]), run.lesion_sums(run.ki(denoised)) / true
    return {
        "accepted": check.accepted,
        "stated gain": check.gain.value and round(check.gain.value, 2),
        "interval": check.gain.interval and " to ".join(f"{end or np.inf:.2f}" for end in check.gain.interval),
        "true gain": round(ki_gain(run.ki(run.fitted), run.ki(denoised), run.true_ki, body), 2),
        "virtual": percent(virtual),
        "true": percent(real),
        "Ki-only": KI_ONLY in check.recovery and round(100 * check.recovery[KI_ONLY]),
        "warnings": len(check.warnings),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    assert isinstance(NETWORK, NetworkDenoiser)
    thirty = Protocol(pass_min=(7 / 3,) * 30)
    scans = {
        "OSEM": ((3.3, 3.6, 3.6), Scan(reconstruction=OSEM)),
        "plain OSEM, noise 3": ((4.5, 4.5, 4.5), Scan(reconstruction=Osem(), noise_level=3)),
        "noise 1/3": ((4.5, 4.5, 4.5), Scan(thirty, noise_level=1 / 3)),
        "noise 3": ((4.5, 4.5, 4.5), Scan(thirty, noise_level=3)),
    }
    coverages, checks = [], []
    for index, (name, (spacing_mm, scan)) in enumerate(scans.items()):
        rng = np.random.default_rng([7_000_003, seed, index])
        simulation = simulate(add_lesions(random_body(rng, spacing_mm, extent_mm=(330, 900)), rng, 120), scan, rng)
        passes = len(simulation.study.pass_numbers)
        for count in (passes, 6, 4):
            chosen = np.linspace(1, passes, count).round().astype(int).tolist()
            run, label = Run(simulation, simulation.study.select(chosen)), {"study": name, "passes": count}
            coverages.append(label | coverage_row(run))
            checks.append(label | {"network": "shipped"} | self_check_row(run, NETWORK))
            if name == "OSEM" and count == 14:
                for fault, method in FAULTS.items():
                    checks.append(label | {"network": fault} | self_check_row(run, with_fault(NETWORK, method)))
    sizes = " / ".join(SIZE_CLASSES)
    for title, rows in (
        ("Truth within 1.96 SD, % (body voxels / lesion voxels / lesion means)", coverages),
        (f"The self-check: lesion recovery, % ({sizes})", checks),
    ):
        print(f"\n{title}\n{pd.DataFrame(rows).to_string(index=False)}")


if __name__ == "__main__":
    main()
