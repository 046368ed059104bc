"""An input of either format to a study."""

from pathlib import Path

from pgssd.bids.finding import find_image
from pgssd.dicom.reader import read_study
from pgssd.dicom.reading.scan import FolderScan
from pgssd.runtime.progress import Progress, silent
from pgssd.settings import Settings
from pgssd.study import Study


def read_input(
    input: Path, settings: Settings, *, scan: FolderScan | None = None, progress: Progress = silent
) -> Study:
    """The study in a folder of DICOM, or in a PET-BIDS image or its folder. `scan` is a scan of `input` under way."""
    if image := find_image(input):
        from pgssd.bids.reader import read_image  # nibabel is slow to load

        return read_image(image, settings, progress)
    return read_study(scan or input, settings, passes=settings.passes, progress=progress)
