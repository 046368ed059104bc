"""BIDS names, and the JSON sidecars that a file inherits.

A name is entities and a suffix: `sub-01_ses-a_pet.nii.gz` has the entities `sub` and `ses`, and the suffix `pet`.
Refusals name a sidecar by its suffix alone, since a subject's label may identify a patient.
"""

import json
import re
from pathlib import Path
from typing import Any

from pgssd.errors import Refusal

MAX_BYTES = 20_000_000
_EXTENSION = re.compile(r"(\.nii)?\.[^._]*$", re.IGNORECASE)
_INNER_FOLDER = re.compile(r"pet|(sub|ses)-.+")


def _parts(path: Path) -> list[str]:
    return _EXTENSION.sub("", path.name).split("_")


def suffix_of(path: Path) -> str:
    """The last part of a name, in lower case."""
    return _parts(path)[-1].lower()


def entities(path: Path) -> dict[str, str]:
    """The entities of a name. A part that is no `key-value` pair counts as a key with an empty value."""
    return {key: value for key, _, value in (part.partition("-") for part in _parts(path)[:-1])}


def folders_of(path: Path) -> list[Path]:
    """The folders from the dataset's root down to a file's own. The file may link elsewhere, as in DataLad."""
    folders = [path.parent.resolve()]
    while _INNER_FOLDER.fullmatch(folders[0].name) and not (folders[0] / "dataset_description.json").exists():
        folders.insert(0, folders[0].parent)
    return folders


def sidecar_files(path: Path, suffix: str | None = None) -> list[Path]:
    """The JSON files that apply to a file, from the most general to the most specific.

    One applies if it has the file's suffix, or else `suffix`, has no entity that the file lacks, and lies in the
    file's folder or above it within the dataset.
    """
    own, suffix, found = entities(path).items(), suffix or suffix_of(path), []
    for folder in folders_of(path):
        candidates = sorted(folder.glob("*.[jJ][sS][oO][nN]"), key=lambda file: (len(entities(file)), file.name))
        found += [file for file in candidates if suffix_of(file) == suffix and entities(file).items() <= own]
    return found


def read_sidecar(path: Path, suffix: str | None = None) -> dict[str, Any]:
    """A file's metadata, in which more specific sidecars override more general ones. It is empty if none applies."""
    merged: dict[str, Any] = {}
    given_by: dict[str, Path] = {}
    for file in sidecar_files(path, suffix):
        for key, value in _read_json(file).items():
            rival = given_by.get(key)
            is_peer = rival and rival.parent == file.parent and not entities(rival).items() < entities(file).items()
            if is_peer and merged[key] != value:
                raise Refusal(
                    f"Two _{suffix_of(file)}.json sidecars in one folder apply to the same file and disagree. "
                    "Merge them into one."
                )
            merged[key], given_by[key] = value, file
    return merged


def _read_json(file: Path) -> dict[str, Any]:
    name = f"A _{suffix_of(file)}.json sidecar"
    try:
        if file.stat().st_size > MAX_BYTES:
            raise Refusal(f"{name} is over the limit of {MAX_BYTES / 1e6:g} MB. Check that it is the right file.")
        content = json.loads(file.read_bytes())
    except OSError as error:
        raise Refusal(f"{name} cannot be read ({error.strerror}). Copy or download it again.") from error
    except json.JSONDecodeError as error:
        raise Refusal(f"{name} is no valid JSON at line {error.lineno}, column {error.colno}. Correct it.") from error
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{name} is damaged, or is not UTF-8. Save it again as JSON in UTF-8.") from error
    if not isinstance(content, dict):
        raise Refusal(f'{name} holds no JSON object. Write it as {{"Field": value, ...}}.')
    return content
