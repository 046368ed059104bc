"""One phantom gives the same Ki however it is exported."""

from datetime import datetime, timedelta

import numpy as np
import pydicom
import pytest
from pydicom import uid

from pgssd.dicom.reader import read_study
from support import scanner
from support.scanner import assert_right_ki, enhanced, of_pass, read, save, scan, shift, stamp, tracer

GE = {"motion": "beds", "marks": "start", "Manufacturer": "GE MEDICAL SYSTEMS"}
PHILIPS = {"motion": "beds", "marks": "middle", "follows_bed": False, "factors": False, "Manufacturer": "Philips"}
FORMS = {
    "Siemens continuous motion": {"marks": "middle"},
    "Siemens step and shoot": {"motion": "beds"},
    "both directions": {"motion": "both ways"},
    "GE": GE,
    "GE with one AcquisitionTime": GE | {"follows_bed": False},
    "Philips": PHILIPS,
    "Philips activity factor": PHILIPS | {"units": "Philips activity"},
    "Philips SUV factor": PHILIPS | {"units": "Philips SUV"},
    "United Imaging total body": {"motion": "still", "marks": "middle", "Manufacturer": "UIH"},
    "ADMIN": {"decay": "ADMIN"},
    "NONE": {"decay": "NONE", "motion": "still"},
    "SUV": {"units": "GML"},
    "feet first": {"orientation": (-1, 0, 0, 0, 1, 0), "PatientPosition": "FFS"},
    "prone": {"orientation": (-1, 0, 0, 0, -1, 0), "PatientPosition": "HFP"},
    "midnight during the scan": {"injection": datetime(2024, 12, 31, 23, 23)},
    "midnight before the scan": {"injection": datetime(2024, 12, 31, 23, 50)},
}


