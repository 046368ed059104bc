"""Sending each outcome until the archive has all of it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from pgssd.app.service.outcomes import Outcome
from pgssd.app.service.sending.archive import Archive, Undelivered
from pgssd.app.service.spool import Spool

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.5, 60.0

logger = logging.getLogger(__name__)


@dataclass
class Courier:
    """Each outcome has its own wait between attempts, so one that the archive refuses holds up no other."""

    spool: Spool
    archive: Archive
    _retries: dict[Outcome, tuple[float, float]] = field(default_factory=dict)

    def step(self) -> None:
        for study in self.spool.studies():
            for outcome in study.outcomes:
                due, wait_s = self._retries.get(outcome, (0, _FIRST_WAIT_S))
                if outcome.delivered or time.monotonic() < due:
                    continue
                try:
                    self._deliver(outcome)
                except Exception as error:
                    problem = str(error) if isinstance(error, Undelivered) else f"Sending failed with {error!r}."
                    if problem != outcome.problem:
                        logger.warning("Study %s is not delivered, and will be sent again. %s", study.key, problem)
                        outcome.note_problem(problem)
                    self._retries[outcome] = (time.monotonic() + wait_s, min(2 * wait_s, _LONGEST_WAIT_S))
                else:
                    self._retries.pop(outcome, None)
                    logger.info("Study %s is delivered to %s.", study.key, self.archive.name)

    def _deliver(self, outcome: Outcome) -> None:
        if paths := outcome.unsent():
            with outcome.journal.open("ab", buffering=0) as journal:
                for path in self.archive.send(paths):
                    with suppress(OSError):  # delivery is what frees a full disk
                        journal.write(f"{outcome.line(path)}\n".encode())
        outcome.mark_delivered()
