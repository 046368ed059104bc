"""Whether the results that a batch finds in its output folder are those of what it is given now."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pgssd.bids.finding import find_image
from pgssd.bids.reader import identity_of
from pgssd.dicom.reading.listing import list_files
from pgssd.errors import Refusal
from pgssd.kinetics.blood.files import blood_sha256, file_sha256, find_blood_files
from pgssd.models.weights_file import SHIPPED, Weights
from pgssd.pipeline.job import RECORD_NAME
from pgssd.pipeline.reading import read_input
from pgssd.runtime.threads import in_threads
from pgssd.settings import NETWORKS, Settings

FINGERPRINT_VERSION = 1
_FIRST_DEFAULTS = {"plasma_to_blood": 1.1, "scale_window": "30-60"}
"""Those defaults of release 0.1.0 that are None today."""

_NO_DICOM = (
    *(".txt", ".md", ".log", ".pdf", ".png", ".jpg", ".db", ".ini", ".json", ".yaml", ".yml"),
    *(".csv", ".tsv", ".xlsx", ".nii", ".gz", ".nrrd"),
)


def earlier_record(study: Path, output: Path, settings: Settings) -> dict[str, Any]:
    """A finished study's record, unless this run would give the job anything else."""
    remedy = f"Remove {output} to run it again, or choose another output folder."
    try:
        record = json.loads((output / RECORD_NAME).read_bytes())
        changed = list(_changes(study, output, settings, record))
        missing = [name for name in (*record["series"], *record["files"]) if not _is_there(output / name)]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Refusal(f"Its {RECORD_NAME} is damaged. {remedy}") from None
    if changed:
        raise Refusal(f"Its results are from an earlier run, which differs in {', '.join(changed)}. {remedy}")
    if missing:
        raise Refusal(f"Its results lack {', '.join(missing)}. {remedy}")
    if _is_of_first_release(record):
        record["warnings"].append("These results are from release 0.1.0, which had other checks and input functions.")
    elif not settings.weights and not _same_weights(settings, record):
        record["warnings"].append("These results are from other shipped weights than this release's.")
    return record


def _is_there(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _is_of_first_release(record: dict[str, Any]) -> bool:
    return "tracer" not in record["settings"]


def _changes(study: Path, output: Path, settings: Settings, record: dict[str, Any]) -> Iterator[str]:
    earlier = Settings().model_dump(mode="json") | record["settings"]
    if _is_of_first_release(record):
        left_open = (name for name in _FIRST_DEFAULTS if getattr(settings, name) is None)
        earlier |= {name: None for name in left_open if earlier[name] == _FIRST_DEFAULTS[name]}
    files = {name for name, value in settings if isinstance(value, Path) and earlier[name]}  # compared by content
    now = settings.model_dump(mode="json", exclude=files)
    changed = [name for name, value in now.items() if earlier[name] != value]
    yield from (name for name in changed if name != "device")
    if not _same_images(study, output, settings, record["input"]):
        yield "the images"
    blood = [settings.aif] if settings.aif else find_blood_files(study, image=find_image(study), but=[settings.pbif])
    if record["input_function"].get("blood_sha256") != blood_sha256(blood):
        yield "the blood file"
    digests = record["input"]["masks_sha256"] | {"pbif": record["input_function"]["population_sha256"]}
    for name, digest in digests.items():
        if digest and name not in changed and digest != file_sha256(getattr(settings, name)):
            yield f"the {name} file"
    if settings.weights and not {"weights", "denoiser"} & set(changed) and not _same_weights(settings, record):
        yield "the weights file"


def _same_weights(settings: Settings, record: dict[str, Any]) -> bool:
    """Release 0.1.0 recorded only the weights after --adapt, which tell nothing of those before."""
    used = record["input"].get("weights_sha256")
    if settings.denoiser not in NETWORKS or (settings.adapt and not used):
        return True
    weights = Weights.load(settings.weights or SHIPPED / f"{settings.denoiser}.safetensors")
    return weights.sha256 == (used or record["denoiser"]["weights"]["sha256"])


def _same_images(study: Path, output: Path, settings: Settings, recorded: dict[str, Any]) -> bool:
    if image := find_image(study):
        return identity_of(image).items() <= recorded.items()
    files = _dicom_files(study)
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads(_fingerprint_file(output).read_bytes())
        if kept["format_version"] == FINGERPRINT_VERSION:
            return kept["status_sha256"] == _status_sha256(files) or kept["content_sha256"] == _content_sha256(files)
    # The results are from `pgssd run` or from release 0.1.0.
    if same := read_input(study, settings).origin.identity.items() <= recorded.items():
        remember_images(study, output)
    return same


def remember_images(study: Path, output: Path) -> None:
    """Keep a fingerprint of a study's DICOM files. Their UIDs would not do, since files can be edited under them."""
    if find_image(study):
        return
    files, file = _dicom_files(study), _fingerprint_file(output)
    digests = {"status_sha256": _status_sha256(files), "content_sha256": _content_sha256(files)}
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"format_version": FINGERPRINT_VERSION, **digests}) + "\n")


def _fingerprint_file(output: Path) -> Path:
    return output.parent / ".fingerprints" / output.name


def _dicom_files(study: Path) -> list[Path]:
    paths = (Path(path) for path, _ in list_files(study))
    return [path for path in paths if not path.name.startswith(".") and path.suffix.lower() not in _NO_DICOM]


def _status_sha256(files: list[Path]) -> str:
    """It changes with any write, and is quick. It also changes when the files are copied."""
    statuses = [(one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(Path.stat, files)]
    return hashlib.sha256(repr(statuses).encode()).hexdigest()


def _content_sha256(files: list[Path]) -> str:
    def digest(path: Path) -> bytes:
        with suppress(PermissionError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
        return b""

    return hashlib.sha256(b"".join(sorted(set(in_threads(digest, files))))).hexdigest()
