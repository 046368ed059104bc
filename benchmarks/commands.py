"""Every command and the Python interface, on a small and a large input, from start to exit.

    python benchmarks/commands.py FOLDER [WORD...]

With words, only the cases whose name has one of them. The large study is a hospital's kind of export: 17 series of
350 x 220 x 220 in JPEG-LS, with noise in the air, motion, and no blood file. The small one is 8 x 90 x 168 x 168.
"""

import shutil
import sys
from pathlib import Path

from studies import study
from usage import PGSSD, measure, prepare

_PYTHON_JOB = "import sys; from pgssd.pipeline.sequence import run; run(*sys.argv[1:])"
_HELP_ROUNDS = 5


def cohort(folder: Path, source: Path, count: int) -> Path:
    """A folder of studies, each a link to the same one."""
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / f"study-{number}").symlink_to(source.absolute())
    return folder


def blood_files(folder: Path, source: Path, count: int) -> list[Path]:
    """One curve at different levels, and with different tails."""
    folder.mkdir(parents=True)
    header, *lines = source.read_text().splitlines()
    samples = [tuple(map(float, line.split(","))) for line in lines]
    for number in range(count):
        rows = (f"{time},{value * (1 + number / count) * 0.998 ** (time * number / count)}" for time, value in samples)
        (folder / f"{number}.csv").write_text("\n".join([header, *rows]))
    return sorted(folder.iterdir())


def cases(folder: Path, inputs: Path, output: Path) -> dict[str, tuple[object, ...]]:
    small, large, to = study(folder, "small"), study(folder, "hospital"), ("-o", output / "result")
    few, many = (blood_files(inputs / f"blood-{count}", small / "blood.csv", count) for count in (3, 100))
    one, four = (cohort(inputs / f"cohort-{count}", small, count) for count in (1, 4))
    return {
        "inspect, small": (PGSSD, "inspect", small),
        "inspect, large": (PGSSD, "inspect", large),
        "run, small": (PGSSD, "run", "-i", small, *to),
        "run, large": (PGSSD, "run", "-i", large, *to),
        "python, small": (sys.executable, "-c", _PYTHON_JOB, small, to[1]),
        "python, large": (sys.executable, "-c", _PYTHON_JOB, large, to[1]),
        "batch, 1 small study": (PGSSD, "batch", "-i", one, *to),
        "batch, 4 small studies": (PGSSD, "batch", "-i", four, *to),
        "pbif build, 3 files": (PGSSD, "pbif", "build", *few, *to),
        "pbif build, 100 files": (PGSSD, "pbif", "build", *many, *to),
        "demo": (PGSSD, "demo", *to),
        "simulate, 4 passes at 8 mm": (PGSSD, "simulate", "--voxel-mm", 8, "--passes", 4, *to),
        "simulate, paper protocol at 4 mm": (PGSSD, "simulate", "--paper-protocol", *to),
        "train, 5 steps on 1 small study": (PGSSD, "train", "--data", one, "--steps", 5, *to),
        "train, 20 steps on 2 simulations": (PGSSD, "train", "--studies", 2, "--steps", 20, *to),
        "evaluate --quick": (PGSSD, "evaluate", "--quick", *to),
    }


def main(folder: Path, words: list[str]) -> None:
    inputs, output = folder / "inputs", folder / "output"
    shutil.rmtree(inputs, ignore_errors=True)
    print(
        f"{'--help, the median':36}{sorted(measure(PGSSD, '--help') for _ in range(_HELP_ROUNDS))[_HELP_ROUNDS // 2]}"
    )
    for name, command in cases(folder, inputs, output).items():
        if not words or any(word in name for word in words):
            prepare(study(folder, "hospital" if "large" in name else "small"), output)
            output.mkdir()
            print(f"{name:36}{measure(*command)}", flush=True)
    for made in (inputs, output):
        shutil.rmtree(made, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
