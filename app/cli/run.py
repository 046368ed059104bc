"""`pgssd run`: the main job, through the MONAI Deploy application."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from pgssd.app.cli.options import Config, with_settings
from pgssd.app.cli.terminal import progress_bars, set_up_logging
from pgssd.app.process import import_monai_deploy, loading_modules, printable
from pgssd.errors import Refusal
from pgssd.own_settings import find_settings, settings_for
from pgssd.settings import NETWORKS, Settings


def _parse_level(name: str) -> int:
    if name.upper() not in logging.getLevelNamesMapping():
        raise typer.BadParameter("Choose DEBUG, INFO, WARN or ERROR.")
    return logging.getLevelNamesMapping()[name.upper()]


@with_settings(sorted(Settings.model_fields, key=lambda name: name not in Settings.__annotations__))  # its own first
def run(
    input: Annotated[
        Path,
        typer.Option(
            "--input", "-i", metavar="PATH", envvar="HOLOSCAN_INPUT_PATH", help="One study: DICOM or PET-BIDS."
        ),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", envvar="HOLOSCAN_OUTPUT_PATH", help="A new or empty folder."),
    ],
    config: Config = None,
    log_level: Annotated[
        str, typer.Option("--log-level", "-l", metavar="LEVEL", help="DEBUG, INFO, WARN or ERROR.")
    ] = "WARN",
    workdir: Annotated[Path | None, typer.Option("--workdir", "-w", hidden=True)] = None,  # MONAI Deploy passes it
    **options: object,
) -> None:
    """Denoise a study and write its Ki maps."""
    set_up_logging(_parse_level(log_level))
    settings = settings_for(input, config, options)
    if own := find_settings(input):
        print(printable(f"Using the study's own settings in {own}"))
    record = run_application(input, output, with_mounted_weights(settings))
    from pgssd.models.ki_gain import KiGain

    fit, check = record["fit"], record["self_check"]
    gain = KiGain(check["ki_gain"], check["ki_gain_interval"], check["ki_gain_unknown"])
    print(
        printable(
            f"Fitted {len(fit['passes'])} of {record['input']['passes']} passes, "
            f"{fit['start_min']:.1f} to {fit['end_min']:.1f} min after injection.\n"
            f"Input function: {record['input_function']['description']}\n"
            f"Denoiser: {record['denoiser']['description']}{', rejected' * (not check['accepted'])}\n"
            f"{gain}\n"
            f"Wrote {', '.join([*record['series'], *record['files']])} and result.json to {output}\n"
            f"Verdict: {record['verdict']}. See report.pdf.\n"
            f"{record['intended_use']}"
        )
    )


def run_application(input: Path, output: Path, settings: Settings, *, warnings: Sequence[str] = ()) -> dict[str, Any]:
    """Run the job with progress bars, print its warnings and return its record. It starts with `warnings`."""
    with progress_bars() as display, ExitStack() as stack:
        loading = display("Loading")
        with loading_modules():
            from pgssd.dicom.reading.scan import FolderScan

            scan = stack.enter_context(FolderScan(input))  # other processes read the headers while the rest loads
            import_monai_deploy()
            from pgssd.app.application import PgssdApplication
            from pgssd.pipeline.job import Adapt, open_job

            adapt: Adapt | None = None
            if settings.adapt:
                from pgssd.training.adapt import adapt
        with open_job(input, output, settings, adapt=adapt, display=display, scan=scan) as job:
            job.warnings.extend(warnings)
            loading(1, 1)
            record = PgssdApplication(job).execute()
    for label, key in (("Failed check", "failures"), ("Warning", "warnings")):
        for reason in record[key]:
            print(f"{label}: {printable(reason)}", file=sys.stderr)
    return record


def with_mounted_weights(settings: Settings) -> Settings:
    """A package's model folder supplies the network's weights, unless it has none or the settings name others.

    It holds one weights file, or else a folder per network and nothing beside them.
    """
    mounted = os.environ.get("HOLOSCAN_MODEL_PATH")
    if not mounted or settings.weights or settings.denoiser not in NETWORKS:
        return settings
    path = Path(mounted)
    try:
        if path.is_dir() and {entry.name for entry in path.iterdir()} <= set(NETWORKS):
            path /= settings.denoiser
            if not path.exists():
                return settings
    except OSError as error:
        raise Refusal(f"The model folder {mounted} cannot be read: {error.strerror}. Let this user read it.") from None
    return settings.model_copy(update={"weights": path})
