"""Pure-Python work, shared between this process and some others.

multiprocessing does not serve: a fork hangs once torch has run, and a spawn runs the user's script again.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Generic, Self, TypeVar

from pgssd.runtime.threads import cores

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_MOST_WORKERS = 7
_START_SECONDS = 0.3


class Workers(Generic[Batch, Result]):
    """Starts to apply a module's function to batches, and gives the results in order.

    Whoever iterates works too, and takes over from a worker that fails. So results and errors are those of a plain
    loop. `seconds` is about what that loop would take, which decides how many workers are worth starting. They
    inherit `descriptors`.

    >>> with Workers(sum, [[1, 2], [3, 4]], seconds=0) as sums:
    ...     list(sums)
    [3, 7]
    """

    def __init__(
        self,
        function: Callable[[Batch], Result],
        batches: Sequence[Batch],
        *,
        seconds: float,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._function, self._batches = function, batches
        self._replies: list[Future[bytes | None]] = [Future() for _ in batches]
        self._waiting = deque(range(len(batches)))
        self._workers: list[tuple[subprocess.Popen[bytes], Thread]] = []
        with suppress(OSError):
            for _ in range(min(cores() - 1, _MOST_WORKERS, len(batches) - 1, int(seconds / _START_SECONDS))):
                process = _start(descriptors)
                feeder = Thread(target=self._feed, args=(process,), daemon=True)
                feeder.start()
                self._workers.append((process, feeder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        for process, feeder in self._workers:
            process.kill()
            feeder.join()

    def __iter__(self) -> Iterator[Result]:
        own: dict[int, Future[Result]] = {}
        for index, batch in enumerate(self._batches):
            while index not in own and not self._replies[index].done() and (other := self._take()) is not None:
                own[other] = Future()
                try:
                    own[other].set_result(self._function(self._batches[other]))
                except Exception as error:
                    own[other].set_exception(error)
            if index in own:
                yield own.pop(index).result()
            else:
                reply, self._replies[index] = self._replies[index].result(), Future()
                yield self._function(batch) if reply is None else pickle.loads(reply)

    def _take(self) -> int | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        with suppress(Exception), process:
            # A worker takes no batch before it is ready, so none has to wait for its imports.
            pickle.dump(self._function, process.stdin)
            process.stdin.flush()
            pickle.load(process.stdout)
            while (index := self._take()) is not None:
                reply = None
                try:
                    pickle.dump(self._batches[index], process.stdin)
                    process.stdin.flush()
                    reply = pickle.load(process.stdout)
                finally:
                    self._replies[index].set_result(reply)


def _start(descriptors: Sequence[int]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable or "", "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # pydicom's warnings can identify a patient
        pass_fds=descriptors,
    )


def _serve() -> None:
    """Answer each batch until the pipe closes. Replies are pickled twice, so that the feeder only moves bytes."""
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # a library that prints must not garble the replies
        function, reply = pickle.load(sys.stdin.buffer), b""
        with suppress(EOFError):
            while True:
                pickle.dump(reply, replies)
                replies.flush()
                reply = pickle.dumps(function(pickle.load(sys.stdin.buffer)))


if __name__ == "__main__":
    _serve()
