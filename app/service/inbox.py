"""Files that a site hands in for one study, in INBOX/PATIENT/STUDY. The service only reads there."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pgssd.app.service import durable
from pgssd.app.service.identity import digest
from pgssd.app.service.spool import SpooledStudy
from pgssd.errors import Refusal


@dataclass(frozen=True)
class Matches:
    """Each study's folder, and why each other folder is not used."""

    folders: dict[SpooledStudy, Path]
    unused: dict[Path, str]


def match(inbox: Path, studies: Sequence[SpooledStudy]) -> Matches:
    """A folder is used if its two names fit exactly one study. Names are compared; no header becomes a path."""
    named: dict[tuple[str, str], set[SpooledStudy]] = defaultdict(set)
    for study in studies:
        with suppress(OSError, ValueError):  # just removed, or damaged
            identity = study.identity
            for patient in (identity.patient_id, study.key):
                for name in (identity.study_uid, identity.accession):
                    named[patient, name].add(study)
    found, unused = defaultdict(list), {}
    for path in _entries(inbox):
        fitting = named.get((unquote(path.parent.name), unquote(path.name)), set())
        if not path.is_dir():
            unused[path] = "it does not lie in a folder PATIENT/STUDY"
        elif len(fitting) == 1:
            found[next(iter(fitting))].append(path)
        elif fitting:
            unused[path] = f"it fits {len(fitting)} studies; name the patient's folder by the study's key"
        else:
            unused[path] = "it fits no study in the spool"
    unused |= {path: "its study has two folders" for paths in found.values() if len(paths) > 1 for path in paths}
    return Matches({study: paths[0] for study, paths in found.items() if len(paths) == 1}, unused)


def _entries(inbox: Path) -> Iterator[Path]:
    for entry in _visible(inbox):
        try:
            yield from _visible(entry)
        except OSError:
            yield entry


def _visible(folder: Path) -> list[Path]:
    """Links are left out, since one could lead to another patient's files."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_symlink())


def files(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_file()] if folder.exists() else []


def stamp(folder: Path) -> str:
    """Changes when a file is written, touched or made readable."""
    try:
        return digest([(path.name, path.stat().st_size, path.stat().st_ctime_ns) for path in files(folder)])
    except OSError:
        return ""


def content_digest(folder: Path) -> str:
    return digest([(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in files(folder)])


def take(folder: Path, study: SpooledStudy, work: Path) -> None:
    """Make a folder's files the ones that the study was given."""
    try:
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
