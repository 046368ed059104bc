"""The files below a folder."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """What changes when a file is written to."""

    size: int
    modified_ns: int


def stamp_of(file: Path | int) -> Stamp:
    status = os.stat(file)  # noqa: PTH116  (it may be a descriptor)
    return Stamp(status.st_size, status.st_mtime_ns)


def list_files(folder: Path) -> Iterator[tuple[str, int]]:
    """Every regular file's path and size. Links are followed, and each folder is entered once."""
    entered = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders.sort()
        for path in (f"{parent}/{name}" for name in sorted(names)):
            try:
                status = os.stat(path)  # noqa: PTH116  (a Path takes longer to make than this call takes)
            except PermissionError:
                yield path, 0
                continue
            except OSError:  # a broken link
                continue
            if stat.S_ISREG(status.st_mode):
                yield path, status.st_size
