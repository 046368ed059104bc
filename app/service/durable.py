"""Changes to files that are whole or absent, and that outlast a loss of power once they return."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def write(path: Path, content: bytes, *, drafts: Path | None = None) -> None:
    """Write a file by way of a draft, which lies in `drafts` or beside it. One thread at a time may use a draft."""
    draft = (drafts or path.parent) / f".{path.name}"
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    sync(path.parent)


def publish(draft: Path, folder: Path) -> None:
    """Move a folder and all that it holds into place."""
    for path in (*draft.rglob("*"), draft):
        sync(path)
    make_folder(folder.parent)
    draft.rename(folder)
    sync(folder.parent)
