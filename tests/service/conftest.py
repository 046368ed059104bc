from contextlib import closing

import pytest

from support import analytic_study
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
