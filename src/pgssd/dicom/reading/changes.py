"""Files that change after the folder was read, as when a job starts before the export has ended."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pgssd.dicom.elements import quiet_pydicom
from pgssd.dicom.provenance import is_own_result
from pgssd.dicom.reading.listing import list_files
from pgssd.dicom.reading.pixels import require_unchanged
from pgssd.dicom.reading.scan import Image, scan_files


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A folder as it was read: the size of every file by its path, and the images that are `used`."""

    folder: Path
    sizes: Mapping[str, int]
    used: Collection[Image]

    def warnings(self, *ignored: Path) -> list[str]:
        """Of PET files that have arrived outside these folders. Raises a Refusal if one that is used has changed."""
        for image in self.used:
            require_unchanged(image)
        skipped = tuple(f"{folder.absolute()}/" for folder in ignored)
        new = [path for path, size in list_files(self.folder) if self.sizes.get(path) != size]
        with quiet_pydicom():
            scan, _ = scan_files([path for path in new if not path.startswith(skipped)])
        if count := len({one.path for one in scan.images if not is_own_result(one.header)}) + len(scan.damaged):
            return [
                f"{count} PET file(s) arrived during the job, and are not used. Run again once the export has ended."
            ]
        return []
