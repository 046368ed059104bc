"""Each refusal names its cause, and its remedy works."""

from contextlib import suppress
from copy import deepcopy

import numpy as np
import pytest
from pydicom import uid

from pgssd.dicom.reader import read_study
from pgssd.dicom.reading import selection
from pgssd.errors import Refusal
from pgssd.study import limits
from support.scanner import (
    assert_refused,
    assert_right_ki,
    early_bed,
    enhanced,
    of_pass,
    read,
    save,
    scan,
    shift,
    tracer,
)


def with_tracer(images, **changes):
    for image in images:
        tracer(image).update(changes)
    return images


def cut(path, count):
    path.write_bytes(path.read_bytes()[:count])


def test_no_folder(tmp_path):
    with pytest.raises(Refusal, match="not a folder"):
        read_study(tmp_path / "absent")


def test_an_empty_folder(tmp_path):
    assert_refused([], tmp_path, r"no usable PET images \(it is empty\)")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"CorrectedImage": ["DECY"]}, "no usable PET.*not corrected for attenuation"),
        ({"Units": "PROPCPS"}, "no usable PET.*Units are PROPCPS"),
        ({"Units": "CNTS"}, "no usable PET.*without the Philips scale factors"),
        ({"CountsSource": "TRANSMISSION"}, "no usable PET.*transmission"),
        ({"PixelSpacing": None}, "no usable PET.*no position, orientation or spacing"),
        ({"SOPClassUID": uid.CTImageStorage}, "no usable PET.*40 file.*CT Image"),
        ({"units": "GML", "PatientWeight": None}, "SUV of type BW.*lack the dose, weight"),
        ({"units": "GML", "SUVType": "LBM", "PatientSize": 1.7}, "SUV of type LBM"),
        ({"ActualFrameDuration": None}, "Series 10 .* without an ActualFrameDuration"),
        ({"AcquisitionTime": None, "FrameReferenceTime": None}, "without an AcquisitionTime"),
        ({"RescaleSlope": None}, "no valid RescaleSlope"),
        ({"LossyImageCompression": "01"}, "Pass 1 has an image at z = -112.4 mm that is compressed with loss"),
        ({"Rows": 4}, "more pixels than its Rows and Columns"),
        ({"Rows": 60_000, "Columns": 60_000}, "matrix of 60000 x 60000, and the limit is 1024"),
        ({"starts_min": (20,)}, "The PET is static"),
        ({"starts_min": (20, 23, 40, 50), "motion": "still"}, "pass 2 starts at 10:53:00, before pass 1 ends at 10:55"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_headers_that_rule_out_a_result(changes, message, tmp_path):
    assert_refused(scan(**changes), tmp_path, message)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (limits, "MAX_PASSES", "5 passes, and the limit is 4"),
        (limits, "MAX_SLICES", "8 slices, and the limit is 4"),
        (limits, "MAX_VOXELS_PER_PASS", "240 voxels in a pass, and the limit is 4"),
        (selection, "MAX_SERIES", "5 PET series, and the limit is 4"),
    ],
)
def test_limits(module, limit, message, monkeypatch, tmp_path):
    monkeypatch.setattr(module, limit, 4)
    assert_refused(scan(per_pass=True), tmp_path, message)


@pytest.mark.parametrize("per_pass", [False, True])
@pytest.mark.parametrize(("index", "place"), [(0, "-112.4"), (19, "-97.4"), (39, "-77.4")])
def test_a_hole(index, place, per_pass, tmp_path):
    images = scan(per_pass=per_pass)
    del images[index]
    assert_refused(images, tmp_path, f"Pass {index // 8 + 1} has no image at z = {place} mm.*--passes")


def test_a_first_pass_that_lost_most_slices_is_not_taken_for_an_early_bed(tmp_path):
    assert_refused(scan(per_pass=True, motion="still")[5:], tmp_path, "Pass 1 has no image at z = -112.4 mm")


def test_a_hole_in_the_early_bed(tmp_path):
    assert_refused(scan() + early_bed()[:-1], tmp_path, "Frame 6 of the early bed has no image at z = -87.4 mm")


