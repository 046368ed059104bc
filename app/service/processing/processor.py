"""From a quiet study to a result or a notice, and in the end out of the spool."""

import errno
import logging
import math
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pgssd.app.child import Crash, call_in_child
from pgssd.app.service.identity import digest
from pgssd.app.service.log import describe_fault
from pgssd.app.service.network import NEGOTIATION_S, TIMEOUT_S
from pgssd.app.service.outcomes import Outcome, Summary
from pgssd.app.service.policy import Policy
from pgssd.app.service.processing import inbox
from pgssd.app.service.processing.attempt import Attempt, Incomplete
from pgssd.app.service.processing.succession import Withheld
from pgssd.app.service.schedule import WITHHELD, Schedule, Turn
from pgssd.app.service.screening import STATIC
from pgssd.app.service.spool import Spool, SpooledStudy
from pgssd.errors import Refusal
from pgssd.settings import Settings

_LEAST_RETRY_S = 2.0
_SILENCE_S = TIMEOUT_S + 2 * NEGOTIATION_S
"""By then an association that has fallen silent has been released or aborted."""

logger = logging.getLogger(__name__)


@dataclass
class Processor:
    """Takes one study at a time. `lock` is the descriptor of the spool's lock, and `deliver` gets each outcome."""

    spool: Spool
    lock: int
    inbox_folder: Path
    schedule: Schedule
    policy: Policy
    settings: Settings
    deliver: Callable[[SpooledStudy, Outcome], None]
    _stamps: dict[SpooledStudy, str] = field(default_factory=dict)

    def step(self) -> None:
        """List every static study that is due, and examine the first of the others."""
        studies = [study for study in self.spool.studies() if not self._remove_if_expired(study)]
        matches = self._watch_inbox(studies)
        turns = [turn for turn in self.schedule.due() if self._needs_a_job(turn, matches)]
        for turn in turns[:1]:
            work = self.spool.work / "job"
            try:
                work.mkdir()
                self._examine(turn, matches, work)
            except Exception as error:  # A full disk, or a fault that must not stop the other studies.
                logger.error("Study %s is delayed: %s", turn.study.key, cause := describe_fault(error))
                again_at = time.monotonic() + max(self.policy.quiet_s, _LEAST_RETRY_S)
                detail = f"{cause.splitlines()[0]}. It will be tried again."
                self.schedule.show(turn, "delayed", detail, again_at=again_at)
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def _watch_inbox(self, studies: list[SpooledStudy]) -> inbox.Matches:
        """An inbox that cannot be read raises, which holds the studies back: their blood may be there."""
        matches = inbox.match(self.inbox_folder, studies, self.schedule.screening.is_static)
        stamps = matches.doubts | {study: inbox.stamp(folder) for study, folder in matches.folders.items()}
        for study in studies:
            if stamps.get(study) != self._stamps.get(study):
                self.schedule.hear(study)
        self._stamps = stamps
        return matches

    def _needs_a_job(self, turn: Turn, matches: inbox.Matches) -> bool:
        study, timed_out = turn.study, turn.heard + _SILENCE_S
        if self.schedule.transfers.is_open(study) and time.monotonic() < timed_out:
            self.schedule.show(turn, "waiting", "Its sender is still connected.", again_at=timed_out)
        elif not study.image_names:
            self.schedule.settle(turn)
        elif study not in matches.folders and self.schedule.screening.is_static(study):
            self.schedule.settle(turn, STATIC)
            logger.info("Study %s is not dynamic, and is only listed.", study.key)
        else:
            return True
        return False

    def _examine(self, turn: Turn, matches: inbox.Matches, work: Path) -> None:
        study, draft = turn.study, Outcome(work / "outcome")
        draft.folder.mkdir()
        images, earlier = study.images_digest(), [outcome.summary for outcome in study.outcomes]
        if not self.schedule.is_current(turn):  # some of these images are from a transfer that is under way
            return None
        latest = earlier[-1] if earlier else None
        results, inputs = sum(one.kind == "result" for one in earlier), images
        try:
            inbox.take(matches, study, work)
            inputs = digest(images, inbox.content_digest(inbox.copies(study)))
            unchanged = latest is not None and latest.inputs == inputs
            if unchanged and earlier[-1].kind == "result":
                return self.schedule.settle(turn)
            self.schedule.show(turn, "processing", "")
            attempt = Attempt(
                study,
                draft.files,
                number=results + 1,
                inputs=inputs,
                shared=self.settings,
                expected_passes=self.policy.expected_passes,
                last_chance=unchanged or time.monotonic() >= turn.heard + self.policy.incomplete_s,
                since_break=self.schedule.transfers.since_break(study),
                has_folder=study in matches.folders,
                warnings=(*self._split_warnings(study), *inbox.warnings(matches, study, self.spool)),
            )
            summary, text = self._run(attempt)
        except Incomplete as refusal:
            logger.info("Study %s waits for more images. The status says which.", study.key)
            return self.schedule.show(turn, "incomplete", str(refusal), again_at=turn.heard + self.policy.incomplete_s)
        except Withheld as refusal:
            logger.warning("Study %s came again with less than its result had. The status says what.", study.key)
            return self.schedule.settle(turn, (WITHHELD, str(refusal)))
        except Refusal as refusal:
            _raise_if_disk_is_full(refusal)
            summary, text = Summary("notice", len(earlier) - results + 1, inputs, digest(str(refusal))), str(refusal)
        if study.images_digest() == images:  # or else the job saw a part of them, and the study has a new turn
            self._keep(study, draft, summary, text, latest)
        return self.schedule.settle(turn)

    def _split_warnings(self, study: SpooledStudy) -> list[str]:
        """A PatientID that is corrected in mid-study splits it, and two IDs are never taken for one patient.

        So does a sender that goes on only after the first part has had its notice and has been removed.
        """
        if study.lacks_removed_images:
            return ["Images that came earlier have left the spool, so this may be a part of the study. Send all of it."]
        own = set(study.image_names)
        if any(not own.issuperset(other.image_names) for other in self.spool.same_scan(study)):
            return ["Other images of this scan came under another PatientID, so this may be a part of the study."]
        return []

    def _run(self, attempt: Attempt) -> tuple[Summary, str]:
        logger.info("Study %s is being processed.", attempt.study.key)
        attempt.study.job_log.touch()  # on a full disk this delays the study, where the job would crash
        try:
            return call_in_child(attempt, lock=self.lock, limit_s=self.policy.job_s)
        except Crash as crash:
            logger.warning("Study %s gets a second try. %s", attempt.study.key, crash)
            shutil.rmtree(attempt.output, ignore_errors=True)
            return call_in_child(attempt, lock=self.lock, limit_s=self.policy.job_s)

    def _keep(self, study: SpooledStudy, draft: Outcome, summary: Summary, text: str, latest: Summary | None) -> None:
        if latest and latest.content == summary.content:
            study.outcomes[-1].summarise(replace(latest, inputs=summary.inputs))
            logger.info("Study %s gave the same %s again, which is not sent.", study.key, summary.kind)
            return
        if summary.kind == "notice":
            from pgssd.app.service.processing.notice import write_notice  # matplotlib is slow to load

            shutil.rmtree(draft.folder)  # with what a killed job left
            draft.folder.mkdir()
            write_notice(study, text, summary.number, draft.files)
        draft.describe(text)
        draft.summarise(summary)
        outcome = study.add_outcome(draft)
        logger.info("Study %s has %s %d. %s", study.key, summary.kind, summary.number, summary)
        self.deliver(study, outcome)

    def _remove_if_expired(self, study: SpooledStudy) -> bool:
        with self.schedule.lock:
            if study in self.schedule or self.schedule.transfers.is_open(study):
                return False
            arrived = (study.images if study.images.exists() else study.identity_file).stat().st_mtime
            kept_since = time.time() - self.policy.keep_s
            if arrived > kept_since or any((one.delivered or math.inf) > kept_since for one in study.outcomes):
                return False
            trash = self.spool.retire(study)
            self.schedule.forget(study)
        shutil.rmtree(trash)
        logger.info("Study %s is removed from the spool.", study.key)
        return True


def _raise_if_disk_is_full(refusal: Refusal) -> None:
    """That is no fault of the study's, and it passes when delivered studies are removed."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(number) in str(refusal):
            raise OSError(number, os.strerror(number))
