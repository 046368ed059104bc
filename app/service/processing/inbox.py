"""Files that a site hands in for one study, in INBOX/PATIENT/STUDY. The service only reads there."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from pgssd.app.service import durable
from pgssd.app.service.identity import Identity, digest
from pgssd.app.service.spool import SpooledStudy
from pgssd.errors import Refusal


@dataclass
class Matches:
    """Each study's folder, and why each other one is not used. `doubts` has the studies that one may be meant for."""

    folders: dict[SpooledStudy, Path] = field(default_factory=dict)
    unused: dict[Path, str] = field(default_factory=dict)
    doubts: dict[SpooledStudy, str] = field(default_factory=dict)

    def leave(self, path: Path, reason: str, studies: Iterable[SpooledStudy] = ()) -> None:
        self.unused[path] = reason
        self.doubts |= dict.fromkeys(studies, reason)


def match(inbox: Path, studies: Sequence[SpooledStudy]) -> Matches:
    """A folder is used if its two names fit exactly one study. Names are compared; no header becomes a path."""
    by_patient: dict[str, dict[SpooledStudy, Identity]] = defaultdict(dict)
    for study in studies:
        with suppress(OSError, ValueError):  # just removed, or damaged
            identity = study.identity
            by_patient[identity.patient_id][study] = by_patient[study.key][study] = identity
    matches, found = Matches(), defaultdict(list)
    for patient in _visible(inbox):
        own = by_patient[unquote(patient.name)]
        try:
            paths = _visible(patient)
        except OSError:
            matches.leave(patient, "it is no folder that the service can read", own)
            continue
        for path in paths:
            fitting = [study for study, one in own.items() if unquote(path.name) in (one.study_uid, one.accession)]
            if not path.is_dir():
                matches.leave(path, "it does not lie in a study's folder", own)
            elif len(fitting) == 1:
                found[fitting[0]].append(path)
            elif fitting:
                matches.leave(path, "it fits several studies, unless the study's key replaces PATIENT", fitting)
            else:
                matches.leave(path, "it fits no study in the spool")
    for study, paths in found.items():
        if len(paths) == 1:
            matches.folders[study] = paths[0]
        else:
            for path in paths:
                matches.leave(path, "its study has another folder too", [study])
    return matches


def _visible(folder: Path) -> list[Path]:
    """Links are left out, since one could lead to another patient's files."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_symlink())


def files(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_file()] if folder.exists() else []


def stamp(folder: Path) -> str:
    """Changes when a file is written, touched or made readable."""
    try:
        return digest([(path.stat().st_size, path.stat().st_ctime_ns) for path in (folder, *files(folder))])
    except OSError:
        return ""


def content_digest(folder: Path) -> str:
    return digest([(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in files(folder)])


def take(matches: Matches, study: SpooledStudy, work: Path) -> None:
    """Copy what was handed in for a study into the spool. A study does not go without blood that may be its own."""
    if not (folder := matches.folders.get(study)):
        if study in matches.doubts and not files(study.given):
            raise Refusal(
                f"Something in the inbox may be for this study and is not used, since {matches.doubts[study]}. "
                "`pgssd serve --status` names it. Put the study's files in one folder PATIENT/STUDY."
            )
        return
    try:
        if any(path.is_symlink() or path.is_dir() for path in folder.glob("[!.]*")):
            raise Refusal("The study's folder in the inbox holds a folder or a link. Put plain files there.")
        if content_digest(folder) == content_digest(study.given):
            return
    except PermissionError:
        raise Refusal("The study's files in the inbox cannot be read. Let the service's user read them.") from None
    draft = work / "given"
    draft.mkdir()
    for path in files(folder):
        shutil.copyfile(path, draft / path.name)
    with suppress(FileNotFoundError):
        study.given.rename(work / "replaced")
    durable.publish(draft, study.given)
