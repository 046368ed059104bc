"""PET-BIDS images to a study."""

import gzip
import json
import tracemalloc
from itertools import permutations, product

import nibabel
import numpy as np
import pytest

from pgssd.bids.finding import find_image
from pgssd.bids.inspection import inspect_image
from pgssd.bids.reader import read_image
from pgssd.bids.writer import write_nifti_frames, write_nifti_map
from pgssd.cohort import find_studies
from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reading.inspection import describe
from pgssd.errors import Refusal
from support import scanner
from support.single_bed import AFFINE, FDG, PSMA, START_MIN

SMALL = np.random.default_rng(0).uniform(1e3, 9e3, (3, 4, 5, 6)).astype(np.float32)
"""With NIfTI's axes."""


def read(path, **options):
    return read_image(path, ReadOptions(**options))


def write(folder, values=SMALL, affine=AFFINE, name="sub-01_pet.nii.gz", kind=nibabel.Nifti1Image, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    image = values if isinstance(values, nibabel.Nifti1Image) else kind(values, affine)
    image.to_filename(folder / name)
    sidecar = {key: value for key, value in (FDG.sidecar() | fields).items() if value is not None}
    (folder / f"{name.split('.')[0]}.json").write_text(json.dumps(sidecar))
    return folder / name


@pytest.mark.parametrize(
    "convention",
    [
        {},
        {"injection_s": -600, "reference_s": 0},
        {"injection_s": 45, "reference_s": 0},
        {
            "injection_s": 0,
            "reference_s": 600,
            "DecayCorrectionFactor": (2 ** (-10 / 67.71) / PSMA.mean_decay).tolist(),
        },
        {"scale": PSMA.mean_decay, "ImageDecayCorrected": False, "ImageDecayCorrectionTime": None},
        {"scale": 1e-3, "Units": "kBq/cc"},
        {"scale": 1 / 37e3, "Units": "\N{MICRO SIGN}Ci/ml", "TracerRadionuclide": "[68Ga]"},
        {"TracerRadionuclide": "other", "RadionuclideHalfLife": 67.71 * 60},
    ],
)
def test_every_convention_gives_bq_per_ml_and_minutes_at_injection(convention, tmp_path):
    study = read(PSMA.write_bids(tmp_path, **convention))
    np.testing.assert_allclose(study.frames.block(), PSMA.frames, rtol=1e-4)
    np.testing.assert_allclose(study.start_min[:, 3], START_MIN)
    assert (study.tracer, study.half_life_min, study.origin.warnings) == ("68Ga-PSMA-11", pytest.approx(67.71), ())


def test_all_48_orders_of_the_axes_give_one_study_and_are_written_back_as_they_came(tmp_path):
    turn = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.2, -0.1, 0.3))
    original = nibabel.Nifti1Image(SMALL, turn @ AFFINE @ np.diag([0.5, 0.75, 1, 1]))
    grid = read(write(tmp_path, original)).grid
    for axes, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        stored = original.as_reoriented(np.column_stack([axes, signs]))
        study = read(write(tmp_path, stored))
        np.testing.assert_array_equal(study.frames.block(), SMALL.T)
        for name in ("spacing_mm", "origin_mm", "orientation"):
            np.testing.assert_allclose(getattr(study.grid, name), getattr(grid, name), atol=1e-4)
        write_nifti_frames(study, tmp_path / "frames", description="")
        write_nifti_map(study, SMALL.T[2], tmp_path / "map", quantity="ki", description="")
        frames, volume = (nibabel.load(tmp_path / f"{name}.nii.gz") for name in ("frames", "map"))
        np.testing.assert_array_equal(frames.dataobj, stored.dataobj)
        np.testing.assert_array_equal(volume.dataobj, stored.dataobj[..., 2])
        np.testing.assert_allclose([frames.get_sform(), volume.get_qform()], [stored.affine] * 2, atol=1e-3)
    np.testing.assert_allclose(
        grid.position_mm((4, 3, 2)) * (-1, -1, 1), (original.affine @ (2, 3, 4, 1))[:3], atol=1e-3
    )


