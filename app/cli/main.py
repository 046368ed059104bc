"""The `pgssd` command. Each command imports what it needs when it runs, which keeps `--help` quick."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from pgssd import __version__
from pgssd.app.cli.batch import batch
from pgssd.app.cli.evaluate import evaluate
from pgssd.app.cli.options import Config, with_settings
from pgssd.app.cli.pbif import build
from pgssd.app.cli.run import run
from pgssd.app.cli.serve import serve
from pgssd.app.cli.simulate import simulate
from pgssd.app.cli.terminal import set_up_logging
from pgssd.app.cli.train import train
from pgssd.app.process import clean_exit, printable
from pgssd.bids.finding import find_image
from pgssd.dicom.options import ReadOptions
from pgssd.own_settings import settings_for

cli = typer.Typer(
    help="Denoised frames and Patlak Ki maps from dynamic whole-body FDG PET. For research use only.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
pbif = typer.Typer(help="A site's own population input function.", no_args_is_help=True)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pgssd {__version__}")
        raise typer.Exit


@cli.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    set_up_logging(logging.WARNING)


@with_settings(ReadOptions.model_fields)
def inspect(
    folder: Annotated[Path, typer.Argument(help="A folder of DICOM, or a PET-BIDS image or its folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: Config = None,
    **options: object,
) -> None:
    """Show what a folder holds and what would be used.

    Lists the passes, what is left out, and the tag or field behind each time and unit. Works on static PET too.
    """
    settings = settings_for(folder, config, options)
    from pgssd.dicom.reading.inspection import describe, inspect_folder

    if image := find_image(folder):
        from pgssd.bids.inspection import inspect_image

        found = inspect_image(image, settings)
    else:
        found = inspect_folder(folder, settings)
    print(json.dumps(found, indent=2) if as_json else printable(describe(found)))


def demo(output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")]) -> None:
    """Run on a simulated study and print Ki against the truth."""
    from pgssd.app.cli.demo import run_demo

    run_demo(output)


for _command in (run, inspect, demo, batch, serve, train, simulate, evaluate):
    cli.command()(_command)
pbif.command()(build)
cli.add_typer(pbif, name="pbif")


def main(arguments: Sequence[str] | None = None) -> None:
    with clean_exit():
        cli(arguments, prog_name="pgssd")
