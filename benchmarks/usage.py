"""What a command takes, in time and in the memory of all its processes together."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

PGSSD = Path(sys.executable).with_name("pgssd")
_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True, order=True)
class Usage:
    """`output` is what the command printed."""

    seconds: float
    user_seconds: float
    system_seconds: float
    peak_gib: float
    output: str

    def __str__(self) -> str:
        return (
            f"{self.seconds:6.2f} s ({self.user_seconds:5.1f} user, {self.system_seconds:5.1f} system), "
            f"{self.peak_gib:4.2f} GiB"
        )


def measure(*command: object) -> Usage:
    """Run a command from start to exit. Its peak starts from this process's, so keep this one small."""
    peak, parents, ended = 0, {}, Event()

    def watch() -> None:
        nonlocal peak
        while not ended.wait(_SAMPLE_SECONDS):
            peak = max(peak, _resident_bytes(process.pid, parents))

    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        Thread(target=watch, daemon=True).start()
        _, status, used = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        ended.set()
        log.seek(0)
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()}")
        return Usage(seconds, used.ru_utime, used.ru_stime, max(peak, used.ru_maxrss * 1024) / 2**30, log.read())


def _resident_bytes(root: int, parents: dict[int, int]) -> int:
    """Of a process and its descendants. Shared libraries count once for each. `parents` remembers what is known."""
    for process in set(map(int, filter(str.isdecimal, os.listdir("/proc")))) - set(parents):  # noqa: PTH208
        with suppress(OSError):
            parents[process] = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
    family, pages = [root], 0
    for member in family:
        family += [process for process, parent in parents.items() if parent == member]
        with suppress(OSError):
            pages += int(Path(f"/proc/{member}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def prepare(study: Path, output: Path) -> None:
    """Give each contender the same start: its input in the page cache, and no output."""
    for path in study.rglob("*.dcm"):
        path.read_bytes()
    shutil.rmtree(output, ignore_errors=True)
