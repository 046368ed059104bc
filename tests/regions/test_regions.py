"""The region tables, against a calculation from the written images that shares no code with them."""

import csv
import json
import shutil
from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
from masks.test_masks import CT, inside, nifti, segmentation, structure_set

from pgssd.dicom.reading.inspection import inspect_folder
from pgssd.errors import Refusal
from pgssd.pipeline import sequence, stages
from pgssd.settings import Settings, load_settings
from support import analytic_study as truth

FINE = replace(CT, shape=(48, 112, 128), origin_mm=(-61.5, -51.5, -201.0))
FORMULA, MARKUP = '=1+1;"a",b', "Läsion $x^$ 肝"
BOXES = {FORMULA: truth.LESION, MARKUP: np.s_[10:15, 7:12, 20:25], "liver": truth.LIVER}
GLUCOSE, LUMPED_CONSTANT = 5.5, 0.8


def in_mm(box):
    """The corners of a box of voxels, as (x, y, z)."""
    return [
        [first + 4 * getattr(part, end) for first, part in zip((-62, -52, -202), box[::-1], strict=True)]
        for end in ("start", "stop")
    ]


def write_mask(form, folder, frame_uid, boxes=BOXES):
    boxes_mm = {name: in_mm(box) for name, box in boxes.items()}
    if form == "seg":
        return segmentation(folder, boxes_mm, FINE, frame_uid)
    if form == "rtstruct":
        return structure_set(folder, boxes_mm, frame_uid=frame_uid)
    return nifti(folder, sum(inside(FINE, box) * np.int16(n) for n, box in enumerate(boxes_mm.values(), 1)), FINE)


@pytest.fixture(scope="module")
def study(analytic_folder, tmp_path_factory):
    """With a name in Latin-1."""
    folder = shutil.copytree(analytic_folder, tmp_path_factory.mktemp("regions") / "study")
    for path in folder.glob("*.dcm"):
        image = pydicom.dcmread(path)
        image.SpecificCharacterSet, image.PatientName = "ISO_IR 100", "Müller^Åsa"
        image.save_as(path)
    return folder


@pytest.fixture(scope="module")
def frame_uid(study):
    return truth.read_header(study).FrameOfReferenceUID


@pytest.fixture(scope="module")
def outputs(study, frame_uid):
    for form in ("nifti", "seg", "rtstruct"):
        voi = write_mask(form, study.parent, frame_uid)
        settings = Settings(denoiser="gaussian", voi=voi, glucose=GLUCOSE, lumped_constant=LUMPED_CONSTANT)
        sequence.run(study, study.parent / f"from {form}", settings)
    return study.parent


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def frames_at_injection(folder):
    """(pass, slice, row, column) for the six fitted passes."""
    values = truth.read_values(folder).reshape(truth.SHAPE[0], -1, *truth.SHAPE[1:]).swapaxes(0, 1)[-6:]
    return values * 2 ** (np.array(truth.PASS_STARTS_MIN[-6:]) / 109.77)[:, None, None, None]


def peak(volume, box):
    """By points scattered evenly through a sphere of 1 ml."""
    points = np.random.default_rng(0).uniform(-6.204, 6.204, (20_000, 3))
    offsets = np.rint(points[np.linalg.norm(points, axis=1) < 6.204] / truth.SPACING_MM).astype(int)
    centres = np.mgrid[box].reshape(3, -1).T
    return max(volume[tuple((centre + offsets).clip(0, np.subtract(volume.shape, 1)).T)].mean() for centre in centres)


@pytest.mark.parametrize("form", ["nifti", "seg", "rtstruct"])
def test_the_tables_agree_with_the_images(outputs, study, form):
    output = outputs / f"from {form}"
    rows, curves = read_csv(output / "regions.csv"), read_csv(output / "region_curves.csv")
    intercept = truth.read_values(output / "intercept")
    for prefix, maps, images in (("", "ki", output / "denoised"), ("conventional_", "ki_conventional", study)):
        ki, frames = truth.read_values(output / maps), frames_at_injection(images)
        suv = frames[-1] * 70e3 / 250e6
        for row, box in zip(rows, BOXES.values(), strict=True):
            assert float(row["volume_ml"]) == pytest.approx(ki[box].size * 0.064)
            expected = {
                "suv_mean": suv[box].mean(),
                "suv_max": suv[box].max(),
                "ki_mean_per_min": ki[box].mean(),
                "ki_max_per_min": ki[box].max(),
                "intercept_mean": (truth.INTERCEPT if prefix else intercept)[box].mean(),
                "mrglu_umol_min_100ml": 100 * ki[box].mean() * GLUCOSE / LUMPED_CONSTANT,
            }
            assert {name: float(row[prefix + name]) for name in expected} == pytest.approx(expected, rel=0.003)
            assert float(row[f"{prefix}ki_peak_per_min"]) == pytest.approx(peak(ki, box), rel=0.01)
            curve = [float(one[f"{prefix}activity_bq_ml"]) for one in curves if one["number"] == row["number"]]
            assert curve == pytest.approx(frames[:, *box].mean(axis=(1, 2, 3)), rel=0.001)


