"""The folder that holds all that the service knows. Names in it are digests and numbers, never a header's text.

format                        the version of this layout
work/                         drafts, and what is being removed; emptied at each start
studies/KEY/identity.json     whose study it is; absent once its images are removed
studies/KEY/activity.json     what it waits for, for the status
studies/KEY/unfinished.json   the series of transfers that have not ended in order
studies/KEY/job.log           all that its last job printed
studies/KEY/scans/, taken/    empty files, by whose names its images and its folder in the inbox are recognised
studies/KEY/removed/          an empty file named for its first image, if it was removed with notices alone
studies/KEY/input/images/     a file per SOPInstanceUID
studies/KEY/input/given/      a copy of what was handed in
studies/KEY/outcomes/NUMBER/  each result and notice
"""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pgssd.app.locks import lock_folder
from pgssd.app.service import durable
from pgssd.app.service.identity import Identity, digest
from pgssd.app.service.outcomes import Outcome
from pgssd.errors import Refusal

_FORMAT, _FORMAT_1 = b"pgssd spool 2\n", b"pgssd spool 1\n"
_IN_A_NEW_SPOOL = {".lock", ".format", "inbox", "lost+found"}

Mark = Literal["scans", "taken", "removed"]


@dataclass(frozen=True)
class SpooledStudy:
    folder: Path

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def input(self) -> Path:
        return self.folder / "input"

    @property
    def images(self) -> Path:
        return self.input / "images"

    @property
    def given(self) -> Path:
        return self.input / "given"

    @property
    def identity_file(self) -> Path:
        return self.folder / "identity.json"

    @property
    def identity(self) -> Identity:
        return Identity(**json.loads(self.identity_file.read_bytes()))

    @property
    def unfinished(self) -> Path:
        return self.folder / "unfinished.json"

    @property
    def job_log(self) -> Path:
        return self.folder / "job.log"

    def add_mark(self, kind: Mark, name: str) -> None:
        if not (path := self.folder / kind / name).exists():
            durable.make_folder(path.parent)
            path.touch()
            durable.sync(path.parent)

    def image(self, identity: Identity, instance_uid: str) -> Path:
        return self.images / f"{digest(instance_uid, *{identity.key} - {self.key})}.dcm"

    @property
    def lacks_removed_images(self) -> bool:
        """Whether it was removed without a result, and has come again without the image that came first."""
        return any(not (self.images / mark.name).exists() for mark in self.folder.glob("removed/*"))

    @property
    def image_names(self) -> list[str]:
        return os.listdir(self.images) if self.images.exists() else []  # noqa: PTH208  (a Path each is slow)

    def images_digest(self) -> str:
        """Changes when an image is added or replaced."""
        stats = ((name, os.stat(f"{self.images}/{name}")) for name in sorted(self.image_names))  # noqa: PTH116
        return digest([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])

    @property
    def outcomes(self) -> list[Outcome]:
        """Oldest first."""
        return [Outcome(folder) for folder in sorted(self.folder.glob("outcomes/*"))]

    def add_outcome(self, draft: Outcome) -> Outcome:
        outcome = Outcome(self.folder / "outcomes" / f"{len(self.outcomes) + 1:06}")
        durable.publish(draft.folder, outcome.folder)
        return outcome

    @property
    def activity(self) -> tuple[str, str] | None:
        """A word and a sentence on what the study waits for, or on why it has no outcome."""
        try:
            state, detail = json.loads((self.folder / "activity.json").read_bytes())
        except FileNotFoundError:
            return None
        return state, detail

    def show_activity(self, activity: tuple[str, str] | None) -> None:
        with suppress(OSError):  # only the status reads it, so a full disk must not stop anything here
            if activity is None:
                (self.folder / "activity.json").unlink()
            elif activity != self.activity:
                durable.write(self.folder / "activity.json", json.dumps(activity).encode())


