"""Sending each outcome until the archive has all of it that it takes."""

import logging
import shutil
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import dcmread
from pydicom.uid import EncapsulatedPDFStorage, PositronEmissionTomographyImageStorage

from pgssd.app.service import durable
from pgssd.app.service.log import describe_fault
from pgssd.app.service.outcomes import Outcome
from pgssd.app.service.sending.archive import Archive, Undelivered, encodings
from pgssd.app.service.spool import Spool, SpooledStudy

_FIRST_WAIT_S, _LONGEST_WAIT_S, _LONGEST_WAIT_ONCE_DELIVERED_S = 0.5, 60.0, 3600.0
_MAX_AT_ONCE, _MAX_RETRIES_AT_ONCE = 16, 8
_REFUSALS_TO_BELIEVE = 3

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Delivery:
    """The attempts at one outcome. `refusals` counts those at which the archive refused a file, or stopped at it."""

    key: str
    outcome: Outcome
    archive: Archive
    drafts: Path
    attempts: int = 0
    due: float = 0.0
    refusals: Counter[Path] = field(default_factory=Counter)

    def attempt(self) -> None:
        try:
            try:
                self._send(self._unsent())
            except Undelivered as undelivered:
                self.refusals.update(undelivered.refused)
                self._make_do(str(undelivered))
            else:
                self.outcome.mark_delivered(whole=True)
                logger.info("Study %s is delivered to %s.", self.key, self.archive.name)
        except Exception as error:
            self._note(f"Sending failed: {describe_fault(error)}")
        longest_s = _LONGEST_WAIT_ONCE_DELIVERED_S if self.outcome.delivered else _LONGEST_WAIT_S
        self.due = time.monotonic() + min(_FIRST_WAIT_S * 2 ** min(self.attempts - 1, 20), longest_s)

    def _is_refused(self, path: Path) -> bool:
        return self.refusals[path] >= _REFUSALS_TO_BELIEVE

    def _unsent(self) -> list[Path]:
        """What the archive refuses goes last, since it may end the attempt. Pages stand in for the PDF."""
        paths = sorted(self.outcome.unsent(), key=self._is_refused)
        pages_refused = any(self._is_refused(path) for path in paths if path.parent == self.outcome.pages)
        if self.outcome.pages.exists() and not pages_refused:
            return [path for path, (sop_class, _) in encodings(paths).items() if sop_class != EncapsulatedPDFStorage]
        return paths

    def _send(self, paths: list[Path]) -> None:
        if paths:
            with self.outcome.journal.open("ab", buffering=0) as journal:
                for path in self.archive.send(paths):
                    with suppress(OSError):  # delivery is what frees a full disk
                        journal.write(f"{self.outcome.line(path)}\n".encode())

    def _make_do(self, problem: str) -> None:
        """Send pages for a refused PDF, and go without any other refused object but an image, which is the result."""
        left = {path: sop_class for path, (sop_class, _) in encodings(self._unsent()).items()}
        reports = [path for path in left if left[path] == EncapsulatedPDFStorage and self._is_refused(path)]
        if reports and not self.outcome.pages.exists():
            self._add_pages(*reports)
            logger.warning("The archive takes no PDF for study %s, and gets its pages as images.", self.key)
        elif left and all(map(self._is_refused, left)) and PositronEmissionTomographyImageStorage not in left.values():
            names = ", ".join(sorted({sop_class.name for sop_class in left.values()}))
            self._note(f"The archive refuses {names}. That is offered again until the study is removed.")
            self.outcome.mark_delivered(whole=False)
        else:
            self._note(problem)

    def _add_pages(self, report: Path) -> None:
        from pgssd.dicom.writing.secondary_capture import write_pages  # most archives never need it

        draft = self.drafts / f"pages-{self.key}-{self.outcome.folder.name}"
        shutil.rmtree(draft, ignore_errors=True)
        write_pages(dcmread(report), draft)
        durable.publish(draft, self.outcome.pages)

    def _note(self, problem: str) -> None:
        if problem != self.outcome.problem:
            logger.warning("Study %s has files left to send. %s", self.key, problem)
            self.outcome.note_problem(problem)


class Sender:
    """Each outcome has its own thread and its own waits, so one that the archive stalls on holds up no other."""

    def __init__(self, spool: Spool, archive: Archive) -> None:
        self._spool, self._archive, self._lock = spool, archive, threading.Lock()
        self._waiting: list[Delivery] = []
        self._running: dict[threading.Thread, Delivery] = {}
        for study in spool.studies():
            for outcome in study.outcomes:
                if outcome.pending:
                    self.add(study, outcome)

    def add(self, study: SpooledStudy, outcome: Outcome) -> None:
        with self._lock:
            self._waiting.append(Delivery(study.key, outcome, self._archive, self._spool.work))

    def step(self) -> None:
        """Start the attempts that are due. Retries never take all the places, so a new outcome finds one."""
        with self._lock:
            for thread in [thread for thread in self._running if not thread.is_alive()]:
                self._waiting.append(self._running.pop(thread))
            left = (one for one in self._waiting if one.outcome.pending)
            self._waiting = sorted(left, key=lambda one: one.due)
            for delivery in [one for one in self._waiting if one.due <= time.monotonic()]:
                retries = sum(one.attempts > 1 for one in self._running.values())
                if len(self._running) >= _MAX_AT_ONCE or (delivery.attempts and retries >= _MAX_RETRIES_AT_ONCE):
                    break
                delivery.attempts += 1
                thread = threading.Thread(target=delivery.attempt, daemon=True)
                thread.start()
                self._running[thread] = delivery
                self._waiting.remove(delivery)
