"""The job through the library."""

import hashlib
import json
from concurrent.futures import CancelledError

import numpy as np
import pydicom
import pytest

from pgssd.errors import Refusal
from pgssd.pipeline import sequence, stages
from pgssd.pipeline.job import open_job
from pgssd.settings import Settings
from support import analytic_study as truth


@pytest.fixture(scope="module")
def outputs(analytic_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    for denoiser in ("none", "gaussian"):
        sequence.run(analytic_folder, folder / denoiser, Settings(denoiser=denoiser))
    return folder


def descriptions(output):
    return {name: truth.read_header(output / name).SeriesDescription for name in truth.SERIES}


@pytest.mark.parametrize("region", [truth.LESION, truth.FAINT_LESION, truth.LIVER], ids=["lesion", "faint", "liver"])
def test_conventional_ki_is_within_half_a_percent_in_every_voxel(outputs, region):
    ki = truth.read_values(outputs / "gaussian" / "ki_conventional")
    np.testing.assert_allclose(ki[region], truth.KI[region], rtol=0.005)


def test_the_intercept_is_the_true_one(outputs):
    np.testing.assert_allclose(truth.read_values(outputs / "none" / "intercept"), truth.INTERCEPT, rtol=0.005)


def test_ki_and_intercept_come_from_the_denoised_frames(outputs):
    for name in ("denoised", "ki", "intercept"):
        smooth, sharp = (truth.read_values(outputs / run / name) for run in ("gaussian", "none"))
        assert np.abs(smooth - sharp).max() > 0.01 * sharp.max()


def test_without_a_denoiser_the_fitted_passes_come_back_and_every_series_says_so(outputs, analytic_folder):
    source = truth.read_values(analytic_folder).reshape(truth.SHAPE[0], len(truth.PASS_STARTS_MIN), -1)[:, 2:]
    np.testing.assert_allclose(
        truth.read_values(outputs / "none" / "denoised").reshape(source.shape), source, rtol=1e-3
    )
    assert all("not denoised" in text for text in descriptions(outputs / "none").values())
    assert not any("not denoised" in text for text in descriptions(outputs / "gaussian").values())


@pytest.mark.parametrize("run", ["none", "gaussian"])
def test_every_series_is_for_research_and_one_is_conventional(outputs, run):
    texts = descriptions(outputs / run)
    assert all(text.lower().count("research") == 1 for text in texts.values())
    assert [name for name, text in texts.items() if "conventional" in text.lower()] == ["ki_conventional"]


def test_the_record_ties_the_results_to_their_input(outputs, analytic_folder):
    text = (outputs / "gaussian" / "result.json").read_text()
    record, source = json.loads(text), truth.read_series(analytic_folder)
    assert record["format_version"] == 1
    assert Settings(**record["settings"]) == Settings(denoiser="gaussian")
    assert record["input"]["study_uid"] == source[0].StudyInstanceUID
    assert set(record["input"]["series_uids"]) == {image.SeriesInstanceUID for image in source}
    assert record["fit"] == {"passes": [3, 4, 5, 6, 7, 8], "start_min": pytest.approx(20), "end_min": pytest.approx(85)}
    for name in truth.SERIES:
        written = {image.SeriesInstanceUID for image in map(pydicom.dcmread, (outputs / "gaussian" / name).iterdir())}
        assert set(record["series"][name]["series_uids"]) == written
    assert hashlib.sha256((analytic_folder / "blood.csv").read_bytes()).hexdigest() in text
    assert not any(value in text for value in truth.PATIENT.values())


def test_the_recorded_settings_give_the_same_numbers_again(outputs, analytic_folder, tmp_path):
    first = json.loads((outputs / "gaussian" / "result.json").read_text())
    again = sequence.run(analytic_folder, tmp_path, Settings(**first["settings"]))
    assert again["input"] == first["input"]
    for name in ("ki", "intercept", "ki_conventional", "ki_sd", "fit_error"):
        assert again["series"][name]["values_sha256"] == first["series"][name]["values_sha256"]


def test_chosen_passes_before_t_star_are_left_out_with_a_warning(analytic_folder, tmp_path):
    record = sequence.run(analytic_folder, tmp_path, Settings(denoiser="none", t_star=25, passes=(3, 4, 5, 7, 8)))
    assert record["fit"]["passes"] == [4, 5, 7, 8]
    assert any("before t* = 25 min and are not fitted: 3." in warning for warning in record["warnings"])
    np.testing.assert_allclose(truth.read_values(tmp_path / "ki")[truth.LIVER], truth.KI[truth.LIVER], rtol=0.005)


def test_bad_weights_stop_the_job_before_the_study_is_read(tmp_path):
    (tmp_path / "weights.safetensors").write_bytes(b"damaged")
    with pytest.raises(Refusal, match=r"weights\.safetensors"):
        sequence.run(tmp_path / "no such study", tmp_path / "out", Settings(weights=tmp_path / "weights.safetensors"))
    assert [path.name for path in tmp_path.iterdir()] == ["weights.safetensors"]


def test_adapting_without_the_trainer_is_refused(analytic_folder, tmp_path):
    with pytest.raises(Refusal, match="needs the trainer"):
        sequence.run(analytic_folder, tmp_path, Settings(adapt=5))


def test_a_cancelled_job_stops_within_its_step(analytic_folder, tmp_path):
    with pytest.raises(CancelledError), open_job(analytic_folder, tmp_path, Settings(denoiser="none")) as job:
        job.cancelled.set()
        stages.read(job)


def test_a_job_without_its_record_leaves_no_results(analytic_folder, tmp_path):
    with pytest.raises(RuntimeError), open_job(analytic_folder, tmp_path, Settings(denoiser="none")) as job:
        (job.staging / "ki").mkdir()
    assert not list(tmp_path.iterdir())
