"""`pgssd batch`: the job for each study of a cohort."""

from pathlib import Path
from typing import Annotated

import typer

from pgssd.app.cli.options import Config, with_settings
from pgssd.app.unattended import SHARED_FIELDS, shared_settings


@with_settings(SHARED_FIELDS)
def batch(
    input: Annotated[Path, typer.Option("--input", "-i", metavar="DIR", help="A folder per study.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A batch there is resumed.")],
    config: Config = None,
    **options: object,
) -> None:
    """Run every study in a folder, and write a table of the outcomes.

    A study's blood file, and a settings.yaml for it alone, go in its own folder.
    """
    settings = shared_settings(config, options)
    from pgssd.app.batch import run_batch

    run_batch(input, output, settings)
