"""How a command's process ends: on a refusal with one message, and on a signal after it has cleaned up."""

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
