"""One process at a time in a folder. The kernel drops the lock however its holder ends."""

import fcntl
import os
import time
from pathlib import Path


def lock_folder(folder: Path, *, wait_s: float = 3.0) -> int | None:
    """The descriptor that holds the lock, or None. The wait lets the job of a killed predecessor end."""
    descriptor, deadline = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666), time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.02)
        else:
            return descriptor


def is_locked(folder: Path) -> bool:
    if (descriptor := lock_folder(folder, wait_s=0)) is not None:
        os.close(descriptor)
    return descriptor is None
