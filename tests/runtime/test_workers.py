import os
import subprocess
import sys

import pytest

from pgssd.runtime import workers
from pgssd.runtime.workers import Workers
from support.batches import meet


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: 3)


def work(tmp_path, fault=""):
    with Workers(meet, [(n, tmp_path / "met", os.getpid(), fault) for n in range(12)], seconds=60) as results:
        return list(results)


def test_other_processes_share_the_work_and_end_with_it(tmp_path):
    numbers, processes = zip(*work(tmp_path), strict=True)
    assert numbers == tuple(range(12))
    others = set(processes) - {os.getpid()}
    assert others
    for process in others:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


def test_the_batch_of_a_worker_that_dies_is_done_here(tmp_path):
    assert work(tmp_path, "death") == [(number, os.getpid()) for number in range(12)]


def test_the_first_error_is_raised_wherever_it_happened(tmp_path):
    with pytest.raises(ValueError, match=r"batch 1$"):
        work(tmp_path, "error")


def test_work_goes_on_where_no_process_can_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nonexistent")
    with Workers(sum, [[1, 2], [3, 4]], seconds=60) as sums:
        assert list(sums) == [3, 7]


def test_a_script_needs_no_main_guard(tmp_path, repository):
    (tmp_path / "script.py").write_text(
        f"import os, pathlib, sys; sys.path.append({str(repository / 'tests')!r})\n"
        "from support.batches import meet\n"
        "from pgssd.runtime import workers\n"
        "workers.cores = lambda: 2\n"
        "with open('runs', 'a') as file: file.write('ran')\n"
        "with workers.Workers(meet, [(0, pathlib.Path('met'), os.getpid(), '')] * 3, seconds=60) as results:\n"
        "    list(results)\n"
    )
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert (tmp_path / "runs").read_text() == "ran"
