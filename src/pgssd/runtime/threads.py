"""Work on a study's slices, spread over the cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from pgssd.runtime.progress import Progress, silent

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4
"""More would mostly wait for the interpreter's lock."""


def cores() -> int:
    """The cores that this process may use. OMP_NUM_THREADS lowers the number, as it does for torch."""
    allowed, asked = len(os.sched_getaffinity(0)), os.environ.get("OMP_NUM_THREADS", "")
    return min(allowed, int(asked) or allowed) if asked.isdecimal() else allowed


def in_threads(function: Callable[[Item], Result], items: Sequence[Item], progress: Progress = silent) -> list[Result]:
    """The function's result for each item, in their order. After an error, no call is still running or begins.

    It suits numpy and files, which release the interpreter's lock. torch needs `one_torch_thread` around it.
    """
    threads, results = min(cores(), _MOST_THREADS, len(items)), []
    pool = ThreadPoolExecutor(max(threads, 1))
    try:
        for result in pool.map(function, items) if threads > 1 else map(function, items):
            results.append(result)
            progress(len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Keep each torch operation to its own thread: this one, or one that starts meanwhile.

    torch's threads wait for each other after every operation. On a busy machine, that makes small ones far slower.
    """
    import torch  # slow to import, and reading does without it

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
