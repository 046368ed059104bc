"""`monai-deploy exec APP`, which the MONAI Deploy App SDK no longer ships. It only starts the application."""

import os
import sys
from pathlib import Path

from pgssd.app.process import clean_exit
from pgssd.errors import Refusal

USAGE = """Usage: monai-deploy exec APP -i DIR -o DIR [-m WEIGHTS] [OPTIONS]

Run the MONAI Deploy application in the folder or file APP. `monai-deploy exec APP --help` lists its options."""


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help"] | ["exec", "-h" | "--help"]:
            print(USAGE)
        case ["exec", application, *arguments] if not application.startswith("-"):
            with clean_exit():
                _execute(Path(application), arguments)
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(2)


def _execute(application: Path, arguments: list[str]) -> None:
    if not (application.is_file() or (application / "__main__.py").is_file()):
        raise Refusal(
            f"There is no application at {application}. Give the path of its folder; "
            f"that of pgssd is {Path(__file__).resolve().parent}."
        )
    os.execv(sys.executable, [sys.executable, str(application.absolute()), *arguments])
