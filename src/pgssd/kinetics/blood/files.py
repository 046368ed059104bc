"""Blood files: found, read and written."""

import hashlib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path

import numpy as np

from pgssd.bids.sidecars import entities, folders_of, read_sidecar, suffix_of
from pgssd.errors import Refusal
from pgssd.kinetics.blood.merging import merge
from pgssd.kinetics.blood.recording import PLAIN_HEADER, holds_blood, read_recording
from pgssd.kinetics.blood.samples import BloodSamples
from pgssd.kinetics.input_function import InputFunction
from pgssd.kinetics.options import InputOptions
from pgssd.study import F18_HALF_LIFE_MIN

_DAY_S = 86_400
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".bld", ".crv", ".dat")
_BLOOD_NAME = re.compile(r"blood|plasma|(?<![a-z])aif(?![a-z])", re.IGNORECASE)
_OTHER_NAME = re.compile(r"glucose|sugar|pressure|pool|readme", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"[^.].*_pet\.nii(\.gz)?", re.IGNORECASE)
_NOT_RAW_DATA = {"derivatives", "sourcedata", "code", "__MACOSX"}


def write_blood(path: Path, samples: InputFunction | BloodSamples) -> None:
    """Write a plain blood file."""
    table = np.column_stack([samples.time_min, samples.plasma_bq_ml / 1000])
    np.savetxt(path, table, fmt="%.8g", delimiter=",", header=PLAIN_HEADER, comments="")


def find_blood_files(path: Path, *, image: Path | None = None, but: Collection[Path | None] = ()) -> list[Path]:
    """A study's blood file, or the recordings of its PET-BIDS scan.

    `path` is the study's folder, searched at any depth, or its image; `image` says which of a folder's images is
    meant. Files in `but` serve another purpose. A file that may be the study's blood is either returned or refused.
    """
    others = {file.resolve() for file in but if file}
    files = sorted(
        file
        for file in (path.rglob("*") if path.is_dir() else path.parent.glob("*"))
        if (file.suffix.lower() in _TABLES or _IMAGE_NAME.fullmatch(file.name))
        and not (file.name.startswith((".", "~$")) or file.is_dir() or file.resolve() in others)
        and not (path.is_dir() and _NOT_RAW_DATA & set(file.relative_to(path).parts))
    )
    images = [file for file in files if _IMAGE_NAME.fullmatch(file.name)]
    tables = [file for file in files if file.suffix.lower() in _TABLES]
    found = list(filter(_is_named_blood, tables))
    if image := image or (path if not path.is_dir() else images[0] if len(images) == 1 else None):
        found = _of_image(found, image, images) or _inherited(image, others)
    if len({scan_of(file) for file in found}) > 1:
        raise Refusal(f"The input folder holds {len(found)} blood files. Name the one to use with --aif.")
    if not found and len(images) < 2 and any(map(holds_blood, tables)):
        raise Refusal(
            'A table in the input folder looks like blood samples, but has no "blood" in its name. Rename it to '
            "blood.csv (or .xlsx) or give it with --aif. If it is something else, move it out of the folder."
        )
    return found


def _is_named_blood(file: Path) -> bool:
    is_table = file.suffix.lower() in _TABLES and not file.name.startswith((".", "~$"))
    return is_table and bool(_BLOOD_NAME.search(file.stem)) and not _OTHER_NAME.search(file.stem)


def _describes(file: Path, image: Path) -> bool:
    return dict(_scan_entities(file)).items() <= entities(image).items()


def _inherited(image: Path, others: Collection[Path]) -> list[Path]:
    """The image's blood in the nearest folder above its own that has any."""
    root, *_ = folders = folders_of(image)
    for folder in folders[-2::-1]:
        files = [file for file in sorted(folder.glob("*")) if _is_named_blood(file) and file.resolve() not in others]
        if own := [file for file in files if "sub" in entities(file) and _describes(file, image)]:
            return own
        if folder != root and any("sub" not in entities(file) for file in files):
            raise Refusal(
                "A blood file in a folder above the image is not named for it. Move it beside the image, or give it "
                "with --aif."
            )
    return []


