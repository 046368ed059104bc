"""The container's entry point: any `pgssd` command, `run` by default, and a MAP's `show` and `extract`."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from pgssd.app.cli.main import cli, main
from pgssd.app.process import printable
from pgssd.errors import Refusal
from pgssd.runtime.staging import writing_to

_MANIFESTS = {"app.json": "HOLOSCAN_APP_MANIFEST_PATH", "pkg.json": "HOLOSCAN_PKG_MANIFEST_PATH"}
_EXPORTS = {
    "app": ["HOLOSCAN_APPLICATION"],
    "config": ["HOLOSCAN_CONFIG_PATH", *_MANIFESTS.values()],
    "models": ["HOLOSCAN_MODEL_PATH"],
    "docs": ["HOLOSCAN_DOCS"],
}


def show() -> None:
    """Print the package's manifests, as one JSON object."""
    manifests = {name: json.loads(Path(os.environ[variable]).read_text()) for name, variable in _MANIFESTS.items()}
    print(json.dumps(manifests, indent=2))


def extract(
    folder: Annotated[Path, typer.Argument(help="A mounted folder.")] = Path("/var/run/holoscan/export"),
) -> None:
    """Copy out the package's app, config, models and docs.

    If the folder has subfolders of those names, only they are filled.
    """
    if not folder.is_dir():
        raise Refusal(f"There is no folder {folder} to extract to. Mount one there.")
    for part in [part for part in _EXPORTS if (folder / part).is_dir()] or _EXPORTS:
        with writing_to(folder / part):
            for variable in _EXPORTS[part]:
                source = Path(os.environ[variable])
                _copy(source, folder / part if source.is_dir() else folder / part / source.name)
        print(printable(f"Wrote {folder / part}"))


def _copy(source: Path, target: Path) -> None:
    """Unlike `copytree`, this sets no modes or times, which only the owner of a mount point may do."""
    if source.is_dir():
        for entry in source.iterdir():
            if entry.name != "__pycache__":
                _copy(entry, target / entry.name)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def with_default_command(arguments: list[str]) -> list[str]:
    """Options without a command belong to `run`."""
    named = arguments and (not arguments[0].startswith("-") or arguments[0] in ("-h", "--help", "--version"))
    return arguments if named else ["run", *arguments]


if __name__ == "__main__":
    for command in (show, extract):
        cli.command()(command)
    main(with_default_command(sys.argv[1:]))
