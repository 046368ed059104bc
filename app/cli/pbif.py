"""`pgssd pbif build`: a site's own population input function."""

from pathlib import Path
from typing import Annotated

import typer

from pgssd.app.cli.options import Config, with_settings
from pgssd.app.process import printable
from pgssd.settings import load_settings


@with_settings(("blood_delay_s", "blood_decay", "plasma_to_blood"))
def build(
    blood_files: Annotated[list[Path], typer.Argument(help="One blood file per subject, sampled from injection.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The template to write, as JSON.")],
    tracer: Annotated[
        str, typer.Option(metavar="NAME", help="The tracer, as `pgssd inspect` names it: NaF, Ga-68 PSMA-11.")
    ] = "FDG",
    config: Config = None,
    **options: object,
) -> None:
    """Average blood files into a template for `pgssd run --pbif`."""
    settings = load_settings(config, options)
    from pgssd.kinetics.template import build_template, by_subject
    from pgssd.study.tracers import tracer_name

    summary = build_template(blood_files, output, settings, tracer=tracer_name(tracer))
    error = summary["leave_one_out_ki_error_percent"]
    lines = [
        f"Wrote {output}: {summary['subjects']} subjects, to {summary['end_min']:g} min.",
        "Error of grey-matter Ki when a template of the others stands in for a subject's own blood:",
        *(
            f"{percent:+7.1f}%  {files[0]}"
            for percent, files in zip(error["each"], by_subject(blood_files), strict=True)
        ),
        f"Mean absolute error {error['mean_absolute']:.1f}%, worst {error['worst']:+.1f}%.",
    ]
    print(printable("\n".join(lines)))
