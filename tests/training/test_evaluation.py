from dataclasses import replace

import numpy as np
import pytest

from pgssd.models.denoisers import Denoiser
from pgssd.study.frames import ArrayFrames
from pgssd.training.evaluation import metrics
from pgssd.training.evaluation.comparison import CONVENTIONAL, DEFAULT, TRUTH, Contender, compare, contenders
from pgssd.training.evaluation.report import write_report
from pgssd.training.evaluation.sets import Case
from pgssd.training.evaluation.tables import summarise
from pgssd.training.simulator import Scan, random_body
from support.simulated import CPU


class Shrinking(Denoiser):
    def __call__(self, study, patlak):
        return replace(study, frames=ArrayFrames(0.9 * study.frames.block()))


@pytest.fixture(scope="module")
def compared():
    case = Case("small", lambda rng: random_body(rng, (6, 6, 6), extent_mm=(470, 670)), Scan(), 25, 0)
    methods = [*contenders(CPU), Contender("Shrinking", Shrinking())]
    return compare([case, replace(case, name="free", lesions=0, role="lesion-free")], methods), methods


def test_the_tables_show_a_known_loss(compared):
    accuracy, paper, *_ = summarise(*compared).values()
    conventional, shrinking = accuracy.loc[14, CONVENTIONAL], accuracy.loc[14, "Shrinking"]
    assert conventional["mean gain"] == 1
    assert conventional["kept"] == pytest.approx(100, abs=8)
    assert shrinking["kept"] == pytest.approx(0.9 * conventional["kept"], abs=1)
    assert 100 + shrinking["bias 1-10 ml"] == pytest.approx(0.9 * (100 + conventional["bias 1-10 ml"]), abs=0.1)
    assert paper.loc[(14, "Shrinking"), "MNRSS over the input's"] == pytest.approx(1)
    assert paper.loc[(6, CONVENTIONAL), "NSTD, small"] == pytest.approx(0.248, rel=0.15)
    assert paper.loc[(6, TRUTH), "SNR 1-10 ml"] > paper.loc[(6, DEFAULT), "SNR 1-10 ml"] / 2 > 0.6


def test_the_report_has_every_method_and_plot(compared, tmp_path):
    text = write_report(*compared, tmp_path)
    assert all(f"| {frames} | {method.name} |" in text for frames in (14, 6) for method in compared[1])
    assert "False hot spots" in text
    assert len(list(tmp_path.glob("*.png"))) == 9


def test_equation_8_as_printed():
    frames, residuals = np.array([1.0, 2, 3, 4]), np.array([0.5, -0.5, -0.5, 0.5])
    assert metrics.nrss(frames, residuals) == pytest.approx(1 / 4 / 10**2)


def test_size_classes_are_the_papers():
    assert [metrics.size_class(volume) for volume in (0.99, 1, 10, 10.1)] == ["< 1 ml", "1-10 ml", "1-10 ml", "> 10 ml"]
