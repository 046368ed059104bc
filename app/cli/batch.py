"""`pgssd batch`: the job for each study of a cohort."""

from pathlib import Path
from typing import Annotated

import typer

from pgssd.app.cli.options import Config, with_settings
from pgssd.app.unattended import SHARED_FIELDS, shared_settings
from pgssd.errors import Refusal
from pgssd.own_settings import settings_in


@with_settings(SHARED_FIELDS)
def batch(
    input: Annotated[Path, typer.Option("--input", "-i", metavar="DIR", help="A folder per study, or a BIDS dataset.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A batch there is resumed.")],
    config: Config = None,
    **options: object,
) -> None:
    """Run every study in a folder, and write a table of the outcomes.

    A study's blood file, and a settings.yaml for it alone, go in its own folder. A settings.yaml at the top of
    the input stands for --config.
    """
    configs = {file.resolve(): file for file in (*settings_in(input), *filter(None, [config]))}
    if len(configs) > 1:
        raise Refusal(
            f"{' and '.join(map(str, configs.values()))} would each apply to every study. Merge them into one file."
        )
    settings = shared_settings(next(iter(configs.values()), None), options)
    from pgssd.app.batch import run_batch

    run_batch(input, output, settings)
