"""An output folder that appears whole or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pgssd.errors import Refusal

_PARTIAL = ".pgssd-partial"
_NOT_CONTENT = {_PARTIAL, "lost+found"}


@contextmanager
def staged(output: Path) -> Iterator[Path]:
    """A hidden folder whose content becomes `output` when the block ends well, and is removed otherwise.

    A new `output` appears by one rename. An existing one may be a mount point, so it is kept: the hidden folder lies
    inside it, and its folders move out first and its files last. What a killed job left hidden, the next one removes.
    """
    with ExitStack() as cleanup:
        with writing_to(output):
            target = Path(os.path.realpath(output))
            existed = target.exists()
            hidden = target / _PARTIAL if existed else target.with_name(f".{target.name}{_PARTIAL}")
            _refuse_unless_empty(output)
            hidden.mkdir(parents=True, exist_ok=True)
            try:
                fcntl.flock(cleanup.enter_context((hidden / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refusal(f"Another job is writing to {output}. Wait for it, or choose another folder.") from None
            cleanup.callback(shutil.rmtree, hidden, ignore_errors=True)
            content = hidden / "content"
            shutil.rmtree(content, ignore_errors=True)
            content.mkdir()
        yield content
        with writing_to(output):
            _refuse_unless_empty(output)
            if existed:
                _move_entries(content, target)
            else:
                content.rename(target)


@contextmanager
def writing_to(output: Path) -> Iterator[None]:
    """Turn the system's failure to write, such as a full disk, into a refusal."""
    try:
        yield
    except OSError as error:
        cause: BaseException = error
        while isinstance(cause.__cause__, OSError):  # pydicom wraps the system's error once per nested tag
            cause = cause.__cause__
        raise Refusal(
            f"The results cannot be written to {output}: {getattr(cause, 'strerror', None) or cause}. "
            "Choose an output folder that you may write to, on a disk with enough room."
        ) from None


def _refuse_unless_empty(output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise Refusal(f"The output folder {output} is a file. Choose a new or empty folder.")
    if output.exists() and any(entry.name not in _NOT_CONTENT for entry in output.iterdir()):
        raise Refusal(f"The output folder {output} is not empty. Choose a new or empty folder; nothing is overwritten.")


def _move_entries(source: Path, target: Path) -> None:
    names = [entry.name for entry in sorted(source.iterdir(), key=Path.is_file)]
    try:
        for name in names:
            (source / name).rename(target / name)
    except BaseException:
        for name in reversed(names):
            if not (source / name).exists():
                (target / name).rename(source / name)
        raise
