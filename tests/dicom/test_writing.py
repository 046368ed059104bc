"""What is written, as pydicom, SimpleITK, dcm2niix and dciodvfy see it."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from pgssd.dicom.export import export_study
from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reader import Reading, read_study
from pgssd.dicom.writer import write_frames, write_map
from pgssd.dicom.writing import output
from pgssd.errors import Refusal
from pgssd.study.frames import ArrayFrames
from support import scanner
from support.scanner import KI, assert_right_ki, early_bed, enhanced, read, save, scan, stamp, tracer

LABELS = {"description": "Result", "derivation": "By a test."}
SIGNED_KI = (KI - 0.01).astype(np.float32)
SIGNED_KI[0] = 0


def load(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.glob("*.dcm"))]


def values(images):
    return np.stack([image.pixel_array * float(image.RescaleSlope) for image in images])


def read_result(folder, tmp_path):
    """Read a result as if a scanner had made it."""
    images = load(folder)
    for image in images:
        del image.ContributingEquipmentSequence
    return read(images, tmp_path / "disguised")


def assert_valid(tool, folder):
    for path in sorted(folder.glob("*.dcm"))[::17]:
        report = tool("dciodvfy", path, check=False)
        assert "PETImage" in report
        assert "Error" not in report, report


def write_both(study, folder):
    write_frames(study, folder / "frames", **LABELS)
    write_map(study, np.resize(SIGNED_KI, study.grid.shape), folder / "ki", quantity="ki", **LABELS)
    return folder / "frames", folder / "ki"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_pass": True},
        {"decay": "ADMIN"},
        {"decay": "NONE"},
        {"motion": "beds", "marks": "start", "follows_bed": False, "per_pass": True},
    ],
    ids=str,
)
def test_unchanged_frames_keep_their_pixels_timing_and_decay_reference(options, tool, tmp_path):
    sources = scan(**options)
    sources[8].add_new(0x00110010, "LO", "private")
    uids = write_frames(read(sources, tmp_path / "in").select([2, 3, 5]), tmp_path / "out", **LABELS)
    images, sources = load(tmp_path / "out"), sources[8:24] + sources[32:]
    np.testing.assert_allclose(values(images), values(sources), rtol=1e-6)
    for image, source in zip(images, sources, strict=True):
        for keyword in (
            *("SeriesDate", "SeriesTime", "AcquisitionTime", "FrameReferenceTime", "ActualFrameDuration"),
            *("DecayCorrection", "DecayFactor", "ImagePositionPatient", "StudyInstanceUID", "FrameOfReferenceUID"),
            *("PatientName", "PatientID", "PatientWeight", "SeriesType"),
        ):
            assert image.get(keyword) == source.get(keyword), keyword
        assert image.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert tracer(image).RadionuclideTotalDose == scanner.DOSE_BQ
        assert (image.ImageType, image.DerivationDescription) == (["DERIVED", "PRIMARY"], "By a test.")
        assert image.PatientOrientationCodeSequence[0].PatientOrientationModifierCodeSequence[0].CodeMeaning == "supine"
        assert not any(element.is_private for element in image.iterall())
    assert uids == list(dict.fromkeys(image.SeriesInstanceUID for image in images))
    assert len(uids) == (3 if options.get("per_pass") else 1)
    assert len({image.SOPInstanceUID for image in images + sources}) == 48
    assert [image.ImageIndex for image in images] == list(range(1, 24 // len(uids) + 1)) * len(uids)
    assert_valid(tool, tmp_path / "out")


def rewritten_series_time():
    images = scan(per_pass=True, factors=False)
    for image in images:
        stamp(image, "Series", scanner.INJECTION.replace(hour=15))
    return images


@pytest.mark.parametrize(
    ("images", "options"),
    [
        (lambda: scan(units="GML"), {}),
        (lambda: scan(units="Philips SUV"), {}),
        (lambda: [enhanced(scan(decay="ADMIN"))], {}),
        (rewritten_series_time, {}),
        (lambda: scan(decay="ADMIN"), {"injection_time": "10:35"}),
        (lambda: scan(decay="ADMIN", DecayCorrection="START"), {"decay_reference": "injection"}),
        (lambda: scan(AcquisitionTime=None), {}),
    ],
    ids=["SUV", "counts", "enhanced", "late SeriesTime", "given injection", "given reference", "no AcquisitionTime"],
)
def test_results_of_any_source_are_plain_consistent_bq_per_ml(images, options, tool, tmp_path):
    study = read(images(), tmp_path / "in", **options)
    changed = replace(study, frames=ArrayFrames(study.frames.block() * 1.7 - 9000))
    for folder in write_both(changed, tmp_path):
        assert_valid(tool, folder)
    again = read_result(tmp_path / "frames", tmp_path)
    expected = changed.frames.block()
    np.testing.assert_allclose(again.frames.block(), expected, atol=np.abs(expected).max() / 32767)
    np.testing.assert_allclose(again.start_min, study.start_min, atol=1e-4)
    assert (again.suv_per_bq_ml, again.source.notes) == (study.suv_per_bq_ml, ())


def test_results_of_a_real_scan_are_valid(unpack, tool, tmp_path):
    study = Reading(unpack("ge_whole_body"), ReadOptions()).study
    for folder in write_both(study, tmp_path):
        assert_valid(tool, folder)


@pytest.mark.parametrize(("quantity", "units"), [("ki", "MLMINML"), ("intercept", "MLML")])
def test_a_map_is_signed_in_its_units_with_a_window_and_its_sources(quantity, units, tool, tmp_path):
    sources = scan(per_pass=True)
    study = read(sources, tmp_path / "in").select([2, 3, 4, 5])
    uids = write_map(
        study, SIGNED_KI, tmp_path / "map", quantity=quantity, description="Ki " * 30, derivation="x" * 2000
    )
    images = load(tmp_path / "map")
    np.testing.assert_allclose(values(images), SIGNED_KI, atol=SIGNED_KI.max() / 32767 * 0.51)
    image = images[2]
    assert (image.Units, [image.SeriesInstanceUID]) == (units, uids)
    assert image.WindowWidth == pytest.approx(2 * image.WindowCenter)
    assert np.median(SIGNED_KI) < image.WindowWidth <= SIGNED_KI.max()
    assert [one.ReferencedSOPInstanceUID for one in image.SourceImageSequence] == [
        one.SOPInstanceUID for one in sources[10::8]
    ]
    assert (image.AcquisitionTime, image.ActualFrameDuration) == (sources[10].AcquisitionTime, (44 * 60 + 42) * 1000)
    assert_valid(tool, tmp_path / "map")


def sample(image, orientation):
    """The values of a SimpleITK image at the patient coordinates of the phantom's voxels."""
    along_row, along_column = np.reshape(orientation, (2, 3))
    axes = np.array([np.cross(along_row, along_column), along_column, along_row])
    points = scanner.ORIGIN_MM + np.array(list(np.ndindex(KI.shape))) * scanner.SPACING_MM @ axes
    indices = np.array([image.TransformPhysicalPointToContinuousIndex(point) for point in points.tolist()])
    np.testing.assert_allclose(indices, np.rint(indices), atol=1e-3)
    return np.reshape([image[index] for index in np.rint(indices).astype(int).tolist()], KI.shape)


