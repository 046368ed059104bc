import threading
import time
from contextlib import nullcontext

import pytest
import torch

from pgssd.runtime import threads
from pgssd.runtime.threads import cores, in_threads, one_torch_thread


@pytest.fixture(params=[1, 16])
def machine(request, monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: request.param)


@pytest.mark.usefixtures("machine")
def test_results_and_progress_keep_their_order():
    reports = []
    results = in_threads(lambda n: time.sleep(0.02 * (n == 0)) or -n, range(5), lambda *done: reports.append(done))
    assert results == [0, -1, -2, -3, -4]
    assert reports == [(done, 5) for done in range(1, 6)]


def test_calls_overlap(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 2)
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(in_threads(lambda _: meeting.wait(), range(2))) == [0, 1]


@pytest.mark.usefixtures("machine")
def test_nothing_runs_on_after_a_cancellation():
    begun, ended = [], []

    def work(number):
        begun.append(number)
        time.sleep(0.01)
        ended.append(number)

    def cancel(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_threads(work, range(5000), cancel)
    assert len(ended) == len(begun) < 5000


@pytest.mark.parametrize(("asked", "expected"), [("", 6), ("2", 2), ("0", 6), ("64", 6), ("4,2", 6)])
def test_cores_follow_the_affinity_and_the_environment(monkeypatch, asked, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(6)))
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert cores() == expected


def test_torch_keeps_to_one_thread_in_each_and_gets_its_own_back(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 2)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        for context, expected in ((one_torch_thread, 1), (nullcontext, 3)):
            with context():
                assert {torch.get_num_threads(), *in_threads(lambda _: torch.get_num_threads(), range(4))} == {expected}
    finally:
        torch.set_num_threads(before)
