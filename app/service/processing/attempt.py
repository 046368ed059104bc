"""One try at a spooled study. It runs in a child process, which alone loads the reader and torch."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom import dcmread

from pgssd.app.service.identity import digest
from pgssd.app.service.log import log_fault
from pgssd.app.service.outcomes import Basis, Summary
from pgssd.app.service.processing import inbox
from pgssd.app.service.processing.succession import Withheld, compare
from pgssd.app.service.spool import SpooledStudy
from pgssd.app.unattended import run_quietly, study_settings
from pgssd.bids.sidecars import suffix_of
from pgssd.dicom.elements import quiet_pydicom
from pgssd.errors import Refusal
from pgssd.own_settings import OWN_SETTINGS, find_settings
from pgssd.settings import Settings

_SERIES_PER_VERSION = 10_000
_DESCRIPTION_LENGTH = 64


class Incomplete(Refusal):
    """More images might resolve it."""


@dataclass(frozen=True)
class Attempt:
    """Writes result `number` of a study to `output`. `inputs` is the digest of the study's files."""

    study: SpooledStudy
    output: Path
    number: int
    inputs: str
    shared: Settings
    expected_passes: int | None
    last_chance: bool
    since_break: Collection[str] | None
    has_folder: bool
    warnings: tuple[str, ...]

    def __call__(self) -> tuple[Summary, str]:
        """The result's summary, and a sentence on it."""
        with _diverted_output(self.study.job_log):
            return self.run()

    def run(self) -> tuple[Summary, str]:
        settings = study_settings(self.shared, self.study.given)
        blood, unused = _account_for(self.study.given, settings)
        basis, partial = self._require_complete(settings)
        basis, passes_named = replace(basis, blood=blood), settings.passes != self.shared.passes
        poorer = compare(basis, self.study.outcomes, passes_named=passes_named, has_folder=self.has_folder)
        record = run_quietly(self.study.input, self.output, settings, [*partial, *poorer, *unused, *self.warnings])
        if self.number > 1:
            self._mark_version()
        passes, ki_sha256 = record["input"]["passes"], record["series"]["ki_conventional"]["values_sha256"]
        content = digest(passes, ki_sha256, inbox.content_digest(inbox.copies(self.study)))
        verdict, fitted = record["verdict"], len(record["fit"]["passes"])
        return (
            Summary("result", self.number, self.inputs, content, verdict, fitted, basis),
            f"Verdict {verdict}; {fitted} of {passes} passes fitted; {record['input_function']['description']}.",
        )

    def _require_complete(self, settings: Settings) -> tuple[Basis, list[str]]:
        from pgssd.app.service.processing.completeness import require_complete

        results = {outcome: basis for outcome in self.study.outcomes if (basis := outcome.summary.basis)}
        try:
            return require_complete(
                self.study.input,
                settings,
                self.expected_passes,
                last_chance=self.last_chance,
                since_break=self.since_break,
                known_passes=max((basis.passes for basis in results.values()), default=0),
            )
        except Refusal as refusal:
            if not self.last_chance:
                raise Incomplete(str(refusal)) from None
            if any(outcome.removed for outcome in results):
                raise Withheld(f"The study has a result, and what came again gives none. {refusal}") from None
            raise

    def _mark_version(self) -> None:
        """Let a viewer's list of series tell this result from the earlier ones."""
        with quiet_pydicom():
            for path in list(self.output.rglob("*.dcm")):
                instance = dcmread(path)
                instance.SeriesDescription = with_version(instance.SeriesDescription, self.number)
                instance.SeriesNumber += _SERIES_PER_VERSION * (self.number - 1)
                instance.save_as(path)


def with_version(description: str, number: int) -> str:
    """Only the title is cut to make room, since the ending says whether it is denoised, and for what use."""
    longer = f"v{number} {description}"
    if len(longer) > _DESCRIPTION_LENGTH:
        longer = longer.replace("Patlak ", "", 1)
    title, *ending = re.split(r"(?=, (?:not )?denoised| \()", longer, maxsplit=1)
    return title[: _DESCRIPTION_LENGTH - len("".join(ending))] + "".join(ending)


def _account_for(given: Path, settings: Settings) -> tuple[bool, list[str]]:
    """Whether there is blood, and a warning on the files that nothing uses. Without blood, one of them may be it."""
    from pgssd.kinetics.blood.files import find_blood_files

    named = [value for _, value in settings if isinstance(value, Path)]
    blood = [settings.aif] if settings.aif else find_blood_files(given, but=named)
    used = {path.resolve() for path in (*blood, *named, find_settings(given)) if path}
    unused = [path for path in inbox.files(given) if path.resolve() not in used]
    sidecars = {(suffix, ".json") for path in blood for suffix in ("pet", suffix_of(path))}
    if not (unused := [path for path in unused if (suffix_of(path), path.suffix.lower()) not in sidecars]):
        return bool(blood), []
    what = f"Nothing uses {len(unused)} of the study's files in the inbox"
    if not blood:
        raise Refusal(
            f"{what}, and none is taken for blood. Rename the blood file to blood.csv (or .xlsx), name a mask in "
            f"{OWN_SETTINGS}, and remove the rest."
        )
    return True, [f"{what}. Name a mask in {OWN_SETTINGS}, and remove the rest."]


@contextmanager
def _diverted_output(path: Path) -> Iterator[None]:
    """Send all that the process prints from now on to a file, since libraries and errors quote headers and files.

    A fault's lines of code still reach the service's log.
    """
    log = os.dup(2)
    with path.open("wb") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        except Refusal:
            raise
        except Exception as error:
            sys.stderr.flush()
            os.dup2(log, 2)
            log_fault(error)
            os.dup2(file.fileno(), 2)
            raise
