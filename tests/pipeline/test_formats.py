"""The optional formats, as other people's readers see them."""

import json
import tracemalloc
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from pgssd.bids.writer import write_nifti_frames, write_nifti_map
from pgssd.dicom.reader import read_study
from pgssd.dicom.writer import write_map
from pgssd.dicom.writing.parametric_map import write_parametric_map
from pgssd.errors import Refusal
from pgssd.pipeline import sequence
from pgssd.settings import Settings
from pgssd.study.frames import ArrayFrames
from support import analytic_study as truth
from support import scanner

KI = (scanner.KI - 0.01).astype(np.float32)
ORIENTATIONS = {
    "head first": scanner.AXIAL,
    "feet first": (-1, 0, 0, 0, 1, 0),
    "prone": (-1, 0, 0, 0, -1, 0),
    "on the side": (0, -1, 0, -1, 0, 0),
    "oblique": (0.8, 0.6, 0, -0.48, 0.64, 0.6),
}
in_every_orientation = pytest.mark.parametrize("orientation", ORIENTATIONS.values(), ids=ORIENTATIONS)


@pytest.fixture(scope="module")
def output(analytic_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    blood = folder / f"{truth.PATIENT['PatientID']}.csv"
    blood.write_bytes((analytic_folder / "blood.csv").read_bytes())
    settings = Settings(denoiser="gaussian", aif=blood, glucose=5, parametric_map=True, nifti=True)
    sequence.run(analytic_folder, folder / "output", settings)
    return folder / "output"


def write_classic(folder, **options):
    study = scanner.read(scanner.scan(**options), folder / "in")
    write_map(study, KI, folder / "ki", quantity="ki", description="Ki", derivation="By a test.")
    return study


def assert_valid(tool, path):
    report = tool("dciodvfy", path, check=False)
    assert "ParametricMap" in report
    assert "Error" not in report, report


@in_every_orientation
def test_each_frame_of_the_parametric_map_lies_where_its_values_belong(orientation, tool, tmp_path):
    write_classic(tmp_path, orientation=orientation)
    write_parametric_map(KI, tmp_path / "ki", tmp_path / "map", description="Ki")
    (path,) = (tmp_path / "map").glob("*.dcm")
    document, classic = pydicom.dcmread(path), [pydicom.dcmread(file) for file in sorted((tmp_path / "ki").iterdir())]
    shared = document.SharedFunctionalGroupsSequence[0]
    assert shared.PlaneOrientationSequence[0].ImageOrientationPatient == pytest.approx(orientation)
    assert shared.PixelMeasuresSequence[0].PixelSpacing == list(scanner.SPACING_MM[1:])
    assert shared.PixelMeasuresSequence[0].SpacingBetweenSlices == pytest.approx(scanner.SPACING_MM[0], abs=1e-3)
    assert (document.pixel_array.dtype, document.pixel_array.shape) == (np.float32, KI.shape)
    normal = np.cross(orientation[:3], orientation[3:])
    for values, frame in zip(document.pixel_array, document.PerFrameFunctionalGroupsSequence, strict=True):
        offset_mm = np.array(frame.PlanePositionSequence[0].ImagePositionPatient) - scanner.ORIGIN_MM
        index = round(offset_mm @ normal / scanner.SPACING_MM[0])
        np.testing.assert_allclose(offset_mm, normal * index * scanner.SPACING_MM[0], atol=1e-3)
        np.testing.assert_array_equal(values, KI[index])
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        assert source.ReferencedSOPInstanceUID == classic[index].SOPInstanceUID
    assert_valid(tool, path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_parametric_map_keeps_a_patient_whom_highdicom_would_refuse(tmp_path):
    patient = {"PatientName": "Иванова", "PatientSex": "U", "PatientBirthDate": "00000000"}
    write_classic(tmp_path, SpecificCharacterSet="ISO_IR 144", **patient)
    write_parametric_map(KI, tmp_path / "ki", tmp_path / "map", description="Ki")
    document = truth.read_header(tmp_path / "map")
    assert {keyword: document.get(keyword) for keyword in patient} == patient


def test_the_parametric_map_is_a_recorded_series_in_the_units_of_ki(output, tool):
    (path,) = (output / "ki_parametric_map").glob("*.dcm")
    document, classic = highdicom.imread(path), truth.read_header(output / "ki")
    assert json.loads((output / "result.json").read_text())["series"]["ki_parametric_map"] == {
        "description": "WARN Ki parametric map, denoised with gaussian (research use)",
        "series_uids": [document.SeriesInstanceUID],
    }
    for keyword in (*truth.PATIENT, "StudyInstanceUID", "FrameOfReferenceUID", "DerivationDescription"):
        assert document[keyword].value == classic[keyword].value
    mapping = document.SharedFunctionalGroupsSequence[0].RealWorldValueMappingSequence[0]
    assert mapping.MeasurementUnitsCodeSequence[0].CodeValue == "ml/min/ml"
    volume = document.get_volume(apply_real_world_transform=True).to_patient_orientation("HPL")
    np.testing.assert_allclose(volume.array, truth.read_values(output / "ki"), atol=float(classic.RescaleSlope))
    assert_valid(tool, path)
    with pytest.raises(Refusal):
        read_study(output)


@in_every_orientation
def test_nifti_lies_where_dcm2niix_puts_the_dicom_results(orientation, tool, tmp_path):
    study = write_classic(tmp_path, orientation=orientation)
    write_nifti_map(study, KI, tmp_path / "map", quantity="ki", description="")
    write_nifti_frames(study, tmp_path / "frames", description="")
    tool("dcm2niix", "-z", "n", "-f", "theirs", "-o", tmp_path, tmp_path / "ki")
    ours, frames = sitk.ReadImage(tmp_path / "map.nii.gz"), sitk.ReadImage(tmp_path / "frames.nii.gz")
    theirs = sitk.Resample(sitk.ReadImage(tmp_path / "theirs.nii", sitk.sitkFloat32), ours)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(ours), KI)
    np.testing.assert_allclose(sitk.GetArrayFromImage(theirs), KI, atol=1e-5)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(frames), study.frames.block())
    assert frames[:, :, :, 0].IsSameImageGeometryAs(ours)


