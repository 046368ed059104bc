"""How a command's process starts, and how it ends: on a refusal with one message, on a signal after cleaning up."""

import gc
import importlib.util
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from types import FrameType

from pgssd.errors import Refusal

REFUSED = 3
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """A signal asked the process to end."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def _stop(number: int, frame: FrameType | None) -> None:
    for other in STOP_SIGNALS:  # a second Ctrl-C must not cut the clean-up short
        signal.signal(other, signal.SIG_IGN)
    raise Stopped(number)


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a file name or a header cannot steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


@contextmanager
def loading_modules() -> Iterator[None]:
    """Modules live until the process ends, so the garbage collector need not search them, now or at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_monai_deploy() -> None:
    """Import MONAI Deploy without MONAI, in whose folder it lies, and which would load all of itself for seconds.

    MONAI can still be imported afterwards.
    """
    import pgssd.operators  # noqa: F401  (readies the process, so it comes before MONAI Deploy)

    if "monai" not in sys.modules and (spec := importlib.util.find_spec("monai")):
        sys.modules["monai"] = importlib.util.module_from_spec(spec)
        try:
            importlib.import_module("monai.deploy")
        finally:
            del sys.modules["monai"]


@contextmanager
def clean_exit() -> Iterator[None]:
    """Run a command in the main thread."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, _stop)
    try:
        yield
    except Refusal as refusal:
        print(f"Error: {printable(str(refusal))}", file=sys.stderr)
        sys.exit(REFUSED)
    except Stopped as stopped:
        with suppress(OSError):  # after SIGHUP there is no terminal
            sys.stdout.flush()
            print(f"Stopped by {stopped.signal.name}.", file=sys.stderr, flush=True)
        os._exit(128 + stopped.signal)  # a stage may still be computing in its thread
