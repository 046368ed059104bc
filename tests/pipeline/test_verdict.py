"""What the checks do to the results, and what the report says of them."""

import shutil

import numpy as np
import pydicom
import pytest
from masks.test_masks import nifti

from pgssd.dicom.export import export_study
from pgssd.models.pgssdnet.network import PGSSDNet
from pgssd.pipeline import sequence
from pgssd.report.views import project, scale_top
from pgssd.settings import Settings
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid
from support import analytic_study as truth


@pytest.fixture
def first_page(tool):
    return lambda output: " ".join(tool("pdftotext", "-l", 1, output / "report.pdf", "-").split())


@pytest.fixture(scope="module")
def moved_folder(analytic_folder, tmp_path_factory):
    """The last two passes lie 8 mm to the left."""
    folder = shutil.copytree(analytic_folder, tmp_path_factory.mktemp("moved") / "study")
    for image in truth.read_series(folder):
        if image.SeriesNumber >= 7:
            image.PixelData = np.roll(image.pixel_array, 2, axis=1).tobytes()
            image.save_as(image.filename)
    return folder


def test_a_rejected_network_leaves_every_series_undenoised(analytic_folder, tmp_path, monkeypatch, first_page):
    monkeypatch.setattr(PGSSDNet, "forward", lambda self, frames, *rest: frames / 2)
    record = sequence.run(analytic_folder, tmp_path, Settings(glucose=5))
    assert (record["verdict"], record["denoised"], record["self_check"]["accepted"]) == ("fail", False, False)
    assert all("not denoised" in truth.read_header(tmp_path / name).SeriesDescription for name in record["series"])
    assert all(truth.read_header(tmp_path / name).SeriesDescription.startswith("FAIL ") for name in record["series"])
    np.testing.assert_array_equal(*(truth.read_values(tmp_path / name) for name in ("ki", "ki_conventional")))
    assert truth.read_values(tmp_path / "denoised").max() == pytest.approx(truth.read_values(analytic_folder).max())
    page = first_page(tmp_path)
    assert "FAIL" in page and "rejected the network" in page and "Denoised Ki" not in page


def test_motion_is_corrected_by_default(moved_folder, tmp_path, first_page):
    record = sequence.run(moved_folder, tmp_path, Settings(denoiser="none"))
    assert (record["verdict"], record["motion"]["corrected"]) == ("warn", [7, 8])
    assert truth.read_values(tmp_path / "ki")[truth.LESION].mean() == pytest.approx(0.03, rel=0.05)
    assert "Motion corrected in passes 7, 8" in truth.read_header(tmp_path / "denoised").DerivationDescription
    assert "Passes corrected: 7-8" in first_page(tmp_path)


def test_motion_that_is_not_corrected_fails(moved_folder, tmp_path):
    record = sequence.run(moved_folder, tmp_path, Settings(denoiser="none", motion_correction=False))
    assert (record["verdict"], record["motion"]["moved"], record["motion"]["corrected"]) == ("fail", [7, 8], [])
    assert truth.read_values(tmp_path / "ki")[truth.LESION].mean() < 0.8 * 0.03


def run_on_phantom(folder, start_min, pass_min, count, noise=0.0, **settings):
    """A hot cube in a block, constant once corrected for decay, with the made-up blood of docs/commissioning.md."""
    activity = np.zeros((count, 16, 24, 24), np.float32)
    activity[:, :, 4:20, 4:20], activity[:, 6:10, 10:14, 10:14] = 5000, 20_000
    activity *= 1 + noise * np.random.default_rng(0).standard_normal(activity.shape)
    starts = np.tile(start_min + pass_min * np.arange(count)[:, None], 16)
    timing = (starts, np.full(starts.shape, pass_min), tuple(range(1, count + 1)))
    export_study(Study(ArrayFrames(activity), Grid(activity.shape[1:], (6.0, 6.0, 6.0)), *timing), folder / "study")
    rows = "".join(f"{n / 4},{25 * np.exp(-0.015 * n / 4)}\n" for n in range(481))
    (folder / "study" / "blood.csv").write_text("time (min),plasma (kBq/mL)\n" + rows)
    return sequence.run(folder / "study", folder / "out", Settings(denoiser="none", **settings))


def test_a_phantom_has_the_ki_that_the_commissioning_guide_predicts(tmp_path):
    record = run_on_phantom(tmp_path, 20.0, 10.0, 7)
    assert record["verdict"] == "warn" and len(record["warnings"]) == 1 and "no aorta" in record["warnings"][0]
    for name, per_kbq_ml in (("ki", 0.0006), ("intercept", 0.04)):
        values = truth.read_values(tmp_path / "out" / name)
        assert values[8, 12, [5, 12]] == pytest.approx([5 * per_kbq_ml, 20 * per_kbq_ml], rel=0.002)


def test_the_standard_errors_match_the_scatter_of_independent_voxels(tmp_path):
    background = np.zeros((16, 24, 24), np.uint8)
    background[[1, 2, 3, 12, 13, 14], 6:18, 6:18] = 1
    voi = nifti(tmp_path, background, Grid(background.shape, (6.0, 6.0, 6.0)))
    (region,) = run_on_phantom(tmp_path, 20.0, 7.0, 10, noise=0.1, voi=voi)["regions"]
    ki, sd, misfit = (
        truth.read_values(tmp_path / "out" / name)[background > 0] for name in ("ki", "ki_sd", "fit_error")
    )
    assert sd.mean() == pytest.approx(ki.std(), rel=0.15) and misfit.mean() == pytest.approx(1, rel=0.15)
    assert region["ki_se_per_min"] == pytest.approx(ki.std() / ki.size**0.5, rel=0.3)


def test_a_short_window_fails_and_the_pacs_gets_the_same_report(tmp_path, first_page):
    record = run_on_phantom(tmp_path, 45.0, 3.0, 5, noise=1.0)
    assert record["verdict"] == "fail" and "45-60 min is too short" in first_page(tmp_path / "out")
    document = pydicom.dcmread(min((tmp_path / "out" / "report_dicom").iterdir()))
    pdf = document.EncapsulatedDocument[: document.EncapsulatedDocumentLength]
    assert pdf == (tmp_path / "out" / "report.pdf").read_bytes() and "FAIL" in document.SeriesDescription


@pytest.mark.parametrize(
    "orientation", [(1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, -1, 0), (1, 0, 0, 0, -1, 0), (0, 1, 0, 0, 0, -1)]
)
def test_the_head_is_up_and_the_patients_left_is_on_the_right(orientation):
    grid = Grid((5, 6, 7), (4.0, 3.0, 2.0), orientation=orientation)
    x, _, z = np.moveaxis(grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)
    assert (np.diff(project(z, grid), axis=0) < 0).all() and (np.diff(project(x, grid), axis=1) > 0).all()


def test_a_brain_gets_a_wider_scale_and_a_whole_body_the_usual_one():
    body, brain = np.repeat([0.002, 0.035], [97, 3]), np.repeat([0.002, 0.018, 0.035], [30, 30, 40])
    assert (scale_top(body, 0.03), scale_top(brain, 0.03)) == (0.03, 0.06)
