from contextlib import closing

import pytest

from pgssd.app.service.processing import attempt, processor
from pgssd.dicom.reader import Reading
from support import analytic_study
from support.bench import Bench, MoodyArchive
from support.patients import Study
from support.rig import Network


@pytest.fixture
def network():
    with closing(Network()) as network:
        yield network


@pytest.fixture(scope="session")
def new_study(analytic_folder, tmp_path_factory):
    source = analytic_study.read_series(analytic_folder)

    def new_study(patient_id, folder=None, **options):
        return Study(source, folder or tmp_path_factory.mktemp("sent") / "study", patient_id, **options)

    return new_study


@pytest.fixture
def archive():
    with closing(MoodyArchive()) as archive:
        yield archive


@pytest.fixture
def in_process(monkeypatch):
    """Jobs run in the test's process, which has their libraries loaded."""
    monkeypatch.setattr(processor, "call_in_child", lambda attempt, **_: attempt.run())


@pytest.fixture
def bench(archive, in_process, tmp_path):
    with closing(Bench(tmp_path / "spool", archive)) as bench:
        yield bench


@pytest.fixture
def jobs(monkeypatch):
    """For tests of when a job starts and what it is told. Lists each one's warnings, and writes no images."""
    started = []

    def note(input, output, settings, warnings):
        started.append(" ".join(warnings))
        output.mkdir()
        passes = len(Reading(input, settings).passes.slices)
        return {
            "verdict": "warn" if warnings else "pass",
            "input": {"passes": passes},
            "fit": {"passes": range(passes)},
            "series": {"ki_conventional": {"values_sha256": ""}},
            "input_function": {"description": ""},
        }

    monkeypatch.setattr(attempt, "run_quietly", note)
    return started
