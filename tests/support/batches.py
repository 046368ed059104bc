"""Functions for `Workers`, in a module that other processes can import."""

import os
import time
from pathlib import Path


def meet(batch: tuple[int, Path, int, str]) -> tuple[int, int]:
    """The batch's number and this process. The first process waits until another has had a batch."""
    number, mark, first, fault = batch
    if os.getpid() == first:
        deadline = time.monotonic() + 120
        while not mark.exists():
            assert time.monotonic() < deadline, "No worker took a batch."
            time.sleep(0.01)
    else:
        print("a library's chatter", flush=True)
        mark.touch()
        if fault == "death":
            os._exit(1)
    if fault == "error" and number:
        raise ValueError(f"batch {number}")
    return number, os.getpid()