@pytest.mark.parametrize("per_pass", [False, True], ids=["one series", "series per pass"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_true_ki_and_times(form, per_pass, tmp_path):
    study = read(scan(per_pass=per_pass, **FORMS[form]), tmp_path)
    assert_right_ki(study)
    start_s, duration_s = scanner.schedule(FORMS[form].get("motion", "continuous"))
    np.testing.assert_allclose(study.start_min * 60, start_s, atol=0.1)
    np.testing.assert_allclose(study.duration_min * 60, duration_s)
    assert study.pass_numbers == (1, 2, 3, 4, 5)
    assert study.grid.spacing_mm == pytest.approx(scanner.SPACING_MM)
    assert study.grid.origin_mm == pytest.approx(scanner.ORIGIN_MM)
    assert study.suv_per_bq_ml == pytest.approx(70_000 / 250e6)
    assert study.source.injection == FORMS[form].get("injection", scanner.INJECTION)
    assert study.source.notes == ()


@pytest.mark.parametrize("options", [{}, {"decay": "ADMIN"}, {"units": "GML"}, {"per_pass": True}], ids=str)
def test_enhanced_pet(options, tmp_path):
    images = scan(**options)
    parts = [of_pass(images, number) for number in range(1, 6)] if options.get("per_pass") else [images]
    study = read([enhanced(part) for part in parts], tmp_path)
    assert_right_ki(study)
    assert study.suv_per_bq_ml == pytest.approx(70_000 / 250e6)


def test_legacy_converted_enhanced_pet(tmp_path):
    from highdicom.legacy import LegacyConvertedEnhancedPETImage

    required = dict.fromkeys(("PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"), "")
    images = list(map(pydicom.dcmread, save(scan(ReferringPhysicianName="", **required), tmp_path / "classic")))
    converted = LegacyConvertedEnhancedPETImage(images, uid.generate_uid(), 1, uid.generate_uid(), 1)
    assert_right_ki(read([converted], tmp_path / "converted"))


@pytest.mark.parametrize(
    "command",
    ["dcmcjpeg +e1", "dcmcjpeg +el", "dcmcjpls", "dcmcrle", "dcmconv +ti", "dcmconv +tb", "dcmconv +td"],
)
def test_each_transfer_syntax_from_dcmtk(command, tool, tmp_path):
    images = scan()
    paths = save(images, tmp_path / "classic")
    expected = read_study(tmp_path / "classic").frames.block()
    for path in paths[3:30:9] + save([enhanced(images)], tmp_path / "enhanced"):
        tool(*command.split(), path, path)
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian
    np.testing.assert_array_equal(read_study(tmp_path / "classic").frames.block(), expected)
    np.testing.assert_allclose(read_study(tmp_path / "enhanced").frames.block(), expected, rtol=1e-6)


def test_jpeg_2000(tmp_path):
    images = scan()
    for image in images:  # The encoder needs 32 rows and columns.
        image.set_pixel_data(np.tile(image.pixel_array, (7, 6)), "MONOCHROME2", 16)
    expected = read(images, tmp_path / "plain").frames.block()
    for image in images:
        image.compress(uid.JPEG2000Lossless)
    np.testing.assert_array_equal(read(images, tmp_path / "packed").frames.block(), expected)


def test_files_without_preamble_or_meta_information(tmp_path):
    for index, image in enumerate(scan()):
        del image.file_meta
        image.save_as(tmp_path / f"{index}.ima", implicit_vr=True, little_endian=True)
    assert_right_ki(read_study(tmp_path))


def test_unsigned_pixels_with_an_intercept(tmp_path):
    images = scan()
    for image in images:
        image.set_pixel_data(image.pixel_array.astype(np.uint16) + 30_000, "MONOCHROME2", 16)
        image.RescaleIntercept = f"{-30_000 * image.RescaleSlope:.9g}"
    assert_right_ki(read(images, tmp_path))


def test_a_rectangle_is_that_part_of_the_image(tmp_path):
    frames = read(scan(), tmp_path).frames
    for rows, columns in (np.s_[1:3, 2:5], np.s_[-2:, :], np.s_[::2, ::-1], np.s_[3:3, :]):
        np.testing.assert_array_equal(frames.image(2, 3, rows, columns), frames.image(2, 3)[rows, columns])


def test_philips_factors_are_ignored_on_bq_per_ml(tmp_path):
    images = scan()
    for image in images:
        image.add_new(0x70531009, "DS", "0.5")
    assert_right_ki(read(images, tmp_path))


@pytest.mark.parametrize("later", [timedelta(hours=2), timedelta(hours=21)], ids=["same day", "next morning"])
@pytest.mark.parametrize("options", [{}, {"factors": False}, GE | {"factors": False}, PHILIPS], ids=range(4))
def test_series_time_rewritten_by_later_processing(options, later, tmp_path):
    images = scan(per_pass=True, **options)
    for image in images:
        stamp(image, "Series", scanner.INJECTION + later)
    study = read(images, tmp_path)
    assert_right_ki(study)
    assert "the zero of FrameReferenceTime" in study.source.notes[0]


def cut_into_passes(images):
    """A series for each pass, whose SeriesTime is the pass's start and so no longer the decay reference."""
    for number in range(1, 6):
        series_uid, start = uid.generate_uid(), scanner.moment(of_pass(images, number)[0], "Acquisition")
        for image in of_pass(images, number):
            image.SeriesInstanceUID = series_uid
            stamp(image, "Series", start)
    return images


@pytest.mark.parametrize("options", [{}, {"decay": "ADMIN", "factors": False}], ids=str)
def test_passes_cut_out_of_one_series(options, tmp_path):
    assert_right_ki(read(cut_into_passes(scan(**options)), tmp_path))


def test_passes_cut_out_of_one_series_without_a_decay_factor_are_ambiguous(tmp_path):
    scanner.assert_refused(cut_into_passes(scan(factors=False)), tmp_path, "conflicting")


@pytest.mark.parametrize("factors", [True, False])
@pytest.mark.parametrize("tag", [0x00711022, 0x0009100D], ids=["Siemens", "GE"])
def test_a_private_tag_gives_the_decay_reference_whatever_its_date(tag, factors, tmp_path):
    images = cut_into_passes(scan(factors=factors))
    for image in images:
        image.add_new(tag, "DT", "19990101105000")
        image.FrameReferenceTime -= (scanner.moment(image, "Series") - datetime(2024, 3, 5, 10, 50)).seconds * 1000
    assert_right_ki(read(images, tmp_path))


def test_a_private_time_that_an_anonymiser_left_unshifted_is_ignored(tmp_path):
    images = scan(factors=False)
    for image in images:
        image.add_new(0x00711022, "DT", "20240305071500")
    assert_right_ki(read(images, tmp_path))


def test_late_frames_of_a_scan_that_began_long_before(tmp_path):
    study = read(scan(starts_min=(1, *scanner.PASS_STARTS_MIN), factors=False)[8:], tmp_path)
    assert_right_ki(study)


@pytest.mark.parametrize("per_pass", [False, True])
def test_dates_that_stay_on_the_day_before_midnight(per_pass, tmp_path):
    images = scan(per_pass=per_pass, injection=datetime(2024, 3, 5, 23, 23))
    for image in images:
        image.SeriesDate = image.AcquisitionDate = "20240305"
    assert_right_ki(read(images, tmp_path))


def test_frame_reference_time_that_counts_from_injection(tmp_path):
    images = scan(factors=False)
    for image in images:
        image.FrameReferenceTime += 20 * 60_000
    assert_right_ki(read(images, tmp_path))


@pytest.mark.parametrize("marks", ["start", "middle"])
@pytest.mark.parametrize("keyword", ["AcquisitionTime", "FrameReferenceTime", "SeriesTime", "DecayFactor"])
def test_any_one_time_tag_may_be_empty(keyword, marks, tmp_path):
    assert_right_ki(read(scan(motion="beds", marks=marks, **{keyword: None}), tmp_path))


def test_decay_factor_settles_a_wrong_frame_reference_time(tmp_path):
    images = scan()
    for image in of_pass(images, 3):
        image.FrameReferenceTime += 200_000
    study = read(images, tmp_path)
    assert_right_ki(study)
    assert "confirms against FrameReferenceTime" in study.source.notes[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"RadiopharmaceuticalStartTime": None},
        {"RadiopharmaceuticalStartDateTime": None},
        {"RadiopharmaceuticalStartDateTime": "19000101103000"},
        {"RadiopharmaceuticalStartDateTime": "20240305093000+0000"},
        {"RadionuclideHalfLife": None, "Radiopharmaceutical": "[18F]FDG"},
        {"RadionuclideHalfLife": 6588, "Radiopharmaceutical": "Fludeoxyglucose F 18"},
        {"RadionuclideTotalDose": 250, "Radiopharmaceutical": "2-deoxy-2-[18F]fluoro-D-glucose"},
    ],
    ids=str,
)
def test_ways_to_state_the_injection(changes, tmp_path):
    images = scan(TimezoneOffsetFromUTC="+0100")
    for image in images:
        tracer(image).update(changes)
    study = read(images, tmp_path)
    assert_right_ki(study)
    assert study.suv_per_bq_ml == pytest.approx(70_000 / 250e6)