@pytest.mark.parametrize("orientation", [scanner.AXIAL, (-1, 0, 0, 0, 1, 0), (1, 0, 0, 0, 0, -1)])
def test_our_own_frames_come_back_with_each_slices_time(orientation, tmp_path):
    dicom = scanner.read(scanner.scan(motion="both ways", orientation=orientation), tmp_path / "in").select(
        [2, 3, 4, 5]
    )
    write_nifti_frames(dicom, tmp_path / "nifti" / "denoised", description="")
    study = read(find_image(tmp_path / "nifti"))
    assert (study.pass_numbers, study.origin.warnings) == ((2, 3, 4, 5), ())
    assert study.suv_per_bq_ml == pytest.approx(dicom.suv_per_bq_ml)
    for index in [(0, 0, 0), (2, 1, 4)]:
        offset_mm = study.grid.position_mm(index) - dicom.grid.origin_mm
        place = tuple(np.rint(offset_mm @ dicom.grid.directions.T / dicom.grid.spacing_mm).astype(int))
        np.testing.assert_allclose(study.start_min[:, index[0]], dicom.start_min[:, place[0]], atol=1e-4)
        np.testing.assert_array_equal(study.frames.block()[:, *index], dicom.frames.block()[:, *place])

    path = tmp_path / "nifti" / "denoised.nii.gz"
    image = nibabel.load(path)
    nibabel.Nifti1Image(image.get_fdata(), image.affine).as_reoriented([[0, 1], [1, 1], [2, -1]]).to_filename(path)
    with pytest.raises(Refusal, match="without cropping or turning"):
        read(path)


def test_scaled_integers_nifti_2_metres_and_an_inherited_sidecar(tmp_path):
    image = nibabel.Nifti2Image(SMALL, np.diag([1e-3] * 3 + [1]) @ AFFINE, nibabel.Nifti2Header(endianness=">"))
    image.set_data_dtype(">i2")
    image.header.set_xyzt_units("meter")
    path = write(tmp_path / "sub-01" / "pet", image, name="sub-01_trc-FDG_pet.nii", Units=None, BodyWeight=70)
    (tmp_path / "trc-FDG_pet.json").write_text('{"Units": "kBq/mL", "TracerName": "NaF"}')
    study = read(path)
    np.testing.assert_allclose(study.frames.block(), SMALL.T * 1000, rtol=1e-3)
    np.testing.assert_array_equal(study.frames.image(1, 2, np.s_[::-2], np.s_[1:]), study.frames.image(1, 2)[::-2, 1:])
    assert (study.grid.spacing_mm, study.tracer) == (pytest.approx((4, 4, 4)), "FDG")
    assert study.suv_per_bq_ml == pytest.approx(70e3 / 250e6)


def test_a_voxel_without_a_value_in_one_frame_has_none_in_any(tmp_path):
    values = SMALL.copy()
    values[0, 0] = np.nan
    assert read(write(tmp_path, values)).origin.warnings == ()
    values[1, 2, 3, 4] = np.nan
    study = read(write(tmp_path, values))
    np.testing.assert_array_equal(study.frames.block(), np.nan_to_num(values + 0 * values.sum(axis=3)[..., None]).T)
    assert study.origin.warnings[0].startswith("1 voxels are NaN")


@pytest.mark.parametrize(
    ("slice_mm", "fields", "warns"),
    [
        (4, {}, False),
        (10, {}, True),
        (4, {"BodyPart": "WHOLEBODY"}, True),
        (10, {"BodyPart": "Whole body", "ManufacturersModelName": "Biograph128_Vision Quadra Edge"}, False),
        (25, {"ManufacturersModelName": "Biograph Vision Quadra"}, True),
    ],
)
def test_a_whole_body_with_one_time_per_frame_warns_unless_one_bed_covers_it(slice_mm, fields, warns, tmp_path):
    study = read(write(tmp_path, np.ones((2, 2, 64, 6), np.float32), np.diag([4, 4, slice_mm, 1]), **fields))
    assert ["one time per frame" in warning for warning in study.origin.warnings] == [True] * warns


