"""Running every method on every case."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from pgssd.kinetics.patlak import Patlak
from pgssd.models.denoisers import Denoiser, FilterDenoiser, NetworkDenoiser
from pgssd.models.filters import Gaussian, HyprLR
from pgssd.models.inference import Method
from pgssd.models.weights_file import SHIPPED, Weights
from pgssd.runtime.progress import Progress, silent
from pgssd.training.evaluation.measurement import Fitted, Regions, Rows, measure
from pgssd.training.evaluation.sets import Case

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
    """The filters, the shipped networks and any other weights."""

    def network(path: Path) -> Denoiser:
        return NetworkDenoiser(Weights.load(path), device)

    filters: list[Method] = [Gaussian(), *map(HyprLR, _HYPR_MM)]
    return [
        Contender(CONVENTIONAL, Denoiser(), checked=True),
        *(Contender(str(method), FilterDenoiser(method, device), method == HyprLR()) for method in filters),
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
    """Tables of raw measurements. Each row names its case, the case's role, the number of frames and the method."""
    tables: Rows = defaultdict(list)
    for done, case in enumerate(cases, 1):
        simulation = case.simulate()
        regions = Regions(simulation.anatomy)
        for passes in PASSES:
            study = simulation.study.select(passes)
            patlak = Patlak.for_study(study, simulation.input_function)
            truth = Fitted.of(simulation.truth.select(passes).frames, patlak, regions)
            results = {
                one.name: measure(Fitted.of(one.denoiser(study, patlak).frames, patlak, regions), truth, regions)
                for one in methods
                if one.checked or case.role == "main"
            }
            for method, result in {**results, TRUTH: measure(truth, truth, regions)}.items():
                key = {"case": case.name, "role": case.role, "frames": len(passes), "method": method}
                for name, rows in result.items():
                    tables[name] += [key | row for row in rows]
        progress(done, len(cases))
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}
