"""Calling a function in a process of its own, whose crash or hunger for memory harms nothing else."""

import logging
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pgssd.app.cli.terminal import set_up_logging
from pgssd.errors import Refusal

T = TypeVar("T")


class Crash(Refusal):
    """The process ended without an answer. Another try may succeed."""


def call_in_child(function: Callable[[], T], *, lock: int, limit_s: float | None = None) -> T:
    """Return what a picklable function returns, or raise its `Refusal`.

    The child ends when this process does. It shares the descriptor `lock`, so that no successor starts before then.
    """
    line = [sys.executable, "-P", "-c", f"from {__name__} import answer; answer()"]
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[lock], start_new_session=True
    ) as child:
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError):
                os.write(child.stdin.fileno(), pickle.dumps(pickle.dumps(function)))
            if not select.select([child.stdout], [], [], limit_s)[0]:
                raise Refusal(f"The job was stopped after {limit_s:g} s. Raise --job-seconds, or use a faster device.")
            reply = pickle.load(child.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise Crash(_cause(child.wait())) from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    if isinstance(reply, Refusal):
        raise reply
    return reply


def _cause(status: int) -> str:
    if status == -signal.SIGKILL:
        return "The job was killed, most likely for lack of memory. Give it more memory, and try again."
    how = f"signal {-status}" if status < 0 else f"exit status {status}"
    return f"The job ended with {how}, which is a fault in pgssd. Report it, with what the log shows."


def answer() -> None:
    """The child's side."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with suppress(OSError):  # when memory runs out, the kernel takes the job and not its parent
        Path("/proc/self/oom_score_adj").write_text("1000")
    set_up_logging(logging.WARNING)
    try:
        pickled = pickle.load(sys.stdin.buffer)  # twice, since its imports must not delay the watch on the parent
        threading.Thread(target=_end_with_parent, daemon=True).start()
        try:
            reply = pickle.loads(pickled)()
        except Refusal as refusal:
            reply = refusal
        replies.write(pickle.dumps(reply))
        replies.flush()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)
