"""An input of either format to a study."""

from dataclasses import replace
from pathlib import Path

from pgssd.bids.finding import find_image
from pgssd.dicom.reader import read_study
from pgssd.dicom.reading.scan import FolderScan
from pgssd.kinetics.blood.files import find_blood
from pgssd.runtime.progress import Progress, silent
from pgssd.settings import Settings
from pgssd.study import Study


def read_input(
    input: Path, settings: Settings, *, scan: FolderScan | None = None, progress: Progress = silent
) -> Study:
    """The study in a folder of DICOM, or in a PET-BIDS image or its folder. `scan` is a scan of `input` under way."""
    if image := find_image(input):
        from pgssd.bids.reader import read_image  # nibabel is slow to load

        study = read_image(image, settings, progress)
    else:
        study = read_study(scan or input, settings, passes=settings.passes, progress=progress)
    return replace(study, origin=replace(study.origin, path=_blood_place(input, image)))


def blood_place(input: Path) -> Path:
    """Where a study's blood is looked for: beside its image, and otherwise anywhere in the input folder."""
    return _blood_place(input, find_image(input))


def _blood_place(input: Path, image: Path | None) -> Path:
    return image if image and input != image and find_blood(image) else input