@pytest.mark.parametrize(
    "orientation",
    [scanner.AXIAL, (-1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, -1, 0), (0.8, 0.6, 0, -0.6, 0.8, 0)],
    ids=["head first", "feet first", "prone", "rotated"],
)
@pytest.mark.parametrize("reader", ["SimpleITK", "dcm2niix"])
def test_other_readers_find_the_same_ki_at_the_same_places(reader, orientation, tool, tmp_path):
    _, folder = write_both(read(scan(orientation=orientation), tmp_path / "in"), tmp_path)
    if reader == "SimpleITK":
        image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    else:
        tool("dcm2niix", "-z", "n", "-f", "ki", "-o", tmp_path, folder)
        image = sitk.ReadImage(tmp_path / "ki.nii")
    np.testing.assert_allclose(sample(image, orientation), SIGNED_KI, atol=SIGNED_KI.max() / 32767)


def test_simpleitk_reads_frames_whose_first_slope_was_a_whole_number(tmp_path):
    sources = scan(per_pass=True)
    sources[0].RescaleSlope = 1
    write_frames(read(sources, tmp_path / "in").select([1]), tmp_path / "out", **LABELS)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "out")))
    np.testing.assert_allclose(sitk.GetArrayFromImage(image), values(sources[:8]), rtol=1e-6)