@dataclass(frozen=True)
class Spool:
    folder: Path

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def inbox(self) -> Path:
        return self.folder / "inbox"

    @property
    def refusing(self) -> Path:
        """Exists while images are refused for lack of room."""
        return self.folder / "refusing"

    def claim(self) -> int:
        """Make or reopen the spool for this process alone, and return the descriptor of its lock."""
        try:
            durable.make_folder(self.folder)
            if new := {entry.name for entry in self.folder.iterdir()} <= _IN_A_NEW_SPOOL:
                with suppress(PermissionError):  # in a mount point of another owner, the folders below are private
                    self.folder.chmod(0o700)
            else:
                self.require_format()
            if (lock := lock_folder(self.folder)) is None:
                raise Refusal(f"Another service is using the spool {self.folder}. Stop it, or choose another folder.")
            if new:
                self.mark_format()
            shutil.rmtree(self.work, ignore_errors=True)
            for folder in (self.work, self.inbox, self.folder / "studies"):
                durable.make_folder(folder)
        except OSError as error:
            raise Refusal(f"The spool {self.folder} cannot be used: {error.strerror}. Choose another folder.") from None
        return lock

    def mark_format(self) -> None:
        durable.write(self.folder / "format", _FORMAT)

    @property
    def needs_migration(self) -> bool:
        return (self.folder / "format").read_bytes() != _FORMAT

    def require_format(self) -> None:
        try:
            found = (self.folder / "format").read_bytes()
        except PermissionError:
            raise Refusal(f"The spool {self.folder} is private. Run this as the service's user.") from None
        except OSError:
            raise Refusal(f"{self.folder} is no spool. Check --spool; a new spool needs an empty folder.") from None
        if found not in (_FORMAT, _FORMAT_1):
            raise Refusal(
                f"The spool {self.folder} has the format {found[:40].decode(errors='replace').strip()!r}, and this "
                f"release reads {_FORMAT.decode().strip()!r}. Use the release that made it, or another folder."
            )

    def study(self, key: str) -> SpooledStudy:
        return SpooledStudy(self.folder / "studies" / key)

    def studies(self) -> list[SpooledStudy]:
        """Those that have not been removed."""
        return [SpooledStudy(path.parent) for path in sorted(self.folder.glob("studies/*/identity.json"))]

    def marked(self, kind: Mark, pattern: str) -> dict[Path, SpooledStudy]:
        """The marks whose names fit, and their studies, removed ones too."""
        return {path: SpooledStudy(path.parents[1]) for path in self.folder.glob(f"studies/*/{kind}/{pattern}")}

    def same_scan(self, study: SpooledStudy) -> set[SpooledStudy]:
        """The other patients' studies that have the same StudyInstanceUID and frame of reference."""
        scans = {path.name.partition("-")[0] for path in study.folder.glob("scans/*")}
        return {other for scan in scans for other in self.marked("scans", f"{scan}-*").values()} - {study}

    def store(self, identity: Identity, instance_uid: str, content: bytes, study: SpooledStudy | None = None) -> str:
        """Put an image on disk, and return its file's name. One that comes again unchanged leaves its file as it is.

        In a `study` that began under another spelling of the name it replaces nothing, in case that is another patient.
        """
        study = study or self.study(identity.key)
        if not study.identity_file.exists():
            durable.make_folder(study.folder)
            durable.write(study.identity_file, json.dumps(asdict(identity)).encode())
        durable.make_folder(study.images)
        path = study.image(identity, instance_uid)
        if path.exists() and path.read_bytes() == content:
            durable.sync(study.images)
        else:
            durable.write(path, content, drafts=self.work)
        return path.name

    def retire(self, study: SpooledStudy) -> Path:
        """Move all that names the patient to a folder for the caller to delete. The outcomes' summaries stay."""
        trash = Path(tempfile.mkdtemp(dir=self.work))
        study.show_activity(None)
        if {one.summary.kind for one in study.outcomes} == {"notice"} and (images := list(study.images.glob("*"))):
            with suppress(OSError):  # removal is what frees a full disk
                study.add_mark("removed", min(images, key=lambda path: path.stat().st_mtime_ns).name)
        outcomes = [path for one in study.outcomes for path in (one.files, one.journal, one.problem_file)]
        own = (study.input, *outcomes, study.unfinished, study.job_log, study.identity_file)
        for index, path in enumerate(own if outcomes else [study.folder]):
            with suppress(FileNotFoundError):
                path.rename(trash / str(index))
        return trash
