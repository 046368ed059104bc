"""The share of training's time that goes on fetching patches.

    python benchmarks/data_wait.py CACHE [DEVICE]

CACHE is the `--cache` of an earlier `pgssd train`. The cold run first drops its files from the page cache, as happens
to a cohort that is larger than memory.
"""

import os
import sys
import time
from pathlib import Path

from pgssd.models.devices import choose_device
from pgssd.models.pgssdnet.network import PGSSDNet
from pgssd.training.data.cohort import Subject
from pgssd.training.processes import Processes
from pgssd.training.settings import TrainingSettings
from pgssd.training.trainer import Trainer

STEPS = 100


def main(cache: Path, device: str = "auto") -> None:
    files = sorted(cache.glob("*/frames.npy"))
    subjects = [Subject.open(file.parent) for file in files]
    for file in files:
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    for state in ("cold", "warm"):
        trainer = Trainer(PGSSDNet(), subjects, TrainingSettings.of(), Processes(choose_device(device)))
        start = time.perf_counter()
        for _ in range(STEPS):
            trainer.step()
        seconds = time.perf_counter() - start
        print(f"{state}: {seconds / STEPS:.3f} s a step, {trainer.seconds_waited / seconds:.1%} of it waiting for data")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