def test_a_slice_that_every_pass_lacks(tmp_path):
    images = [image for index, image in enumerate(scan()) if index % 8 != 3]
    assert_refused(images, tmp_path, "not evenly spaced: z = -102.4 mm is followed by -92.4 mm")


def test_slices_shifted_within_their_plane(tmp_path):
    images = scan()
    for image in of_pass(images, 2):
        image.ImagePositionPatient[0] += 3
    assert_refused(images, tmp_path, "shifted against each other by up to 3.0 mm")


@pytest.mark.parametrize(
    ("syntax", "count", "message"),
    [
        (None, -20, "Pass 2 has an image at z = -107.4 mm that is truncated"),
        (None, 500, r"Pass 2 has no image at z = -107.4 mm.*1 file\(s\) are truncated"),
        (uid.RLELossless, -20, r"Pass 2 has no image at z = -107.4 mm.*1 file\(s\) are truncated"),
    ],
)
def test_a_truncated_file(count, message, syntax, tmp_path):
    images = scan()
    if syntax:
        images[9].compress(syntax)
    cut(save(images, tmp_path)[9], count)
    assert_refused([], tmp_path, message)


@pytest.mark.parametrize("count", [-20, 2000, 500])
def test_a_truncated_multi_frame_pass(count, tmp_path):
    images = scan(per_pass=True)
    cut(save([enhanced(of_pass(images, number)) for number in range(1, 6)], tmp_path)[4], count)
    assert_refused([], tmp_path, "truncated")


def test_compressed_pixels_that_cannot_be_decoded(tmp_path):
    images = scan()
    images[9].compress(uid.RLELossless)
    images[9].file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    assert_refused(images, tmp_path, "z = -107.4 mm cannot be decoded")


def test_no_room_to_unpack(monkeypatch, tmp_path):
    images = scan()
    images[9].compress(uid.RLELossless)
    monkeypatch.setattr("tempfile.tempdir", "/nonexistent")
    assert_refused(images, tmp_path, "cannot be unpacked into /nonexistent.*TMPDIR")


def test_a_file_that_goes_away_after_reading(tmp_path):
    paths = save(scan(), tmp_path)
    study = read_study(tmp_path)
    paths[0].unlink()
    cut(paths[1], -2)
    for index in range(2):
        with pytest.raises(Refusal, match="changed or removed during the job"):
            study.frames.image(0, index)


def test_two_patients(tmp_path):
    assert_refused(scan() + scan(PatientID="other")[:8], tmp_path, "PET of 2 patients")


def test_two_different_images_for_one_place_and_time(tmp_path):
    images = scan()
    other = deepcopy(images[9])
    other.PixelData = images[10].PixelData
    assert_refused([*images, other], tmp_path, "two different images at z = -107.4 mm that both start at 10:56:30")


@pytest.mark.parametrize(
    ("changes", "what"),
    [
        ({"FrameOfReferenceUID": "1.2.3"}, "frame of reference"),
        ({"PixelSpacing": [4, 4]}, "pixel spacing"),
        ({"Rows": 6, "Columns": 5}, "matrix"),
        ({"ImageOrientationPatient": [-1, 0, 0, 0, -1, 0]}, "orientation"),
    ],
)
def test_one_pass_unlike_the_others(changes, what, tmp_path):
    together, apart = scan(), scan(per_pass=True)
    for image in of_pass(together, 3) + of_pass(apart, 3):
        image.update(changes)
    assert_refused(together, tmp_path / "together", f"images of Series 10 .* differ in their {what}")
    assert_refused(apart, tmp_path / "apart", f"Series 12 .* between the passes, but its {what}.*--series 10-11,13-14")
    assert_right_ki(read([], tmp_path / "apart", series="10-11,13-14"))


def test_passes_that_each_have_their_own_frame_of_reference(tmp_path):
    images = scan(per_pass=True)
    for image in images:
        image.FrameOfReferenceUID = f"1.2.{image.SeriesNumber}"
    assert_refused(images, tmp_path, "5 PET series cannot be passes of one scan, since their frame of reference")


@pytest.mark.parametrize("per_pass", [False, True])
@pytest.mark.parametrize("factors", [False, True])
def test_an_acquisition_time_that_the_other_tags_contradict(per_pass, factors, tmp_path):
    images = scan(per_pass=per_pass, factors=factors)
    shift(of_pass(images, 4), "Acquisition", 240)
    assert_refused(images, tmp_path, "conflicting times.* by up to 220 s.*--slice-times acquisition")
    assert_right_ki(read([], tmp_path, slice_times="frame-reference"))


