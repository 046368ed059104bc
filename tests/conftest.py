import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import analytic_study


@pytest.fixture(scope="session")
def repository() -> Path:
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def analytic_folder(tmp_path_factory) -> Path:
    """The study of `analytic_study`, with its blood file. Tests must not change it."""
    return analytic_study.write_study(tmp_path_factory.mktemp("analytic") / "study")


@pytest.fixture(scope="session")
def command():
    """Runs one of this environment's programs, as in `command("pgssd", "inspect", folder)`."""

    def run(program, *arguments, **options) -> subprocess.CompletedProcess[str]:
        line = [Path(sys.executable).with_name(program), *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def tool():
    """Runs another party's program, and gives all that it printed."""

    def run(program, *arguments, check=True):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
        done = subprocess.run([program, *map(str, arguments)], capture_output=True, check=check)
        return (done.stdout + done.stderr).decode(errors="replace")

    return run