def test_a_regions_curve_gives_its_true_patlak_line(outputs):
    rows = [row for row in read_csv(outputs / "from seg" / "region_curves.csv") if row["region"] == "liver"]
    time, tissue, plasma, integral = (
        np.array([float(row[name]) for row in rows])
        for name in ("time_min", "conventional_activity_bq_ml", "plasma_bq_ml", "plasma_integral_bq_min_ml")
    )
    assert plasma == pytest.approx(truth.plasma_bq_ml(time), rel=0.005)
    assert np.polyfit(integral / plasma, tissue / plasma, 1) == pytest.approx([0.003, 0.8], rel=0.005)


@pytest.mark.parametrize("form", ["seg", "rtstruct"])
def test_names_stay_text(outputs, tool, form):
    output = outputs / f"from {form}"
    assert [row["region"] for row in read_csv(output / "regions.csv")] == [f"'{FORMULA}", MARKUP, "liver"]
    report = tool("pdftotext", output / "report.pdf", "-")
    assert FORMULA in report and MARKUP in report and "Müller Åsa" in report


def test_the_structured_report_holds_the_tables_numbers(outputs):
    output = outputs / "from seg"
    report = hd.sr.srread(min((output / "regions_sr").iterdir()))
    groups = report.content.get_volumetric_roi_measurement_groups()
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert [group.tracking_identifier for group in groups] == list(BOXES)
    names = ("suv_mean", "suv_max", "ki_mean_per_min", "ki_se_per_min", "ki_peak_per_min", "ki_max_per_min")
    names += ("intercept_mean", "mrglu_umol_min_100ml")
    columns = ["volume_ml", *names, *(f"conventional_{name}" for name in names), "glucose_mmol_l", "lumped_constant"]
    for group, row, box in zip(groups, read_csv(output / "regions.csv"), BOXES.values(), strict=True):
        measurements = group.get_measurements()
        assert [one.value for one in measurements] == pytest.approx([float(row[name]) for name in columns], rel=1e-5)
        assert (measurements[3].method.meaning, measurements[3].unit.value) == ("Denoised", "ml/min/ml")
        assert measurements[8].unit.CodeValue == "umol/min/dl"
        assert group.roi.graphic_data.ravel() == pytest.approx(np.mean(in_mm(box), axis=0))


def test_the_metabolic_rate_is_a_map_that_states_its_lumped_constant(outputs):
    folder = outputs / "from seg" / "mrglu"
    expected = truth.read_values(folder.with_name("ki")) * GLUCOSE / LUMPED_CONSTANT
    np.testing.assert_allclose(truth.read_values(folder), expected, atol=expected.max() / 30_000)
    header = truth.read_header(folder)
    assert header.Units == "UMOLMINML" and "LC 0.8" in header.SeriesDescription


def test_a_region_that_denoising_changed_is_named(outputs):
    record = json.loads((outputs / "from seg" / "result.json").read_text())
    lesion = record["regions"][0]
    assert lesion["ki_mean_per_min"] < 0.85 * lesion["conventional_ki_mean_per_min"]
    assert any("three standard errors: number 1" in warning for warning in record["warnings"])


def test_every_object_is_valid_in_the_study_and_left_out_when_read_again(outputs, study, tool, tmp_path):
    folders = [path for path in (outputs / "from seg").iterdir() if path.is_dir()]
    assert {path.name for path in folders} == {*truth.SERIES, "mrglu", "regions_sr"}
    for folder in folders:
        header = truth.read_header(folder)
        assert (header.PatientName, header.StudyInstanceUID) == (
            "Müller^Åsa",
            truth.read_header(study).StudyInstanceUID,
        )
        assert "(research use)" in header.SeriesDescription
        assert "Error" not in (found := tool("dciodvfy", header.filename, check=False)), found
    (tmp_path / "study").symlink_to(study)
    (tmp_path / "results").symlink_to(outputs / "from seg")
    found = inspect_folder(tmp_path, Settings())
    assert (found["passes"], found["refusal"]) == (len(truth.PASS_STARTS_MIN), None)


def test_regions_may_overlap_and_one_outside_the_images_is_named(study, frame_uid, tmp_path):
    boxes = {"lesion": truth.LESION, "couch": np.s_[40:44, 0:4, 0:4], "around": np.s_[17:23, 15:21, 19:25]}
    voi = write_mask("rtstruct", tmp_path, frame_uid, boxes)
    record = sequence.run(study, tmp_path / "out", Settings(denoiser="none", voi=voi))
    assert {row["region"]: round(row["volume_ml"] / 0.064) for row in record["regions"]} == {
        "lesion": 64,
        "around": 216,
    }
    assert any("not measured: number 2." in warning for warning in record["warnings"])


@pytest.mark.parametrize(
    ("form", "foreign", "box", "cause"),
    [
        ("seg", True, truth.LESION, "another frame of reference"),
        ("rtstruct", False, np.s_[40:44, 0:4, 0:4], "covers no voxel"),
        ("nifti", False, np.s_[0:0, 0:0, 0:0], "covers no voxel"),
    ],
)
def test_a_bad_mask_is_refused_before_the_slow_stages(
    study, frame_uid, tmp_path, monkeypatch, form, foreign, box, cause
):
    monkeypatch.delattr(stages, "align")
    voi = write_mask(form, tmp_path, "1.2.3" if foreign else frame_uid, {"region": box})
    with pytest.raises(Refusal, match=f"--voi cannot be used.*{cause}"):
        sequence.run(study, tmp_path / "out", Settings(denoiser="none", voi=voi))


def test_glucose_in_mg_dl_is_refused():
    with pytest.raises(Refusal, match=r"--glucose cannot be '95'.*by 18"):
        load_settings(options={"glucose": "95"})
