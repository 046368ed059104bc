"""Files that a site hands in for one study, in INBOX/PATIENT/STUDY. The service only reads there."""

import hashlib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from pathlib import Path
from urllib.parse import unquote

from pgssd.app.service import durable
from pgssd.app.service.identity import Identity, digest
from pgssd.app.service.screening import is_listed
from pgssd.app.service.spool import Spool, SpooledStudy
from pgssd.errors import Refusal

_LITTER = re.compile(
    r"\..*|~\$.*|.*~|.*\.(tmp|part|crdownload)|.*:Zone\.Identifier|(eh)?thumbs\.db|desktop\.ini|icon\r"
    r"|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|lost\+found",
    re.IGNORECASE | re.DOTALL,
)
"""What file managers, editors and file servers leave in a folder."""

_ONLY_BLOOD = re.compile(r"(blood|plasma|aif|samples?|data|copy)+\d?")
"""The bare name of a file that does not say whose it is."""

_WORD = re.compile(r"\d+(?:\.\d+)+|[^\W_]+")
"""A UID is one word."""

_LINK = "it is a link, which could lead to another patient's files"
_ASTRAY = "it does not lie in a study's folder"
_Studies = dict[SpooledStudy, Identity]


@dataclass
class Matches:
    """Each study's folder, and why each other one is not used.

    `doubts` has the studies that an unused one is likely meant for, and `near` those that it only might be.
    """

    folders: dict[SpooledStudy, Path] = field(default_factory=dict)
    unused: dict[Path, str] = field(default_factory=dict)
    doubts: dict[SpooledStudy, str] = field(default_factory=dict)
    near: dict[SpooledStudy, list[Path]] = field(default_factory=lambda: defaultdict(list))

    def leave(self, path: Path, reason: str, studies: Iterable[SpooledStudy] = ()) -> None:
        self.unused[path] = reason
        self.doubts |= dict.fromkeys(studies, reason)

    def leave_near(self, path: Path, reason: str, studies: Iterable[SpooledStudy]) -> None:
        self.unused[path] = reason
        for study in studies:
            self.near[study].append(path)


def match(
    inbox: Path, studies: Sequence[SpooledStudy], is_static: Callable[[SpooledStudy], bool] = is_listed
) -> Matches:
    """A folder is used if its two names fit exactly one study. Names are compared; no header becomes a path."""
    matches, found, patients = Matches(), defaultdict(list), _visible(inbox)
    by_patient, by_study = _index(studies if patients else ())
    by_name = _by_family_name(by_study)

    def mentioned(*names: str) -> _Studies:
        found = (index.get(run, {}) for run in _runs(names) for index in (by_patient, by_study, by_name))
        return {study: one for some in found for study, one in some.items()}

    for patient in patients:
        own = by_patient[_bare(unquote(patient.name))]
        if patient.is_symlink():
            matches.leave_near(patient, _LINK, own)
            continue
        if _ONLY_BLOOD.fullmatch(_bare(patient.stem)) and patient.is_file():
            matches.leave_near(patient, _ASTRAY, studies)
            continue
        try:
            paths = _visible(patient)
        except OSError:
            named = [by_patient[bare] | by_study[bare] for bare in _stems(patient)]
            reason = "it is no folder that the service can read"
            matches.leave(patient, reason, (one for some in named for one in some))
            matches.leave_near(patient, reason, mentioned(patient.name))
            continue
        for path in paths:
            namesakes = by_study[_bare(unquote(path.name))]
            if path.is_symlink():
                matches.leave_near(path, _LINK, own)
            elif not path.is_dir():
                matches.leave(path, _ASTRAY, own | by_study[_bare(unquote(patient.name))])
                matches.leave_near(path, _ASTRAY, mentioned(patient.name, path.name))
            elif len(fitting := _fitting(path, own, is_static)) == 1:
                found[fitting[0]].append(path)
            elif fitting:
                matches.leave(path, "it fits several studies, unless the study's key replaces PATIENT", fitting)
            elif alike := own.keys() & namesakes.keys():
                matches.leave(path, "its names are spelt otherwise than the study's", alike)
            else:
                others = (by_study[_bare(unquote(name))] for name in (patient.name, *_inner_folders(path)))
                near = own.keys() | namesakes.keys() | {study for some in others for study in some}
                matches.leave_near(path, "it fits no study in the spool", near)
    for study, paths in found.items():
        if len(paths) == 1:
            matches.folders[study] = paths[0]
        else:
            for path in paths:
                matches.leave(path, "its study has another folder too", [study])
    return matches