@pytest.mark.parametrize("motion", ["both ways", "beds", "still"])
def test_the_sidecar_has_each_slices_time_and_says_when_a_frame_has_no_single_one(motion, tmp_path):
    write_nifti_frames(scanner.read(scanner.scan(motion=motion), tmp_path / "in"), tmp_path / "frames", description="")
    sidecar, (start_s, duration_s) = json.loads((tmp_path / "frames.json").read_text()), scanner.schedule(motion)
    np.testing.assert_allclose(sidecar["SliceFrameTimesStart"], start_s, atol=0.01)
    np.testing.assert_allclose(sidecar["SliceFrameDuration"], duration_s, atol=0.01)
    np.testing.assert_allclose(sidecar["FrameTimesStart"], start_s.min(axis=1), atol=0.01)
    ends_s = np.add(sidecar["FrameTimesStart"], sidecar["FrameDuration"])
    np.testing.assert_allclose(ends_s, (start_s + duration_s).max(axis=1), atol=0.01)
    assert ("FrameTimingNote" in sidecar) == (motion != "still")
    assert (sidecar["TimeZero"], sidecar["InjectedRadioactivity"], sidecar["Units"]) == ("10:30:00", 250, "Bq/mL")


def test_the_nifti_folder_holds_every_series_and_names_no_patient(output):
    maps = ("ki", "intercept", "ki_conventional", "ki_sd", "fit_error", "mrglu")
    expected = {f"{name}{suffix}" for name in ("denoised", *maps) for suffix in (".nii.gz", ".json")}
    assert {path.name for path in (output / "nifti").iterdir()} == expected
    record = json.loads((output / "result.json").read_text())
    assert record["files"] == ["nifti", "report.pdf"]
    for name in maps:
        classic = truth.read_values(output / name)
        values = sitk.GetArrayFromImage(sitk.ReadImage(output / "nifti" / f"{name}.nii.gz"))
        np.testing.assert_allclose(values, classic, atol=np.abs(classic).max() / 32767)
    image = truth.read_header(output / "ki")
    for path in (output / "nifti").glob("*.json"):
        text = path.read_text()
        assert record["series"][path.stem]["description"] in text
        assert not [word for word in (*truth.PATIENT.values(), image.StudyInstanceUID, "2024") if word in text]


def test_neither_format_copies_the_whole_volume(tmp_path):
    study = scanner.read(scanner.scan(), tmp_path / "in")
    ki = np.zeros((8, 400, 400), np.float32)
    frames = ArrayFrames(np.broadcast_to(ki, (len(study.pass_numbers), *ki.shape)))
    study = replace(study, frames=frames, grid=replace(study.grid, shape=ki.shape))
    write_map(study, ki, tmp_path / "ki", quantity="ki", description="Ki", derivation="")
    write_parametric_map(ki, tmp_path / "ki", tmp_path / "first", description="Loads highdicom's tables")
    tracemalloc.start()
    write_parametric_map(ki, tmp_path / "ki", tmp_path / "map", description="Ki")
    write_nifti_frames(study, tmp_path / "frames", description="")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ki.nbytes / 2
