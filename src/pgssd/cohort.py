"""The studies in a folder of many: a folder per study, or a BIDS dataset."""

from pathlib import Path

from pgssd.bids.finding import DATASET_DESCRIPTION, NOT_RAW_DATA, find_images, images_in, label
from pgssd.errors import Refusal

_NO_STUDY = ("lost+found", "__MACOSX")


def find_studies(root: Path, *, but: Path | None = None) -> dict[str, Path]:
    """Each study's folder or PET-BIDS image, by a name for its results. `but` is a folder that is no study."""
    try:
        entries = sorted(one for one in root.iterdir() if not one.name.startswith(".") and one.name not in _NO_STUDY)
    except OSError as error:
        raise Refusal(f"{root} cannot be read: {error.strerror}. Give a folder with a folder per study.") from None
    loose = images_in(root)
    folders = [one for one in entries if (one.is_dir() or not one.exists()) and one not in loose]
    folders = [one for one in folders if not but or one.resolve() != but.resolve()]
    held = {folder: find_images(folder) for folder in folders if folder.name.startswith("sub-")}
    is_dataset = any(held.values()) and (root / DATASET_DESCRIPTION).exists()
    if any(held.values()):
        folders = [one for one in folders if one.name not in NOT_RAW_DATA]
    found = [(label(image), image) for image in loose]
    for folder in held if is_dataset else folders:
        images = held.get(folder, [])
        found += [(label(one), one) for one in images] if is_dataset or len(images) > 1 else [(folder.name, folder)]
    if not found:
        raise Refusal(
            f"{root} holds no folders and no PET-BIDS images. Give a BIDS dataset, or put each study in a folder of "
            "its own."
        )
    studies: dict[str, Path] = {}
    for name, study in found:
        if studies.setdefault(name, study) != study:
            raise Refusal(f"{studies[name]} and {study} would both be called {name}. Remove or rename one of them.")
    return studies
