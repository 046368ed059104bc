"""What the stages of one job share."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Literal

from numpy.typing import ArrayLike

from pgssd.dicom.reading.scan import FolderScan
from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak
from pgssd.models.denoisers import Denoiser, load_denoiser
from pgssd.runtime.progress import Progress, silent
from pgssd.runtime.staging import staged
from pgssd.settings import Settings
from pgssd.study import Study

Adapt = Callable[[Denoiser, Study, Patlak, int, Progress], Denoiser]
"""Fine-tunes a network on a study for a number of steps, as `pgssd.training.adapt.adapt` does."""

Display = Callable[[str], Progress]
"""Called with the title of each step as it begins. It returns where that step reports its progress."""

RECORD_NAME = "result.json"

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Job:
    """One study on its way through the stages. `samples` are the times and values of plasma that is given as arrays.

    `failures` say why the maps are not what was asked for, or not to be measured on. `warnings` ask for a look.
    """

    settings: Settings
    denoiser: Denoiser
    adapt: Adapt | None
    display: Display | None
    input: Path | None = None
    samples: tuple[ArrayLike, ArrayLike] | None = None
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    cancelled: Event = field(default_factory=Event)

    @property
    def verdict(self) -> Literal["pass", "warn", "fail"]:
        return "fail" if self.failures else "warn" if self.warnings else "pass"

    def note(self, warnings: Iterable[str], failures: Iterable[str]) -> None:
        self.warnings.extend(warnings)
        self.failures.extend(failures)

    @contextmanager
    def step(self, title: str) -> Iterator[Progress]:
        """Show, log and time a step. Once the job is cancelled, the step ends at its next report of progress."""
        show = self.display(title) if self.display else silent

        def progress(done: int, total: int) -> None:
            if self.cancelled.is_set():
                raise CancelledError
            show(done, total)

        logger.info("%s", title)
        start = time.perf_counter()
        yield progress
        progress(1, 1)
        self.seconds[title] = round(time.perf_counter() - start, 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class FolderJob(Job):
    """A job from files to files. The last stage writes to `staging`, which becomes `output`."""

    input: Path = field()
    output: Path
    staging: Path
    scan: FolderScan | None


def prepare_denoiser(settings: Settings, adapt: Adapt | None) -> Denoiser:
    if settings.adapt and not adapt:
        raise Refusal("The setting `adapt` needs the trainer. Pass `adapt=pgssd.training.adapt.adapt` as well.")
    return load_denoiser(settings.denoiser, weights=settings.weights, device=settings.device)


@contextmanager
def open_job(
    input: Path,
    output: Path,
    settings: Settings,
    *,
    adapt: Adapt | None = None,
    display: Display | None = None,
    scan: FolderScan | None = None,
) -> Iterator[FolderJob]:
    """Claim the output folder and load the denoiser, so that either stops the job before the study is read.

    `scan` is a scan of `input` that the caller has begun.
    """
    with staged(output) as staging:
        denoiser = prepare_denoiser(settings, adapt)
        yield FolderJob(settings, denoiser, adapt, display, input=input, output=output, staging=staging, scan=scan)
        if not (staging / RECORD_NAME).exists():
            raise RuntimeError("The job was closed before its last stage had ended, so it leaves no results.")
