"""How the time and memory of `pgssd run` grow with the study, beside the pydicom loop.

    python benchmarks/scaling.py FOLDER [OPTIONS OF pgssd run]

FOLDER needs 35 GB, and keeps the studies. On those with over 10,000 files, the loop is timed on a share of the files
and scaled up. The last four columns are relative to the reference study.
"""

import math
import shutil
import sys
from pathlib import Path

from full_study import run_job, run_loop
from studies import study

_LOOP_FILES = 10_000


def main(folder: Path, options: list[str]) -> None:
    output, reference = folder / "output", None
    print(f"{'Study':44}{'pgssd run':47}Denoised  Loop, s  Ratio  Voxels   Files    Time  Memory")
    for name in ("reference", "tenth", "many-files", "total-body"):
        source = study(folder, name)
        job, record = run_job(source, output, options)
        shape = [record["input"]["passes"], *record["input"]["shape"]]
        files = shape[0] * shape[1]
        step = math.ceil(files / _LOOP_FILES)
        loop_seconds = run_loop(source, output, step).seconds * step
        figures = (math.prod(shape), files, job.seconds, job.peak_gib)
        reference = reference or figures
        print(
            f"{name:12}{' x '.join(map(str, shape)):30}{job}     {record['denoised']!s:8}{loop_seconds:9.1f}"
            f"{job.seconds / loop_seconds:7.2f}",
            *(f"{own / base:7.2f}" for own, base in zip(figures, reference, strict=True)),
            flush=True,
        )
    shutil.rmtree(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