def test_a_frame_reference_time_that_nothing_settles(tmp_path):
    images = scan(factors=False)
    for image in of_pass(images, 3):
        image.FrameReferenceTime += 200_000
    assert_refused(images, tmp_path, "conflicting times")
    assert_right_ki(read([], tmp_path, slice_times="acquisition"))


@pytest.mark.parametrize(
    ("truth", "changes", "message", "choice"),
    [
        ("ADMIN", {"DecayCorrection": "START"}, r"SeriesTime \(0008,0031\) is 10:50:00.*implies 10:30:00", "injection"),
        ("ADMIN", {"DecayCorrection": "START"}, "conflicting decay references", "decay-factor"),
        ("START", {"DecayCorrection": "ADMIN"}, "the injection is 10:30:00.*implies 10:50:00", "series"),
        ("START", {"DecayCorrection": "NONE"}, "NONE, which its CorrectedImage and DecayFactor contradict", "series"),
        ("NONE", {"DecayCorrection": "START"}, "START, which its CorrectedImage and DecayFactor contradict", "none"),
        ("START", {"DecayCorrection": None}, "does not state its DecayCorrection", "series"),
    ],
)
def test_a_doubtful_decay_reference(truth, changes, message, choice, tmp_path):
    assert_refused(scan(decay=truth, **changes), tmp_path, f"{message}.*--decay-reference")
    study = read([], tmp_path, decay_reference=choice)
    assert_right_ki(study)
    assert f"--decay-reference {choice}" in study.source.notes[0]


def test_a_start_that_no_tag_gives(tmp_path):
    assert_refused(
        scan(factors=False, SeriesTime=None, FrameReferenceTime=None), tmp_path, "no other tag gives that start"
    )
    assert_refused([], tmp_path, "lacks the tag that --decay-reference series needs", decay_reference="series")


@pytest.mark.parametrize("decay", ["START", "ADMIN"])
@pytest.mark.parametrize(
    ("time", "date_time", "message"),
    [
        (None, None, "no injection time"),
        ("102000", "20240305103000", r"conflicting injection times: 10:30:00 in .*\(0018,1078\) and 10:20:00"),
    ],
)
def test_an_injection_time_that_is_missing_or_stated_twice(time, date_time, message, decay, tmp_path):
    images = with_tracer(
        scan(decay=decay), RadiopharmaceuticalStartTime=time, RadiopharmaceuticalStartDateTime=date_time
    )
    assert_refused(images, tmp_path, f"{message}.*--injection-time")
    assert_right_ki(read([], tmp_path, injection_time="10:30"))


@pytest.mark.parametrize("per_pass", [False, True])
def test_passes_that_disagree_about_the_injection(per_pass, tmp_path):
    images = scan(per_pass=per_pass)
    with_tracer(of_pass(images, 4), RadiopharmaceuticalStartTime="104000", RadiopharmaceuticalStartDateTime=None)
    assert_refused(images, tmp_path, "conflicting injection times")


@pytest.mark.parametrize(("time", "message"), [("113000", "40 min after"), ("000000", "650 min before")])
def test_an_impossible_injection_time(time, message, tmp_path):
    images = with_tracer(scan(), RadiopharmaceuticalStartTime=time, RadiopharmaceuticalStartDateTime=None)
    assert_refused(images, tmp_path, f"{message} the scan's start at 10:50:00.*--injection-time")


@pytest.mark.parametrize("seed", range(3))
def test_damaged_header_bytes_never_end_in_another_error(seed, tmp_path):
    random = np.random.default_rng(seed)
    paths = save(scan(per_pass=True, starts_min=(20, 30)), tmp_path)
    for path in random.choice(paths, 40):
        intact = path.read_bytes()
        damaged = bytearray(intact)
        damaged[random.integers(132, len(intact) - 60)] = random.integers(256)
        path.write_bytes(damaged)
        with suppress(Refusal):
            assert read_study(tmp_path).frames.block().shape == (2, 8, 5, 6)
        path.write_bytes(intact)
