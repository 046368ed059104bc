"""What the reader leaves out reaches the verdict, and ordinary encodings are read."""

import os
import shutil

import pytest
from pydicom import uid

from pgssd.dicom.elements import text
from pgssd.dicom.reader import NO_OPTIONS, Reading, read_study
from pgssd.dicom.reading.compression import PHILIPS_PRIVATE
from pgssd.errors import Refusal
from support.scanner import assert_refused, assert_right_ki, early_bed, of_pass, read, save, scan, schedule

STARTS_MIN = (20, 26, 35, 50, 56)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"ConvolutionKernel": "other"}, "its filter differs"),
        ({"CorrectedImage": ["DECY"]}, "not corrected for attenuation"),
        ({"Units": "PROPCPS"}, "Units are PROPCPS"),
        ({"PixelSpacing": [3.5, 2]}, "its pixel spacing differs"),
    ],
)
@pytest.mark.parametrize("number", [1, 5])
def test_a_pass_that_is_unlike_the_others_is_a_warning(changes, reason, number, tmp_path):
    images = scan(per_pass=True, starts_min=STARTS_MIN, ConvolutionKernel="usual")
    for image in of_pass(images, number):
        image.update(changes)
    (warning,) = read(images, tmp_path).origin.warnings
    assert f"Series {9 + number} looks like a pass" in warning and reason in warning


@pytest.mark.parametrize("per_pass", [False, True])
def test_the_other_series_of_an_ordinary_export_are_no_warning(per_pass, tmp_path):
    start_s, duration_s = schedule(starts_min=[76])
    images = [
        *scan(per_pass=per_pass),
        *early_bed(),
        *scan(per_pass=per_pass, number=30, CorrectedImage=["DECY"]),
        *early_bed(number=3, CorrectedImage=["DECY"]),
        *scan(times=(start_s, 3 * duration_s), number=50, ReconstructionMethod="PSF", PixelSpacing=[4, 4]),
    ]
    assert not read(images, tmp_path).origin.warnings


def test_a_pass_of_damaged_files_and_missing_frames_are_warnings(tmp_path):
    for path in save(scan(NumberOfTimeSlices=5), tmp_path)[-8:]:
        path.write_bytes(path.read_bytes()[:500])
    damaged, missing = read_study(tmp_path).origin.warnings
    assert "8 PET file(s) are truncated" in damaged and "4 of its 5 frames" in missing


def test_a_file_that_is_rewritten_at_the_same_size_stops_the_job(tmp_path):
    path = save(scan(), tmp_path)[0]
    reading = Reading(tmp_path, NO_OPTIONS)
    study, snapshot = reading.study, reading.snapshot
    path.write_bytes(path.read_bytes()[:-60] + bytes(60))
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))
    for use in (lambda: study.frames.image(0, 0), snapshot.warnings):
        with pytest.raises(Refusal, match="changed or removed during the job"):
            use()


def test_images_that_arrive_during_the_job_are_a_warning(tmp_path):
    images = scan(per_pass=True)
    first = save(images[:-8], tmp_path)[0]
    snapshot = Reading(tmp_path, NO_OPTIONS).snapshot
    (tmp_path / "log.txt").write_text("Started.")
    (tmp_path / "results").mkdir()
    shutil.copy(first, tmp_path / "results")
    assert not snapshot.warnings(tmp_path / "results")
    save(images[-8:], tmp_path / "late")
    assert "8 PET file(s) arrived during the job" in snapshot.warnings(tmp_path / "results")[0]


def enlarged(images):
    """JPEG 2000 needs more pixels than the phantom has."""
    for image in images:
        image.set_pixel_data(image.pixel_array.repeat(8, axis=0).repeat(8, axis=1), "MONOCHROME2", 16)
    return images


@pytest.mark.parametrize(
    ("lossless", "either", "lossy"),
    [
        (uid.JPEG2000Lossless, uid.JPEG2000, {"j2k_cr": [4]}),
        (uid.JPEGLSLossless, uid.JPEGLSNearLossless, {"jls_error": 2}),
    ],
)
def test_the_codestream_tells_whether_a_file_without_the_flag_is_lossy(lossless, either, lossy, tmp_path):
    images, damaged = enlarged(scan()), enlarged(scan())
    expected = read(images, tmp_path / "plain").frames.block()
    images[9].compress(lossless)
    images[9].file_meta.TransferSyntaxUID = either
    assert (read(images, tmp_path / "lossless").frames.block() == expected).all()
    damaged[9].compress(either, **lossy)
    damaged[9].pop("LossyImageCompression", None)
    assert_refused(damaged, tmp_path / "lossy", "Pass 2 .* compressed with loss. Export the study again, uncompressed")


def in_syntax(images, folder, syntax):
    folder.mkdir(exist_ok=True)
    for index, image in enumerate(images):
        image.file_meta.TransferSyntaxUID = syntax
        image.save_as(folder / str(index), implicit_vr=False, little_endian=True, enforce_file_format=True)
    return folder


@pytest.mark.parametrize("bits", [16, 15])
def test_plain_pixels_in_the_private_syntax_of_philips_are_read(bits, tmp_path):
    images = scan(BitsStored=bits, HighBit=bits - 1, PixelRepresentation=0)
    assert_right_ki(read_study(in_syntax(images, tmp_path, PHILIPS_PRIVATE)))


@pytest.mark.parametrize("syntax", [PHILIPS_PRIVATE, "1.2.3.4"])
def test_a_private_compression_is_named_and_not_called_truncated(syntax, tmp_path):
    images = scan()
    for image in images:
        image.add_new(0x07A1100A, "OB", image.pop("PixelData").value)
    with pytest.raises(Refusal, match=rf"cannot be read \(transfer syntax {syntax}\)\. .* again, uncompressed\.$"):
        read_study(in_syntax(images, tmp_path, syntax))


@pytest.mark.parametrize("spacing_mm", [0.001, 5000])
def test_an_absurd_pixel_spacing_is_refused(spacing_mm, tmp_path):
    assert_refused(scan(PixelSpacing=[spacing_mm] * 2), tmp_path, f"PixelSpacing of Series 10.*{spacing_mm} mm")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("right", "wrong"), [("ISO_IR 100", "ISO IR 100"), ("ISO_IR 192", "iso-ir-192"), ("ISO_IR 100", "ISO_IR 999")]
)
def test_a_misspelt_character_set_is_repaired(right, wrong, tmp_path):
    for path in save(scan(SpecificCharacterSet=right, PatientName="Müller^Zoë"), tmp_path):
        path.write_bytes(path.read_bytes().replace(right.encode(), wrong.encode()))
    header = read_study(tmp_path).source.header(1)
    assert (text(header, "SpecificCharacterSet"), text(header, "PatientName")) == (right, "Müller^Zoë")