REQUIRED = ("Units", "TimeZero", "InjectionStart", "FrameTimesStart", "FrameDuration", "TracerName")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(({name: None}, f"no {name}") for name in (*REQUIRED, "ImageDecayCorrected", "ImageDecayCorrectionTime")),
        ({"FrameDuration": [600] * 5}, "FrameDuration in the sidecar has 5 values, and the image has 6"),
        ({"FrameDuration": [600, "SECRET", 1, 1, 1, 1]}, "FrameDuration in the sidecar is not a list of numbers"),
        ({"FrameDuration": [600, [1], 1, 1, 1, 1]}, "FrameDuration in the sidecar is not a list of numbers"),
        ({"FrameDuration": [600, 0, 600, 600, 600, 600]}, "Pass 2 lasts no time.*FrameDuration"),
        ({"FrameDuration": [1200, 1800, 2400, 3000, 3600, 4200]}, "Pass 2 starts at 20 min, before pass 1 ends at 30"),
        ({"FrameTimesStart": (START_MIN * 60e3).tolist()}, "no scan does.*in seconds"),
        ({"InjectionStart": -600, "FrameTimesStart": (60 * START_MIN - 600).tolist()}, "before ScanStart"),
        ({"InjectionStart": "10:30:00"}, "InjectionStart in the sidecar is not a number"),
        ({"InjectionStart": 37800}, "InjectionStart"),
        ({"TimeZero": "SECRET"}, "TimeZero in the sidecar is no time of day"),
        ({"Units": "SUV"}, "Units in the sidecar is no activity concentration"),
        ({"Units": "kBq/0.5mL"}, "Units in the sidecar is no activity concentration"),
        ({"ImageDecayCorrected": "SECRET"}, "neither true nor false"),
        ({"ImageDecayCorrectionTime": 37800}, "ImageDecayCorrectionTime in the sidecar lies 630 min"),
        ({"DecayCorrectionFactor": (2 ** (-10 / 109.77) / FDG.mean_decay).tolist()}, "DecayCorrectionFactor implies"),
        ({"TracerRadionuclide": "SECRET"}, "TracerRadionuclide in the sidecar is missing or unknown"),
        ({"TracerRadionuclide": "C11", "TracerName": "FDG SECRET"}, "name means F18"),
        ({"FrameDuration": [10] * 6}, "60 times.*FrameDuration.*in seconds"),
        (
            {"FrameTimesStart": START_MIN.tolist(), "FrameDuration": [10] * 6, "ScanStart": 10},
            "over 1.17 min after.*FrameTimesStart.*in seconds",
        ),
        ({"SliceFrameDuration": [[60] * 5] * 6}, "no SliceFrameTimesStart"),
        ({"SliceFrameDuration": [[60] * 5] * 6, "SliceFrameTimesStart": [[0] * 5] * 6}, "outside their frame's"),
    ],
)
def test_a_bad_sidecar_is_refused_by_the_field_and_not_quoted(fields, message, tmp_path):
    with pytest.raises(Refusal, match=message) as refusal:
        read(write(tmp_path, **fields))
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"InjectedRadioactivity": 3.1, "InjectedRadioactivityUnits": "MBq/kg"}, "InjectedRadioactivityUnits"),
        ({"InjectedRadioactivityUnits": None}, "InjectedRadioactivityUnits"),
        ({"InjectedRadioactivity": [250, 30]}, "InjectedRadioactivity"),
        ({"BodyWeight": "70 kg"}, "BodyWeight"),
        ({"BodyWeightUnits": "stone"}, "BodyWeight"),
    ],
)
def test_an_unreadable_dose_or_weight_costs_only_the_suv(fields, name, tmp_path):
    study = read(write(tmp_path, **{"BodyWeight": 70} | fields))
    (note,) = study.origin.notes
    assert study.suv_per_bq_ml is None and "no SUV" in note and name in note
    np.testing.assert_allclose(study.frames.block(), SMALL.T, rtol=1e-6)


def with_value(value, where):
    values = SMALL.copy()
    values[where] = value
    return values


