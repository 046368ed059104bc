"""The job on DICOM, PET-BIDS and arrays."""

import csv
import json
import shutil

import nibabel
import numpy as np
import pytest

import pgssd
from pgssd.errors import Refusal
from pgssd.pipeline import results
from pgssd.pipeline.labels import Labels
from pgssd.settings import Settings
from pgssd.training.data.sources import dicom_studies
from support import analytic_study as truth
from support.bids_rules import sidecar_errors
from support.single_bed import AFFINE, DURATION_MIN, FDG, PSMA, START_MIN, read_map

PLAIN = Settings(denoiser="none", nifti=True)
LONG_NAME = "[68Ga]Ga-PSMA-11 (HBED-CC, gozetotide)"


@pytest.fixture
def no_report(monkeypatch):
    """Drawing it takes most of a small job's time."""
    monkeypatch.setattr(results, "render", lambda *_: b"%PDF")


@pytest.mark.parametrize("phantom", [FDG, PSMA], ids=["FDG", "Ga-68 with metabolites"])
def test_one_phantom_gives_one_ki_from_every_format(phantom, no_report, tmp_path):
    dicom = pgssd.run(phantom.write_dicom(tmp_path / "dicom"), tmp_path / "from dicom", PLAIN)
    own = shutil.copytree(tmp_path / "from dicom" / "nifti", tmp_path / "own")
    phantom.write_blood(own)
    bids = phantom.write_bids(tmp_path / "bids", injection_s=-300, reference_s=300)
    records = [dicom, pgssd.run(own, tmp_path / "from own", PLAIN), pgssd.run(bids, tmp_path / "from bids", PLAIN)]
    arrays = pgssd.analyse(phantom.frames, **phantom.arrays, denoiser="none")

    maps = [truth.read_values(tmp_path / "from dicom" / "ki"), arrays.ki]
    maps += [read_map(tmp_path / f"from {name}") for name in ("dicom", "own", "bids")]
    body = np.stack(maps)[:, *truth.BODY]
    assert (np.ptp(body, axis=0) / truth.KI[truth.BODY]).max() < 0.005
    assert np.abs(body / truth.KI[truth.BODY] - 1).max() < 0.005
    assert [record["input"]["format"] for record in records] == ["DICOM", "PET-BIDS", "PET-BIDS"]
    assert {(record["input"]["tracer"], record["verdict"]) for record in (*records, arrays.record)} == {
        (phantom.tracer, dicom["verdict"])
    }
    sidecar = json.loads((tmp_path / "from dicom" / "nifti" / "ki.json").read_text())
    assert (sidecar["TracerName"], sidecar["TracerRadionuclide"]) == (phantom.tracer, phantom.nuclide)
    written = truth.read_header(tmp_path / "from dicom" / "ki").RadiopharmaceuticalInformationSequence
    assert ("glucose" in str(written[0])) == (phantom is FDG)
    for path in tmp_path.glob("from */nifti/*.json"):
        assert sidecar_errors(path) == []


