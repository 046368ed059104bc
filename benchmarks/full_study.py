"""Time and peak memory of `pgssd run` on a study of the paper's size, beside a plain pydicom loop.

    python benchmarks/full_study.py FOLDER [OPTIONS OF pgssd run]

The two take turns, and each is timed from its start to its exit. FOLDER needs 8 GB, and keeps the study.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from studies import study
from usage import PGSSD, Usage, measure, prepare

ROUNDS = 3


def run_job(source: Path, output: Path, options: list[str]) -> tuple[Usage, dict[str, Any]]:
    """The job's usage and its record."""
    prepare(source, output)
    usage = measure(PGSSD, "run", "-i", source, "-o", output, *options)
    return usage, json.loads((output / "result.json").read_text())


def run_loop(source: Path, output: Path, step: int = 1) -> Usage:
    prepare(source, output)
    return measure(sys.executable, Path(__file__).with_name("pydicom_loop.py"), source, output, step)


def main(folder: Path, options: list[str]) -> None:
    source, output, jobs, loops = study(folder, "reference"), folder / "output", [], []
    for _ in range(ROUNDS):
        jobs.append(run_job(source, output, options))
        print(f"pgssd run     {jobs[-1][0]}", flush=True)
        loops.append(run_loop(source, output))
        print(f"pydicom loop  {loops[-1]}", flush=True)
    shutil.rmtree(output)
    (job, record), loop = sorted(jobs, key=lambda one: one[0])[ROUNDS // 2], sorted(loops)[ROUNDS // 2]
    print(f"\nThe median run. Denoised: {record['denoised']}. Verdict: {record['verdict']}.")
    for step, seconds in {**record["seconds"], "Start and exit": job.seconds - sum(record["seconds"].values())}.items():
        print(f"{seconds:6.2f} s  {step}")
    print(f"\nMedians: {job.seconds:.1f} s against {loop.seconds:.1f} s, a ratio of {job.seconds / loop.seconds:.2f}")
    print(f"Peak memory of all processes, in any round: {max(one.peak_gib for one, _ in jobs):.2f} GiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