@pytest.mark.parametrize(
    ("values", "affine", "message"),
    [
        (np.ones((3, 4, 5, 6, 2), np.float32), AFFINE, "5 axes"),
        (SMALL.astype(np.complex64), AFFINE, "one real number"),
        (SMALL, None, "neither an sform nor a qform"),
        (SMALL, np.diag([0.004, 0.004, 0.004, 1]), "voxels measure 0.004"),
        (SMALL, AFFINE + 3 * np.eye(4, k=1) * [0, 1, 0, 0], "sheared"),
        (with_value(np.inf, (0, 0, 0, 2)), AFFINE, "Frame 3 of the image holds infinite"),
        (with_value(np.nan, (..., 2)), AFFINE, "100% of the voxels are NaN"),
    ],
)
def test_a_bad_image_is_refused(values, affine, message, tmp_path):
    with pytest.raises(Refusal, match=message):
        read(write(tmp_path, values, affine))


def test_a_file_that_is_cut_short_changed_or_missing_is_refused(tmp_path):
    path = write(tmp_path)
    stored = gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0)
    for content in (stored[:-100], stored[:-100] + b"\1" + stored[-99:], gzip.compress(b"text"), b""):
        path.write_bytes(content)
        with pytest.raises(Refusal, match="truncated or damaged"):
            read(path)
    path.unlink()
    path.symlink_to("annex")
    with pytest.raises(Refusal, match="datalad get"):
        read(find_image(tmp_path))
    path = write(tmp_path / "other")
    path.with_name("sub-01_pet.json").unlink()
    with pytest.raises(Refusal, match="no JSON sidecar"):
        read(path)


def test_a_size_past_the_limits_is_refused_from_the_header_alone(tmp_path):
    path = write(tmp_path, name="sub-01_pet.nii")
    header = nibabel.load(path).header
    header.set_data_shape((2000, 2000, 2000, 6))
    path.write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(Refusal, match="8,000,000,000 voxels in a pass"):
        read(path)


def test_reading_holds_less_than_one_frame(tmp_path):
    values = np.zeros((100, 100, 100, 6), np.float32)
    path = write(tmp_path, values)
    tracemalloc.start()
    study = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert study.frames.shape == values.T.shape and peak < values[..., 0].nbytes / 2


def test_an_option_for_dicom_is_not_ignored(tmp_path):
    with pytest.raises(Refusal, match="--injection-time describes DICOM"):
        read(write(tmp_path), injection_time="10:00:00")


def test_a_static_image_can_be_inspected(tmp_path):
    path = write(tmp_path, SMALL[..., 0], FrameTimesStart=[3600], FrameDuration=[600], PatientWeight=70)
    found = json.loads(json.dumps(inspect_image(path, ReadOptions())))
    assert (found["passes"], found["slices"]) == (1, 5) and "static" in found["refusal"]
    assert found["suv_bw_max"] == pytest.approx(SMALL[..., 0].max() * 70e3 / 250e6)
    assert "11:30:00       60.00     70.00" in describe(found)


def test_dicom_comes_before_a_nifti_file_beside_it(tmp_path):
    scanner.save(scanner.scan(), tmp_path)
    write(tmp_path, name="lesions_pet.nii.gz")
    assert find_image(tmp_path) is None


def test_a_dataset_has_a_study_per_raw_image_and_a_plain_folder_is_one_study(tmp_path):
    names = ["sub-01_ses-a_run-1", "sub-01_ses-a_run-2", "sub-02_ses-a"]
    images = [write(tmp_path / name[:6] / "ses-a" / "pet", name=f"{name}_pet.nii.gz") for name in names]
    write(tmp_path / "derivatives" / "sub-01" / "pet")
    with pytest.raises(Refusal, match=r"holds 3 PET images.*batch"):
        find_image(tmp_path)
    assert find_studies(tmp_path) == dict(zip([*names[:2], "sub-02"], [*images[:2], tmp_path / "sub-02"], strict=True))
    (tmp_path / "sub-03" / "anat").mkdir(parents=True)
    (tmp_path / "dataset_description.json").write_text("{}")
    assert find_studies(tmp_path) == dict(zip(names, images, strict=True))
