"""Logs and progress bars, both on standard error."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pgssd.runtime.progress import Progress


def set_up_logging(level: int) -> None:
    """Log this package alone. Other libraries quote header values in their warnings, so only DEBUG shows those."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("pgssd")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level)
    if level > logging.DEBUG:
        warnings.simplefilter("ignore")
        logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it remarks on its font cache in a read-only home


@contextmanager
def progress_bars() -> Iterator[Callable[[str], Progress]]:
    """A maker of one bar per step. The bars show only on a terminal without a log, and vanish at the end."""
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )

    def add(title: str) -> Progress:
        task = bars.add_task(title, total=None)
        return lambda done, total: bars.update(task, completed=done, total=total)

    if sys.stderr.isatty() and not logging.getLogger("pgssd").isEnabledFor(logging.INFO):
        with bars:
            yield add
    else:
        yield add
