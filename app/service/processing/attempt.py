"""One try at a spooled study. It runs in a child process, which alone loads the reader and torch."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import dcmread

from pgssd.app.service.identity import digest
from pgssd.app.service.processing import inbox
from pgssd.app.service.spool import SpooledStudy
from pgssd.app.unattended import OWN_SETTINGS, run_quietly, study_settings
from pgssd.dicom.elements import quiet_pydicom
from pgssd.errors import Refusal
from pgssd.settings import Settings

_SERIES_PER_VERSION = 10_000
_DESCRIPTION_LENGTH = 64


class Incomplete(Refusal):
    """More images might resolve it."""


@dataclass(frozen=True)
class Attempt:
    """Writes result `number` of a study to `output`."""

    study: SpooledStudy
    output: Path
    number: int
    shared: Settings
    expected_passes: int | None
    last_chance: bool

    def __call__(self) -> tuple[str, str]:
        """A sentence on the result, and a digest of what makes it differ from another."""
        from pgssd.app.service.processing.completeness import require_complete

        settings = self._settings()
        try:
            require_complete(self.study.input, settings, self.expected_passes, last_chance=self.last_chance)
        except Refusal as refusal:
            if self.last_chance:
                raise
            raise Incomplete(str(refusal)) from None
        record = run_quietly(self.study.input, self.output, settings)
        if self.number > 1:
            self._mark_version()
        passes, ki_sha256 = record["input"]["passes"], record["series"]["ki_conventional"]["values_sha256"]
        return (
            f"Verdict {record['verdict']}; {len(record['fit']['passes'])} of {passes} passes fitted; "
            f"{record['input_function']['description']}.",
            digest(passes, ki_sha256, inbox.content_digest(self.study.given)),
        )

    def _settings(self) -> Settings:
        from pgssd.kinetics.blood.files import find_blood

        given = self.study.given
        if inbox.files(given) and not ((given / OWN_SETTINGS).exists() or find_blood(given)):
            raise Refusal(
                f"None of the study's files in the inbox is named blood.csv, *_blood.tsv or {OWN_SETTINGS}. "
                "Rename the blood file."
            )
        return study_settings(self.shared, given)

    def _mark_version(self) -> None:
        """Let a viewer's list of series tell this result from the earlier ones."""
        with quiet_pydicom():
            for path in list(self.output.rglob("*.dcm")):
                instance = dcmread(path)
                instance.SeriesDescription = f"v{self.number} {instance.SeriesDescription}"[:_DESCRIPTION_LENGTH]
                instance.SeriesNumber += _SERIES_PER_VERSION * (self.number - 1)
                instance.save_as(path)