def _index(studies: Iterable[SpooledStudy]) -> tuple[dict[str, _Studies], dict[str, _Studies]]:
    """The studies by the bare forms of their two names."""
    by_patient: dict[str, _Studies] = defaultdict(dict)
    by_study: dict[str, _Studies] = defaultdict(dict)
    for study in studies:
        with suppress(OSError, ValueError):  # just removed, or damaged
            one = study.identity
            for index, names in (by_patient, (one.patient_id, study.key)), (by_study, (one.study_uid, one.accession)):
                for name in filter(None, names):
                    index[_bare(name)][study] = one
    return by_patient, by_study


def _by_family_name(by_study: dict[str, _Studies]) -> dict[str, _Studies]:
    index: dict[str, _Studies] = defaultdict(dict)
    for study, one in (item for some in by_study.values() for item in some.items()):
        index[_bare(one.patient_name.partition("^")[0])][study] = one
    return index


def _fitting(path: Path, studies: _Studies, is_static: Callable[[SpooledStudy], bool]) -> list[SpooledStudy]:
    """Case and outer spaces count only where they tell studies apart. A static study yields to a dynamic one."""
    patient, name = unquote(path.parent.name), unquote(path.name)
    spellings: tuple[Callable[[str], str], ...] = (str, lambda text: text.strip().casefold())
    for spelt in spellings:
        if fitting := [
            study
            for study, one in studies.items()
            if spelt(patient) in map(spelt, (one.patient_id, study.key))
            and spelt(name) in map(spelt, (one.study_uid, one.accession))
        ]:
            return [study for study in fitting if len(fitting) == 1 or not is_static(study)] or fitting
    return []


def _bare(name: str) -> str:
    """A name without what people vary: case, punctuation and leading zeros."""
    return re.sub(r"[\W_]", "", name.casefold()).lstrip("0") or name


def _stems(path: Path) -> set[str]:
    """The names that a stray file may be meant to bear, as in A1.csv and A1_blood.csv."""
    stem = unquote(path.stem)
    return set(map(_bare, (unquote(path.name), stem, *re.split(r"[\s_]+", stem))))


def _runs(names: Iterable[str]) -> set[str]:
    """Each run of words in some names, bare, as MRN7 and A1 are in MRN-7_A1 blood.csv."""
    return {
        _bare("".join(words[start : end + 1]))
        for words in (_WORD.findall(unquote(name)) for name in names)
        for start, end in combinations_with_replacement(range(len(words)), 2)
    }


def _inner_folders(folder: Path) -> list[str]:
    return [name for _, names, _ in os.walk(folder) for name in names]


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _LITTER.fullmatch(path.name))


def files(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_file() and not path.is_symlink()] if folder.exists() else []


def copies(study: SpooledStudy) -> list[Path]:
    """All that has been taken into the spool for a study."""
    return sorted(study.given.glob("*"))


def stamp(folder: Path) -> str:
    """Changes when a file is written, touched or made readable."""
    try:
        return digest([(path.stat().st_size, path.stat().st_ctime_ns) for path in (folder, *files(folder))])
    except OSError:
        return ""


def content_digest(paths: Iterable[Path]) -> str:
    return digest([(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in paths])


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
        if any(path.is_symlink() or path.is_dir() for path in _visible(folder)):
            raise Refusal("The study's folder in the inbox holds a folder or a link. Put plain files there.")
        study.add_mark("taken", _mark(folder))
        if content_digest(files(folder)) == content_digest(files(study.given)):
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


def warnings(matches: Matches, study: SpooledStudy, spool: Spool) -> list[str]:
    """On what is unused in the inbox and may be this study's. A folder that another study has used is not."""

    def may_be_its_own(folder: Path) -> bool:
        try:
            return folder.is_symlink() or (bool(_visible(folder)) and not spool.marked("taken", _mark(folder)))
        except OSError:  # it is a file, or cannot be read
            return True

    near = () if study in matches.folders else matches.near.get(study, ())
    if study in matches.doubts or any(map(may_be_its_own, near)):
        return ["Something in the inbox may be for this study and is not used. `pgssd serve --status` names it."]
    return []


def _mark(folder: Path) -> str:
    return digest(folder.parts[-2:], content_digest(files(folder)))
