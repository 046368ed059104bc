"""Running every method on every case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.models.denoisers import Denoiser, FilterDenoiser, NetworkDenoiser
from pgssd.models.filters import Gaussian, GuidedNonLocalMeans, HyprLR
from pgssd.models.inference import Method
from pgssd.models.weights_file import SHIPPED, Weights
from pgssd.runtime.progress import Progress, silent
from pgssd.training.evaluation.faint_lesions import measure_faint_lesions
from pgssd.training.evaluation.measurement import Fitted, Regions, Rows, measure
from pgssd.training.evaluation.sets import Case, noise_draws
from pgssd.uncertainty import ki_uncertainty

CONVENTIONAL, TRUTH, DEFAULT = "Conventional", "Noise-free truth", "PG-SSDNet"
PASSES = (tuple(range(1, 15)), (1, 3, 5, 7, 10, 14))
"""The paper's two settings: its frames 6 to 19, and its frames 6, 8, 10, 12, 15 and 19."""

_HYPR_MM = (3, 4, 5, 6, 8, 10)
_COMPARATORS = {
    "Supervised U-Net": "comparators/supervised",
    "CycleGAN": "comparators/cyclegan",
    "SSDNet": "comparators/ssdnet",
    "Paper recipe": "paper",
    "Short run, no ConvLSTM": "comparators/pgssd-no-lstm",
    "Short run": "comparators/pgssd",
}


@dataclass(frozen=True)
class Contender:
    """A named method. One that is `checked` also runs on the lesion-free and range cases."""

    name: str
    denoiser: Denoiser
    checked: bool = False


def contenders(device: torch.device, extra: Sequence[Path] = (), *, comparators: bool = True) -> list[Contender]:
    """Two filters, the default network and any other weights. The `comparators` are more filters and networks."""

    def network(path: Path) -> Denoiser:
        return NetworkDenoiser(Weights.load(path), device)

    checked: list[Method] = [HyprLR(), GuidedNonLocalMeans()]
    filters: list[Method] = [Gaussian(), *map(HyprLR, _HYPR_MM), GuidedNonLocalMeans()] if comparators else checked
    return [
        Contender(CONVENTIONAL, Denoiser(), checked=True),
        *(Contender(str(method), FilterDenoiser(method, device), method in checked) for method in filters),
        *(
            Contender(name, network(SHIPPED / f"{file}.safetensors"))
            for name, file in _COMPARATORS.items()
            if comparators
        ),
        Contender(DEFAULT, network(SHIPPED / "pgssd.safetensors"), checked=True),
        *(Contender(f"Weights {index}", network(path), checked=True) for index, path in enumerate(extra, 1)),
    ]


def compare(
    cases: Sequence[Case], methods: Sequence[Contender], progress: Progress = silent
) -> dict[str, pd.DataFrame]:
    """Tables of raw measurements. Each row names its case, that case's role, the frames, the draw and the method."""
    tables: Rows = defaultdict(list)
    for done, case in enumerate(cases, 1):
        for key, result in _measure_case(case, [one for one in methods if one.checked or case.role == "main"]):
            for name, rows in result.items():
                tables[name] += [{"case": case.name, "role": case.role} | key | row for row in rows]
        progress(done, len(cases))
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}


def _measure_case(case: Case, methods: Sequence[Contender]) -> Iterator[tuple[dict[str, Any], Rows]]:
    simulation = case.simulate()
    regions = Regions(simulation.anatomy)
    for passes in PASSES:
        scanned, noise_free = simulation.study.select(passes), simulation.truth.select(passes)
        patlak = Patlak.for_study(scanned, simulation.input_function)
        truth = Fitted.of(noise_free.frames, patlak, regions)
        background_ki = fit_maps(simulation.background.select(passes).frames, patlak).ki_per_min
        for draw, study in enumerate(noise_draws(scanned, noise_free, patlak, case.draws), 1):
            key, conventional = {"frames": len(passes), "draw": draw}, Fitted.of(study.frames, patlak, regions)
            for one in methods:
                denoised = one.denoiser(study, patlak)
                found = conventional if denoised is study else Fitted.of(denoised.frames, patlak, regions)
                result = measure(found, truth, regions)
                if one.checked and case.faint_lesions:
                    errors = ki_uncertainty(study, denoised, patlak, conventional.ki, found.ki)
                    result |= measure_faint_lesions(found.ki, truth.ki, background_ki, errors, simulation.anatomy)
                yield key | {"method": one.name}, result
        yield {"frames": len(passes), "draw": 1, "method": TRUTH}, measure(truth, truth, regions)
