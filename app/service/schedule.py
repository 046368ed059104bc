"""Which studies are to be looked at, and when."""

import time
from dataclasses import dataclass, replace
from threading import RLock

from pgssd.app.service.spool import SpooledStudy

WAITING = ("waiting", "Its turn comes when nothing has arrived for the quiet time.")


@dataclass(frozen=True)
class Turn:
    """A study that was last heard of at `heard`, on the monotonic clock."""

    study: SpooledStudy
    heard: float
    due: float


class Schedule:
    """It is kept in memory. After a start every study waits a whole quiet time, since its sender was cut off.

    Hold `lock` to add images to the spool or to remove a study from it.
    """

    def __init__(self, studies: list[SpooledStudy], quiet_s: float) -> None:
        self.lock, self._quiet_s, now = RLock(), quiet_s, time.monotonic()
        self._turns = {study: Turn(study, now, now + quiet_s) for study in studies}
        for study in studies:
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

    def next_turn(self) -> Turn | None:
        with self.lock:
            turn = min(self._turns.values(), key=lambda turn: turn.due, default=None)
        return turn if turn and turn.due <= time.monotonic() else None

    def show(self, turn: Turn, state: str, detail: str, *, again_at: float | None = None) -> None:
        """Say what a study is at and when to look again, unless more has come since its turn began."""
        with self.lock:
            if self._turns[turn.study] is turn:
                turn.study.show_activity((state, detail))
                if again_at is not None:
                    self._turns[turn.study] = replace(turn, due=again_at)

    def settle(self, turn: Turn) -> None:
        """Nothing is left to do, unless more has come since the turn began."""
        with self.lock:
            if self._turns[turn.study] is turn:
                del self._turns[turn.study]
                turn.study.show_activity(None)
