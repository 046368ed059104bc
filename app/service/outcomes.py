"""A result or a notice, as it waits in the spool for delivery."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pgssd.app.service import durable

_REPORT_FOLDERS = ("report_dicom", "report_pages")
_RESULT_OF_FORMAT_1 = re.compile(
    r"Verdict (?P<verdict>pass|warn|fail); (?P<fitted>\d+) of (?P<passes>\d+) passes fitted; (?P<blood>blood)?"
)
"""A summary of format 1 has a sentence in place of these fields."""


@dataclass(frozen=True)
class Basis:
    """How much of a study a result rests on. Times count from injection. Release 0.1.0 noted only the first two."""

    passes: int
    blood: bool
    slices: int | None = None
    early_frames: int | None = None
    start_min: float | None = None
    end_min: float | None = None

    def has_images_of(self, other: "Basis") -> bool:
        """Whether it has as many passes, slices and early frames, over the same time to within a minute."""
        comparisons = (
            (self.passes, other.passes, 0),
            (self.slices, other.slices, 0),
            (self.early_frames, other.early_frames, 0),
            (self.end_min, other.end_min, 1),
            (other.start_min, self.start_min, 1),
        )
        return all(more is None or less is None or more + slack >= less for more, less, slack in comparisons)


@dataclass(frozen=True)
class Summary:
    """What is kept of an outcome for ever, so it has no field for free text.

    `inputs` is a digest of the files that led to it, and `content` of what it says: the same is not sent twice.
    """

    kind: Literal["result", "notice"]
    number: int
    inputs: str
    content: str
    verdict: Literal["pass", "warn", "fail"] | None = None
    fitted: int | None = None
    basis: Basis | None = None

    def __str__(self) -> str:
        if not self.basis:
            return "No result."
        return (
            f"Verdict {self.verdict}; {self.fitted} of {self.basis.passes} passes fitted; "
            f"{'blood samples' if self.basis.blood else 'no blood samples'}."
        )


@dataclass(frozen=True)
class Outcome:
    """Its files are fixed before the first is sent, so every retry sends the same UIDs."""

    folder: Path

    @property
    def files(self) -> Path:
        """All that may name the patient."""
        return self.folder / "files"

    @property
    def removed(self) -> bool:
        """Whether its files, and the images behind them, have left the spool."""
        return not self.files.exists()

    @property
    def pages(self) -> Path:
        """The report as images, once the archive has refused its PDF."""
        return self.files / _REPORT_FOLDERS[1]

    @property
    def summary_file(self) -> Path:
        return self.folder / "summary.json"

    @property
    def summary(self) -> Summary:
        fields = json.loads(self.summary_file.read_bytes())
        if found := _RESULT_OF_FORMAT_1.match(fields.pop("text", "")):
            basis = {"passes": int(found["passes"]), "blood": bool(found["blood"])}
            fields |= {"verdict": found["verdict"], "fitted": int(found["fitted"]), "basis": basis}
        return Summary(**fields | {"basis": Basis(**fields["basis"]) if fields.get("basis") else None})

    def summarise(self, summary: Summary) -> None:
        durable.write(self.summary_file, json.dumps(asdict(summary)).encode())

    @property
    def text(self) -> str | None:
        """A notice's reason, or a result in a sentence, for as long as the study is in the spool."""
        with suppress(FileNotFoundError):
            return json.loads((self.files / "text.json").read_bytes())
        return json.loads(self.summary_file.read_bytes()).get("text")  # format 1

    def describe(self, text: str) -> None:
        durable.write(self.files / "text.json", json.dumps(text).encode())

    @property
    def journal(self) -> Path:
        """A line for each file that the archive has confirmed. Losing a line only sends a file again."""
        return self.folder / "sent"

    def unsent(self) -> list[Path]:
        """The DICOM files still to send, with the report last."""
        sent = set(self.journal.read_text(errors="replace").splitlines()) if self.journal.exists() else set()
        paths = sorted(self.files.rglob("*.dcm"), key=lambda path: (path.parent.name in _REPORT_FOLDERS, str(path)))
        return [path for path in paths if self.line(path) not in sent]

    def line(self, path: Path) -> str:
        return str(path.relative_to(self.files))

    @property
    def delivered(self) -> float | None:
        """When the archive had confirmed all that it takes, in seconds since 1970."""
        try:
            return (self.folder / "delivered").stat().st_mtime
        except FileNotFoundError:
            return None

    @property
    def pending(self) -> bool:
        """Whether any file is left to send, if only one that the archive refuses."""
        return not self.delivered or self.journal.exists()

    def mark_delivered(self, *, whole: bool) -> None:
        if whole:
            self.problem_file.unlink(missing_ok=True)
        if not self.delivered:
            durable.write(self.folder / "delivered", b"")
        if whole:
            self.journal.unlink(missing_ok=True)

    @property
    def problem_file(self) -> Path:
        return self.folder / "problem"

    @property
    def problem(self) -> str | None:
        """Why the last attempt at delivery left files unsent."""
        with suppress(FileNotFoundError):
            return self.problem_file.read_text() if self.pending else None
        return None

    def note_problem(self, problem: str) -> None:
        with suppress(OSError):
            durable.write(self.problem_file, problem.encode())
