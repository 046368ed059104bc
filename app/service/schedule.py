"""Which studies are to be looked at, and when."""

import time
from dataclasses import dataclass, replace
from threading import RLock

from pgssd.app.service.screening import Screening, is_listed
from pgssd.app.service.spool import SpooledStudy
from pgssd.app.service.transfers import Transfers

WAITING = ("waiting", "Its turn comes when nothing has arrived for the quiet time.")
WITHHELD = "withheld"


@dataclass(frozen=True)
class Turn:
    """A study that was last heard of at `heard`, on the monotonic clock."""

    study: SpooledStudy
    heard: float
    due: float


class Schedule:
    """It is kept in memory. After a start every study waits a whole quiet time, since its sender was cut off.

    `transfers` and `screening` hold what the receiver has seen of each study.
    Hold `lock` to add images to the spool or to remove a study from it.
    """

    def __init__(self, studies: list[SpooledStudy], quiet_s: float) -> None:
        self.lock, self._quiet_s, now = RLock(), quiet_s, time.monotonic()
        self.transfers, self.screening = Transfers(studies), Screening()
        self._turns = {study: Turn(study, now, now + quiet_s) for study in studies if not is_listed(study)}
        for study in self._turns:
            if study.activity:
                study.show_activity(WAITING)

    def __contains__(self, study: SpooledStudy) -> bool:
        return study in self._turns

    def hear(self, study: SpooledStudy) -> None:
        """Something has come for a study, which starts its quiet time anew."""
        with self.lock:
            study.show_activity(WAITING)
            now = time.monotonic()
            self._turns[study] = Turn(study, now, now + self._quiet_s)

    def due(self) -> list[Turn]:
        """The turns that have come, the earliest first."""
        with self.lock:
            now = time.monotonic()
            return sorted((turn for turn in self._turns.values() if turn.due <= now), key=lambda turn: turn.due)

    def is_current(self, turn: Turn) -> bool:
        """Whether nothing has come since the turn began."""
        with self.lock:
            return self._turns[turn.study] is turn

    def show(self, turn: Turn, state: str, detail: str, *, again_at: float | None = None) -> None:
        """Say what a study is at and when to look again, unless more has come since its turn began."""
        with self.lock:
            if self.is_current(turn):
                turn.study.show_activity((state, detail))
                if again_at is not None:
                    self._turns[turn.study] = replace(turn, due=again_at)

    def forget(self, study: SpooledStudy) -> None:
        self.transfers.forget(study)
        self.screening.forget(study)

    def settle(self, turn: Turn, activity: tuple[str, str] | None = None) -> None:
        """Nothing is left to do, unless more has come since the turn began."""
        with self.lock:
            if self.is_current(turn):
                del self._turns[turn.study]
                turn.study.show_activity(activity)
                self.screening.forget(turn.study)
