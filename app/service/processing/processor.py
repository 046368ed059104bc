"""From a quiet study to a result or a notice, and in the end out of the spool."""

import errno
import logging
import os
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from pgssd.app.child import Crash, call_in_child
from pgssd.app.process import printable
from pgssd.app.service.identity import digest
from pgssd.app.service.outcomes import Outcome, Summary
from pgssd.app.service.policy import Policy
from pgssd.app.service.processing import inbox
from pgssd.app.service.processing.attempt import Attempt, Incomplete
from pgssd.app.service.schedule import Schedule, Turn
from pgssd.app.service.spool import Spool, SpooledStudy
from pgssd.errors import Refusal
from pgssd.settings import Settings

_LEAST_RETRY_S = 2.0

logger = logging.getLogger(__name__)


@dataclass
class Processor:
    """Takes one study at a time. `lock` is the descriptor of the spool's lock."""

    spool: Spool
    lock: int
    inbox_folder: Path
    schedule: Schedule
    policy: Policy
    settings: Settings
    _stamps: dict[SpooledStudy, str] = field(default_factory=dict)

    def step(self) -> None:
        studies = self.spool.studies()
        for study in studies:
            self._remove_if_expired(study)
        matches = self._watch_inbox(studies)
        if turn := self.schedule.next_turn():
            work = self.spool.work / "job"
            try:
                work.mkdir()
                self._examine(turn, matches, work)
            except Exception as error:  # A full disk, or a fault that must not stop the other studies.
                cause = error.strerror if isinstance(error, OSError) else None  # a path in the inbox names a patient
                logger.error("Study %s is delayed: %s.", turn.study.key, cause or "a fault", exc_info=not cause)
                again_at = time.monotonic() + max(self.policy.quiet_s, _LEAST_RETRY_S)
                self.schedule.show(turn, "delayed", f"{cause or error}. It will be tried again.", again_at=again_at)
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def _watch_inbox(self, studies: list[SpooledStudy]) -> inbox.Matches:
        """An inbox that cannot be read raises, which holds the studies back: their blood may be there."""
        matches = inbox.match(self.inbox_folder, studies)
        stamps = {study: inbox.stamp(folder) for study, folder in matches.folders.items()}
        for study, stamp in stamps.items():
            if stamp != self._stamps.get(study):
                self.schedule.hear(study)
        self._stamps = stamps
        return matches

    def _examine(self, turn: Turn, matches: inbox.Matches, work: Path) -> None:
        study, draft = turn.study, Outcome(work / "outcome")
        if not study.image_names:
            return self.schedule.settle(turn)
        draft.folder.mkdir()
        images, earlier = study.images_digest(), [outcome.summary for outcome in study.outcomes]
        latest = earlier[-1] if earlier else None
        results, inputs = sum(one.kind == "result" for one in earlier), images
        try:
            inbox.take(matches, study, work)
            inputs = digest(images, inbox.content_digest(study.given))
            unchanged = latest is not None and latest.inputs == inputs
            if unchanged and earlier[-1].kind == "result":
                return self.schedule.settle(turn)
            last_chance = unchanged or time.monotonic() >= turn.heard + self.policy.incomplete_s
            self.schedule.show(turn, "processing", "")
            attempt = Attempt(study, draft.files, results + 1, self.settings, self.policy.expected_passes, last_chance)
            text, content = self._run(attempt)
            summary = Summary("result", attempt.number, text, inputs, content)
        except Incomplete as refusal:
            logger.info("Study %s waits for more images. %s", study.key, printable(str(refusal)))
            return self.schedule.show(turn, "incomplete", str(refusal), again_at=turn.heard + self.policy.incomplete_s)
        except Refusal as refusal:
            _raise_if_disk_is_full(refusal)
            summary = Summary("notice", len(earlier) - results + 1, str(refusal), inputs, digest(str(refusal)))
        if study.images_digest() == images:  # or else the job saw a part of them, and the study has a new turn
            self._keep(study, draft, summary, latest)
        return self.schedule.settle(turn)

    def _run(self, attempt: Attempt) -> tuple[str, str]:
        logger.info("Study %s is being processed.", attempt.study.key)
        try:
            return call_in_child(attempt, lock=self.lock, limit_s=self.policy.job_s)
        except Crash as crash:
            logger.warning("Study %s gets a second try. %s", attempt.study.key, crash)
            shutil.rmtree(attempt.output, ignore_errors=True)
            return call_in_child(attempt, lock=self.lock, limit_s=self.policy.job_s)

    def _keep(self, study: SpooledStudy, draft: Outcome, summary: Summary, latest: Summary | None) -> None:
        if latest and latest.content == summary.content:
            study.outcomes[-1].summarise(replace(latest, inputs=summary.inputs))
            logger.info("Study %s gave the same %s again, which is not sent.", study.key, summary.kind)
            return
        if summary.kind == "notice":
            from pgssd.app.service.processing.notice import write_notice  # matplotlib is slow to load

            shutil.rmtree(draft.folder)  # with what a killed job left
            draft.folder.mkdir()
            write_notice(study, summary.text, summary.number, draft.files)
        draft.summarise(summary)
        study.add_outcome(draft)
        logger.info("Study %s has %s %d. %s", study.key, summary.kind, summary.number, printable(summary.text))

    def _remove_if_expired(self, study: SpooledStudy) -> None:
        with self.schedule.lock:
            if study in self.schedule or None in (delivered := [one.delivered for one in study.outcomes]):
                return
            arrived = (study.images if study.images.exists() else study.identity_file).stat().st_mtime
            if time.time() < max([arrived, *filter(None, delivered)]) + self.policy.keep_s:
                return
            trash = self.spool.retire(study)
        shutil.rmtree(trash)
        logger.info("Study %s is removed from the spool.", study.key)


def _raise_if_disk_is_full(refusal: Refusal) -> None:
    """That is no fault of the study's, and it passes when delivered studies are removed."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(number) in str(refusal):
            raise OSError(number, os.strerror(number))
