from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from pgssd.kinetics.patlak import fit_maps
from pgssd.models.denoisers import Denoiser
from pgssd.study.frames import ArrayFrames
from pgssd.training.evaluation import metrics
from pgssd.training.evaluation.comparison import CONVENTIONAL, DEFAULT, TRUTH, Contender, compare, contenders
from pgssd.training.evaluation.report import write_report
from pgssd.training.evaluation.sets import Case, noise_draws
from pgssd.training.evaluation.tables import summarise
from pgssd.training.simulator import Scan, random_body
from support.simulated import CPU, abdomen, operator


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


class IgnoringFaintLesions(Denoiser):
    def __init__(self, case):
        self.background = case.simulate().background

    def __call__(self, study, patlak):
        return self.background.select(study.pass_numbers)


def test_a_method_that_erases_faint_lesions_keeps_none_of_their_contrast():
    body = partial(random_body, spacing_mm=(5, 5, 5), extent_mm=(420, 600))
    case = Case("faint", body, Scan(noise_level=0.3), 4, 0, faint_lesions=60, draws=2)
    methods = [Contender(CONVENTIONAL, Denoiser(), True), Contender(DEFAULT, IgnoringFaintLesions(case), True)]
    tables = summarise(compare([case], methods), methods)
    kept = tables["Faint lesions: contrast kept in %"].map(lambda cell: float(cell.split()[0]))
    assert kept.loc[14, CONVENTIONAL][["Ki-only", "ordinary"]].tolist() == pytest.approx([100, 100], abs=12)
    assert kept.loc[14, DEFAULT][["Ki-only", "ordinary"]].tolist() == pytest.approx([0, 0], abs=0.1)
    assert "±" in tables["Ki gain with its 95% interval over the noise draws"].loc[(14, DEFAULT), "faint"]


def test_the_draws_have_the_same_noise_level_and_nearly_independent_ki():
    simulation = abdomen()
    patlak, body = operator(simulation), simulation.anatomy.labels > 0
    true_ki = fit_maps(simulation.truth.frames, patlak).ki_per_min
    draws = noise_draws(simulation.study, simulation.truth, patlak, 4)
    errors = np.array([(fit_maps(draw.frames, patlak).ki_per_min - true_ki)[body] for draw in draws])
    assert errors.std(axis=1) == pytest.approx([errors.std()] * 4, rel=0.05)
    assert np.abs(np.corrcoef(errors) - np.eye(4)).max() < 0.3


def test_equation_8_as_printed():
    frames, residuals = np.array([1.0, 2, 3, 4]), np.array([0.5, -0.5, -0.5, 0.5])
    assert metrics.nrss(frames, residuals) == pytest.approx(1 / 4 / 10**2)


def test_size_classes_are_the_papers():
    assert [metrics.size_class(volume) for volume in (0.99, 1, 10, 10.1)] == ["< 1 ml", "1-10 ml", "1-10 ml", "> 10 ml"]