def _of_image(files: Sequence[Path], image: Path, images: Sequence[Path]) -> list[Path]:
    """The files without those of the folder's other images, which are told apart by their entities."""
    named = [file for file in files if suffix_of(file) == "blood" and entities(file)]
    own = [file for file in named if _describes(file, image)]
    strays = [file for file in files if not (file in named and any(_describes(file, one) for one in (image, *images)))]
    is_another = "sub" in entities(image) and any("sub" in entities(file) for file in strays)
    if strays and not own and (len(images) > 1 or is_another):
        raise Refusal(
            "A blood file in the image's folder is not named for any image there. Give it the image's entities, as "
            "in sub-01_recording-manual_blood.tsv beside sub-01_pet.nii.gz, or name it with --aif."
        )
    return own or strays


def _scan_entities(path: Path) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((key, value) for key, value in entities(path).items() if key != "recording"))


def scan_of(path: Path) -> object:
    """What the recordings of one PET-BIDS scan share, and no other two files."""
    is_recording = suffix_of(path) == "blood" and "recording" in entities(path)
    return (path.parent, path.suffix, _scan_entities(path)) if is_recording else path


def find_blood(path: Path) -> Path | None:
    """The first of a study's blood files."""
    return next(iter(find_blood_files(path)), None)


def file_sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def blood_sha256(files: Sequence[Path]) -> str | None:
    """The digest of one file, or of the digests of several."""
    digests = sorted(map(file_sha256, files))
    return hashlib.sha256("".join(digests).encode()).hexdigest() if len(digests) > 1 else next(iter(digests), None)


def read_blood(
    files: Path | Sequence[Path],
    options: InputOptions | None = None,
    *,
    injection: datetime | None = None,
    image: Path | None = None,
    half_life_min: float | None = F18_HALF_LIFE_MIN,
    is_fdg: bool = True,
    any_scale: bool = False,
) -> BloodSamples:
    """Read CSV, TSV or xlsx, or the PET-BIDS recordings of one scan.

    Times of day need `injection`. PET-BIDS counts from TimeZero, which the sidecar of `image`, or else the one beside
    the files, relates to injection. With `any_scale`, activity needs no unit.
    """
    options, recordings = options or InputOptions(), []
    conversions: dict[str, None] = {}
    files = [files] if isinstance(files, Path) else files
    for path in files:
        recording = read_recording(path, options, injection, any_scale=any_scale)
        injection_s = _injection_start_s(path, image, injection) if recording.is_bids else 0.0
        if shift_s := injection_s + options.blood_delay_s:
            conversions[f"{shift_s:g} s subtracted from the times"] = None
        time_min = recording.time_min - shift_s / 60
        factor = np.ones_like(time_min)
        is_drawn = recording.decay == "uncorrected"
        if is_drawn or (injection_s and recording.decay != "injection"):
            if half_life_min is None:
                raise Refusal('Its decay must be corrected. Put the nuclide in --tracer, as in "Ga-68 PSMA-11".')
            factor *= 2 ** ((time_min if is_drawn else -injection_s / 60) / half_life_min)
            conversions[f"decay-corrected{'' if is_drawn else ' from TimeZero'} to injection"] = None
        plasma, blood = recording.plasma_bq_ml * factor, recording.blood_bq_ml * factor
        recordings.append(replace(recording, time_min=time_min, plasma_bq_ml=plasma, blood_bq_ml=blood))
    samples = merge(recordings, options.assumed_plasma_to_blood(is_fdg))
    return replace(samples, sha256=blood_sha256(files) or "", conversions=(*conversions, *samples.conversions))


def scan_sidecar(path: Path) -> dict[str, object]:
    """The metadata of the scan that a PET-BIDS blood file belongs to. Its name may have more entities."""
    own = dict(_scan_entities(path)).items()
    fuller = [file for file in sorted(path.parent.glob("*_pet.json")) if own <= entities(file).items()]
    return read_sidecar(fuller[0] if fuller else path, "pet")


def _injection_start_s(path: Path, image: Path | None, injection: datetime | None) -> float:
    """Seconds from TimeZero to injection. An image's `injection` may have been corrected by the user."""
    scan = read_sidecar(image) if image else scan_sidecar(path)
    if image and injection:
        with suppress(ValueError):
            zero = datetime.combine(injection, time.fromisoformat(str(scan.get("TimeZero"))), injection.tzinfo)
            return round(((injection - zero).total_seconds() + _DAY_S / 2) % _DAY_S - _DAY_S / 2, 3)
    try:
        seconds = float(str(scan.get("InjectionStart", 0)))
    except ValueError:
        seconds = np.nan
    if not abs(seconds) < _DAY_S:
        raise Refusal("InjectionStart in the _pet.json is no number of seconds from TimeZero. Correct it.")
    return seconds
