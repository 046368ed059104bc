"""The networks and the whole job on a GPU, and their agreement with float32 on the CPU.

    python benchmarks/gpu.py FOLDER [DEVICE [STUDY [PAPER_WIDTH]]]

The defaults are `cuda`, `reference` and 64. `cpu small 4` tries the benchmark itself where there is no GPU.
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import torch
from full_study import run_job
from studies import study

from pgssd.dicom.reader import read_study
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.kinetics.resolve import resolve_input
from pgssd.models.denoisers import load_denoiser
from pgssd.models.devices import choose_device
from pgssd.models.inference import denoise
from pgssd.models.network import Network
from pgssd.models.paper.networks import FULL_WIDTH, PaperGenerator
from pgssd.models.tiling import Tiling
from pgssd.models.weights_file import SHIPPED, Weights
from pgssd.settings import Settings
from pgssd.study import Study
from pgssd.training.evaluation.metrics import lesion_means
from pgssd.training.evaluation.sets import validation_set

SMALL_CARD_FREE_BYTES = 7e9


def time_network(name: str, network: Network, scanned: Study, patlak: Patlak, device: torch.device) -> None:
    """From the files to denoised voxels in the host's memory, the second time."""
    passes = len(scanned.pass_numbers)
    tiling = Tiling.within_memory(network.bytes_per_voxel(passes), passes, device)
    for _ in range(2):
        start = time.perf_counter()
        denoise(network.to(device).eval(), scanned, patlak, tiling, device)
    print(f"{name:52}{time.perf_counter() - start:7.2f} s", flush=True)


def greatest_lesion_difference(device: str) -> float:
    simulation = validation_set()[1].simulate()
    patlak = Patlak.for_study(simulation.study, simulation.input_function)
    exact = Weights.load(SHIPPED / "pgssd.safetensors").network
    exact.reduced_precision, cpu = False, torch.device("cpu")
    studies = (
        load_denoiser(device=device)(simulation.study, patlak),
        denoise(exact, simulation.study, patlak, Tiling(2**25), cpu),
    )
    found, expected = (lesion_means(fit_maps(one.frames, patlak).ki_per_min, simulation.anatomy) for one in studies)
    return float(np.abs(found / expected - 1).max())


def main(folder: Path, device_name: str = "cuda", study_name: str = "reference", width: int = FULL_WIDTH) -> None:
    device, source = choose_device(device_name), study(folder, study_name)
    print(f"{'DICOM to DICOM':52}{run_job(source, folder / 'output', ['--device', device_name])[0]}")
    shutil.rmtree(folder / "output")
    scanned, shipped = read_study(source, Settings()), Weights.load(SHIPPED / "pgssd.safetensors").network
    patlak = Patlak.for_study(scanned, resolve_input(scanned, scanned, source, Settings()).function)
    time_network("The shipped network", shipped, scanned, patlak, device)
    time_network(f"The paper's generator at width {width}, untrained", PaperGenerator(width), scanned, patlak, device)
    print(f"{'Greatest difference from float32 in a lesion':52}{greatest_lesion_difference(device_name):7.2%}")
    if device.type == "cuda":
        torch.cuda.empty_cache()
        spare = max(int(torch.cuda.mem_get_info(device)[0] - SMALL_CARD_FREE_BYTES), 0)
        ballast = torch.empty(spare, dtype=torch.uint8, device=device)
        time_network("The shipped network, with 7 GB free", shipped, scanned, patlak, device)
        del ballast


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:4], *map(int, sys.argv[4:]))