@pytest.mark.parametrize("options", [{}, {"decay": "ADMIN"}, {"decay": "NONE"}, {"units": "GML"}], ids=str)
def test_a_given_injection_time_moves_the_clock_and_the_decay_reference(options, tmp_path):
    stated = read(scan(**options), tmp_path)
    given = read([], tmp_path, injection_time="10:36:00")
    np.testing.assert_allclose(given.start_min, stated.start_min - 6)
    np.testing.assert_allclose(given.frames.block(), stated.frames.block() * 2 ** (-6 / 109.77), rtol=1e-5)
    assert "10:36:00, from --injection-time (headers: 10:30:00)" in given.source.notes[0]


def test_harmless_differences_between_headers(tmp_path):
    images = scan(per_pass=True, ReconstructionMethod="OSEM 4i5s")
    for image in of_pass(images, 2):
        image.update({"ReconstructionMethod": "osem  4i5s", "PatientWeight": 70.5, "PatientName": "QUILLFEATHER^O"})
        image.PixelSpacing = [3.00001, 1.99999]
        image.ImageOrientationPatient = [1, 1e-7, 0, 0, 0.999999, 0]
        image.ImagePositionPatient = [f"{value + 0.02:.2f}" for value in image.ImagePositionPatient]
        image.AcquisitionTime = image.AcquisitionTime[:6]
    for image in of_pass(images, 4):
        del image.ReconstructionMethod, image.NumberOfSlices, image.SeriesNumber, image.PatientWeight
        image.CorrectedImage = ["DECY", "ATTN"]
        image.ImageType = ["DERIVED", "PRIMARY"]
        tracer(image).RadiopharmaceuticalStartTime = "103000.40"
    shift(of_pass(images, 5), "Series", -1)
    images[3].ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    study = read(images, tmp_path)
    assert len(study.pass_numbers) == 5
    assert_right_ki(study)


def test_complete_passes_of_unequal_length_are_cut_to_what_they_share(tmp_path):
    images = scan(per_pass=True, motion="still")
    for image in of_pass(images, 2):
        image.NumberOfSlices = 7
    del images[15]
    study = read(images, tmp_path)
    np.testing.assert_allclose(study.frames.block(), scanner.activity(*scanner.schedule("still"))[:, :7], rtol=1e-3)
    assert "the 7 that every pass has" in study.source.notes[0]