def test_pet_bids_gives_nifti_tables_and_a_report_through_the_application(command, tool, tmp_path):
    image = PSMA.write_bids(tmp_path / "sub-01" / "pet", InjectedRadioactivity=None, TracerName=LONG_NAME)
    nibabel.Nifti1Image((truth.KI.T > 0.02).astype(np.uint8), AFFINE).to_filename(tmp_path / "lesion.nii.gz")
    (tmp_path / "sub-01" / "settings.yml").write_text("voi: ../lesion.nii.gz\nt_star: 40")
    output = tmp_path / "results"
    done = command("pgssd", "run", "-i", image, "-o", output, "--t-star", "30")
    assert done.returncode == 0, done.stderr
    record = json.loads((output / "result.json").read_text())
    assert (record["files"], record["series"]) == (["nifti", "region_curves.csv", "regions.csv", "report.pdf"], {})
    assert record["fit"]["passes"] == [3, 4, 5, 6] and not list(output.rglob("*.dcm"))
    with (output / "regions.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["conventional_ki_mean_per_min"]) == pytest.approx(0.03, rel=0.005) and not row["suv_mean"]
    lesion_error = record["input_function"]["ki_error_percent"]["lesion"] / 100 * 0.03
    assert float(row["conventional_ki_input_error"]) == pytest.approx(lesion_error, rel=0.03)
    assert "Ki gain" in done.stdout
    assert sidecar_errors(output / "nifti" / "denoised.json") == []
    report = tool("pdftotext", output / "report.pdf", "-")
    assert f"Dynamic {LONG_NAME} PET: Patlak analysis" in report and "FDG PET" not in report


@pytest.mark.parametrize(
    ("phantom", "fields", "options", "message"),
    [
        (PSMA, {}, {"glucose": 5}, "tracer is not FDG"),
        (FDG, {}, {"parametric_map": True}, "input is PET-BIDS"),
        (FDG, {"FrameDuration": [600]}, {}, "FrameDuration"),
        (FDG, {"Units": "kBq/mL"}, {}, "unit"),
    ],
)
def test_a_refusal_leaves_nothing(phantom, fields, options, message, tmp_path):
    phantom.write_bids(tmp_path / "in", **fields)
    with pytest.raises(Refusal, match=message):
        pgssd.run(tmp_path / "in", tmp_path / "out", Settings(denoiser="none", **options))
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_dose_in_mci_gives_no_suv_and_every_result_says_warn(no_report, tmp_path):
    settings = Settings(denoiser="gaussian", nifti=True, parametric_map=True, glucose=5)
    record = pgssd.run(FDG.write_dicom(tmp_path / "in", dose=6.8), tmp_path / "out", settings)
    assert record["verdict"] == "warn" and "entered in mCi" in record["warnings"][0]
    for name in record["series"]:
        header = truth.read_header(tmp_path / "out" / name)
        assert header.SeriesDescription.startswith("WARN ") and "(research use)" in header.SeriesDescription
        assert len(header.SeriesDescription) <= 64
        if "Rows" in header:
            assert header.ImageComments.startswith("WARN: ") and "entered in mCi" in header.ImageComments
    tracer = truth.read_header(tmp_path / "out" / "denoised").RadiopharmaceuticalInformationSequence[0]
    assert "RadionuclideTotalDose" not in tracer
    for name in record["nifti"]:
        description = json.loads((tmp_path / "out" / "nifti" / f"{name}.json").read_text())["Description"]
        assert description.startswith("WARN ") and "entered in mCi" in description
        assert nibabel.load(tmp_path / "out" / "nifti" / f"{name}.nii.gz").header["descrip"].item()[:5] == b"WARN "


def test_only_a_result_that_passes_has_no_verdict_in_its_labels():
    passed, failed = (Labels(verdict, ("Why.",), "not denoised", "", "", "") for verdict in ("pass", "fail"))
    assert (passed.description("Patlak Ki"), passed.comments) == ("Patlak Ki, not denoised (research use)", "")
    assert failed.description("Patlak Ki") == "FAIL Patlak Ki, not denoised (research use)"
    assert failed.comments.startswith("FAIL: ") and failed.comments.endswith(" Why.")


def test_analyse_takes_times_per_slice_denoises_and_leaves_the_array_alone():
    frames = (FDG.frames + np.random.default_rng(0).normal(0, 100, FDG.frames.shape)).astype(np.float32)
    frames.flags.writeable = False
    times = {"start_min": np.repeat(START_MIN[:, None], truth.SHAPE[0], axis=1), "duration_min": 10}
    result = pgssd.analyse(frames, **FDG.arrays | times, settings=Settings(denoiser="hypr"), t_star=20)
    assert result.frames.shape == frames[1:].shape and result.record["denoised"]
    assert {volume.shape for volume in result[1:5]} == {truth.SHAPE}
    denoised, conventional = ((ki - truth.KI)[truth.BODY].std() for ki in (result.ki, result.ki_conventional))
    assert denoised < 0.8 * conventional
    assert json.loads(json.dumps(result.record))["input"]["format"] == "arrays"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"frames": FDG.frames[0]}, "four axes"),
        ({"frames": FDG.frames.T}, "reverse order"),
        ({"frames": np.where(FDG.frames > 0, FDG.frames, np.nan)}, "frames holds NaN"),
        ({"frames": FDG.frames * 0}, "no activity"),
        ({"frames": FDG.frames / 1000}, "unit"),
        ({"frames": "study"}, "no array"),
        ({"start_min": START_MIN * 60, "duration_min": DURATION_MIN * 60}, "in minutes"),
        ({"duration_min": DURATION_MIN * 60}, "in minutes"),
        ({"start_min": START_MIN[::-1]}, "follow one another"),
        ({"spacing_mm": (0.004, 0.004, 0.004)}, "spacing_mm"),
        ({"spacing_mm": (4, 4)}, "spacing_mm has 2"),
        ({"plasma_min": None}, "go together"),
        ({"plasma_min": FDG.arrays["plasma_min"] * 60}, "min"),
        ({"plasma_bq_ml": FDG.arrays["plasma_bq_ml"] / 1000}, "unit"),
        ({"tracer": "DOTATATE"}, "half_life_min"),
        ({"half_life_min": 6586}, "means F18.*in minutes"),
        ({"half_life_min": 1222, "tracer": "AMT"}, "C11 in seconds"),
        *(({name: "200"}, f"{name} is of the type str") for name in ("dose_mbq", "weight_kg", "half_life_min")),
        ({"weight_kg": [70, 71]}, "weight_kg is of the type list"),
        ({"frames": np.ma.masked_equal(FDG.frames.astype(int), 0)}, "frames has masked values"),
        ({"start_min": START_MIN / 60, "duration_min": DURATION_MIN / 60}, "too early.*in minutes"),
        ({"duration_min": DURATION_MIN / 60}, "60 times.*in minutes"),
        ({"dose_mbq": 250e6}, "dose_mbq"),
        ({"tstar": 30}, "Did you mean t_star"),
        ({"nifti": True}, "writes none"),
    ],
)
def test_analyse_names_a_wrong_shape_or_unit(changes, message):
    with pytest.raises(Refusal, match=message):
        pgssd.analyse(**{"frames": FDG.frames, "denoiser": "none", **FDG.arrays, **changes})


def test_training_reads_a_dataset_and_keeps_a_subjects_sessions_together(tmp_path):
    for subject, session in ("1a", "1b", "2a"):
        PSMA.write_bids(tmp_path / f"sub-{subject}" / f"ses-{session}" / "pet", f"sub-{subject}_ses-{session}")
    (tmp_path / "dataset_description.json").write_text("{}")
    sources = dicom_studies(tmp_path, Settings())
    studies = [load()[0] for load in sources.loaders.values()]
    assert sources.description == "3 PET-BIDS studies"
    assert [(study.origin.patient, len(study.pass_numbers)) for study in studies] == [("1", 5), ("1", 5), ("2", 5)]
