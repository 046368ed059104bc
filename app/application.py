"""The MONAI Deploy application."""

import signal
import threading
from concurrent.futures import FIRST_COMPLETED, wait
from itertools import pairwise
from typing import Any

import pgssd.operators  # noqa: F401  (readies the process, so it comes before MONAI Deploy)

# isort: split
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application

from pgssd import __version__
from pgssd.app.process import STOP_SIGNALS
from pgssd.operators.base import Run
from pgssd.operators.stages import (
    DenoiseOperator,
    InputFunctionOperator,
    MotionOperator,
    PatlakFitOperator,
    ReadStudyOperator,
    RegionsOperator,
    WriteResultsOperator,
)
from pgssd.pipeline.job import FolderJob

_CANCEL_SECONDS = 2.0


class PgssdApplication(Application):
    """Dynamic FDG PET in; denoised frames and Patlak maps out.

    >>> with open_job(Path("study"), Path("results"), Settings()) as job:
    ...     record = PgssdApplication(job).execute()
    """

    def __init__(self, job: FolderJob) -> None:
        super().__init__(["pgssd"])
        self.name, self.version = "pgssd", __version__
        self._run = Run(job)

    def compose(self) -> None:
        pipeline = (
            ReadStudyOperator(self, self._run, CountCondition(self, 1)),
            MotionOperator(self, self._run),
            InputFunctionOperator(self, self._run),
            DenoiseOperator(self, self._run),
            PatlakFitOperator(self, self._run),
            RegionsOperator(self, self._run),
            WriteResultsOperator(self, self._run),
        )
        for source, target in pairwise(pipeline):
            self.add_flow(source, target, {(source.emits, target.receives)})

    def execute(self) -> dict[str, Any]:
        """Run the graph and return the job's record, or raise what stopped it.

        Holoscan takes over the stop signals as the graph starts, and answers them by killing the process, with
        results half written. So the graph runs in another thread while this one takes the signals back.
        """
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        graph = self.run_async()
        try:
            wait([self._run.started, graph], return_when=FIRST_COMPLETED)
            if threading.current_thread() is threading.main_thread():
                for number, handler in handlers.items():
                    signal.signal(number, handler)
            graph.result()
        finally:
            self._run.job.cancelled.set()
            wait([graph], _CANCEL_SECONDS)
        if not self._run.outcome.done():
            raise KeyboardInterrupt("Holoscan stopped the graph as it started.")
        return self._run.outcome.result()
