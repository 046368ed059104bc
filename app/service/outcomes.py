"""A result or a notice, as it waits in the spool for delivery."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pgssd.app.service import durable


@dataclass(frozen=True)
class Summary:
    """`inputs` names the files that led to an outcome, and `content` what it says: the same is not sent twice."""

    kind: Literal["result", "notice"]
    number: int
    text: str
    inputs: str
    content: str


@dataclass(frozen=True)
class Outcome:
    """Its files are fixed before the first is sent, so every retry sends the same UIDs."""

    folder: Path

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def summary(self) -> Summary:
        return Summary(**json.loads((self.folder / "summary.json").read_bytes()))

    def summarise(self, summary: Summary) -> None:
        durable.write(self.folder / "summary.json", json.dumps(asdict(summary)).encode())

    @property
    def journal(self) -> Path:
        """A line for each file that the archive has confirmed. Losing a line only sends a file again."""
        return self.folder / "sent"

    def unsent(self) -> list[Path]:
        """The DICOM files still to send, with the report last."""
        sent = set(self.journal.read_text(errors="replace").splitlines()) if self.journal.exists() else set()
        paths = sorted(self.files.rglob("*.dcm"), key=lambda path: (path.parent.name == "report_dicom", str(path)))
        return [path for path in paths if self.line(path) not in sent]

    def line(self, path: Path) -> str:
        return str(path.relative_to(self.files))

    @property
    def delivered(self) -> float | None:
        """When the archive confirmed the last file, in seconds since 1970."""
        try:
            return (self.folder / "delivered").stat().st_mtime
        except FileNotFoundError:
            return None

    def mark_delivered(self) -> None:
        durable.write(self.folder / "delivered", b"")
        self.journal.unlink(missing_ok=True)

    @property
    def problem(self) -> str | None:
        """Why the last attempt at delivery failed."""
        path = self.folder / "problem"
        return path.read_text() if path.exists() and not self.delivered else None

    def note_problem(self, problem: str) -> None:
        with suppress(OSError):
            durable.write(self.folder / "problem", problem.encode())
