"""The service's log, which must hold no text from a header or from a user's file.

A line names a study by its key, and adds only numbers and fixed sentences. Refusals and errors can quote anything, so
their messages are never logged: they stay with the study, for the status, and are removed with it.
"""

import errno
import logging
import os
import sys
import threading
import traceback

logger = logging.getLogger(__name__)


def describe_fault(error: BaseException | None) -> str:
    """The system's words for an error of the host, or else an error's type and the lines of code that led to it."""
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return os.strerror(error.errno)
    frames = traceback.format_tb(error.__traceback__) if error else []
    return f"{type(error).__name__}\n{''.join(frames)}".rstrip()


def mute_others() -> None:
    """Keep other libraries' records, and the messages of uncaught errors, off standard error."""
    logging.getLogger().addHandler(logging.NullHandler())
    sys.excepthook = lambda _, error, __: log_fault(error)
    threading.excepthook = lambda caught: log_fault(caught.exc_value)
    sys.unraisablehook = lambda caught: log_fault(caught.exc_value)


def log_fault(error: BaseException | None) -> None:
    logger.error("A fault: %s", describe_fault(error))
