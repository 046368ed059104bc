"""Which studies came in an association that broke off, and so may lack their last passes."""

import json
import time
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

from pgssd.app.service import durable
from pgssd.app.service.spool import SpooledStudy


@dataclass
class _Transfer:
    """One association's images of one study. Series are named by digests, and times are on the monotonic clock.

    It brought new images of the series in `grown`. Once it has broken off, `series` has only the one that it was at.
    """

    first: float
    last: float
    series: set[str] = field(default_factory=set)
    refused: bool = False
    grown: set[str] = field(default_factory=set)
    current: str = ""


@dataclass
class _History:
    """`resumed` is when the latest transfer began that brought a series and ended in order."""

    open: dict[Hashable, _Transfer] = field(default_factory=dict)
    broken: list[_Transfer] = field(default_factory=list)
    resumed: dict[str, float] = field(default_factory=dict)
    saved: dict[str, list[str]] | None = None

    def since(self, transfers: Iterable[_Transfer]) -> set[str]:
        """The series that came in order after all of these."""
        last = max(transfer.last for transfer in transfers)
        return {series for series, first in self.resumed.items() if first > last}


class Transfers:
    """A break is repaired by a later association that brings the series at which it broke off, and is released.

    Other series count as having gone on only if they bring new images.

    A transfer is on disk as broken from before its first image until its release, so a kill breaks it too.
    """

    def __init__(self, studies: Iterable[SpooledStudy]) -> None:
        self._lock = Lock()
        self._histories: dict[SpooledStudy, _History] = {}
        for study in studies:
            with suppress(FileNotFoundError):
                saved = json.loads(study.unfinished.read_bytes())
                broken, resumed = _Transfer(-1, -1, set(saved["series"])), dict.fromkeys(saved["since"], 0.0)
                self._histories[study] = _History({}, [broken], resumed, saved)

    def receive(self, association: Hashable, study: SpooledStudy, series: str, *, is_new: bool) -> None:
        with self._lock:
            now = time.monotonic()
            transfer = self._histories.setdefault(study, _History()).open.setdefault(association, _Transfer(now, now))
            transfer.last, transfer.current = now, series
            transfer.series.add(series)
            if is_new:
                transfer.grown.add(series)
            self._save(study)

    def refuse(self, association: Hashable, study: SpooledStudy) -> None:
        """The image just received was not stored, which breaks its transfer however that ends."""
        with self._lock:
            self._histories[study].open[association].refused = True

    def end(self, association: Hashable, study: SpooledStudy, *, in_order: bool) -> None:
        with self._lock:
            history = self._histories[study]
            transfer = history.open.pop(association)
            if in_order and not transfer.refused:
                awaited = {one for other in (*history.broken, *history.open.values()) for one in other.series}
                for one in transfer.grown | (transfer.series & awaited):
                    history.resumed[one] = max(transfer.first, history.resumed.get(one, 0))
            else:
                if not transfer.refused:
                    transfer.series = {transfer.current}
                history.broken.append(transfer)
            history.broken = [one for one in history.broken if not one.series & history.since([one])]
            self._save(study)

    def is_open(self, study: SpooledStudy) -> bool:
        with self._lock:
            return study in self._histories and bool(self._histories[study].open)

    def since_break(self, study: SpooledStudy) -> set[str] | None:
        """The series that have come in order since the last break, or None if there is no break to repair."""
        with self._lock:
            history = self._histories.get(study)
            return history.since(history.broken) if history and history.broken else None

    def forget(self, study: SpooledStudy) -> None:
        with self._lock:
            self._histories.pop(study, None)

    def _save(self, study: SpooledStudy) -> None:
        history = self._histories[study]
        with suppress(OSError):  # on a full disk the image is refused too
            if not (unfinished := [*history.broken, *history.open.values()]):
                del self._histories[study]
                study.unfinished.unlink()
                return
            series = {one for transfer in unfinished for one in transfer.series}
            if (state := {"series": sorted(series), "since": sorted(history.since(unfinished))}) != history.saved:
                durable.make_folder(study.folder)
                durable.write(study.unfinished, json.dumps(state).encode())
                history.saved = state