@pytest.mark.parametrize("description", ["Ki", "Ki after t* ≥ 20 min"])
@pytest.mark.parametrize(("charset", "name"), [("ISO_IR 100", "Müller^Søren"), ("ISO_IR 144", "Иванова^Анна")])
def test_names_survive_in_any_character_set(charset, name, description, tmp_path):
    study = read(scan(SpecificCharacterSet=charset, PatientName=name, StudyDescription=name), tmp_path / "in")
    write_map(study, SIGNED_KI, tmp_path / "ki", quantity="ki", description=description, derivation="")
    image = load(tmp_path / "ki")[0]
    assert (image.PatientName, image.StudyDescription, image.SeriesDescription) == (name, name, description)


def test_results_are_not_taken_for_input(tmp_path):
    write_both(read(scan(), tmp_path / "in"), tmp_path / "out")
    with pytest.raises(Refusal, match="2 PET series left out as it is an earlier result"):
        read_study(tmp_path / "out")


def test_a_study_too_long_for_image_index_takes_several_series(monkeypatch, tmp_path):
    monkeypatch.setattr(output, "MAX_IMAGE_INDEX", 24)
    assert len(write_frames(read(scan(), tmp_path / "in"), tmp_path / "out", **LABELS)) == 2
    assert max(image.ImageIndex for image in load(tmp_path / "out")) == 24
    assert_right_ki(read_result(tmp_path / "out", tmp_path))


def test_a_map_that_is_not_finite_or_off_the_grid_is_an_error(tmp_path):
    study = read(scan(), tmp_path / "in")
    for volume, message in ((SIGNED_KI * np.nan, "NaN"), (SIGNED_KI[1:], "shape")):
        with pytest.raises(ValueError, match=message):
            write_map(study, volume, tmp_path / "ki", quantity="ki", **LABELS)


@pytest.mark.parametrize("layout", ["dynamic", "per_pass"])
@pytest.mark.parametrize("decay", ["START", "ADMIN", "NONE"])
def test_an_exported_study_is_valid_labelled_and_reads_back(layout, decay, tool, tmp_path):
    save(scan(motion="both ways", orientation=(-1, 0, 0, 0, 1, 0)), tmp_path / "in")
    study = replace(read(early_bed(orientation=(-1, 0, 0, 0, 1, 0)), tmp_path / "in"), source=None)
    uids = export_study(study, tmp_path / "out", layout=layout, decay=decay, weight_kg=80, dose_bq=200e6)
    again = read_study(tmp_path / "out")
    assert len(uids) == (2 if layout == "dynamic" else 6)
    for written, original in ((again, study), (again.early_bed, study.early_bed)):
        np.testing.assert_allclose(written.frames.block(), original.frames.block(), rtol=3e-4)
        np.testing.assert_allclose(written.start_min, original.start_min, atol=1e-6)
        assert written.grid == original.grid
    assert (again.suv_per_bq_ml, again.source.notes) == (80_000 / 200e6, ())
    assert all("Simulated" in image.SeriesDescription for image in load(tmp_path / "out"))
    assert_valid(tool, tmp_path / "out")
