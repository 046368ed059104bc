"""The folder as a PACS exports it."""

import shutil
from copy import deepcopy

import numpy as np
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from pgssd.dicom.reader import read_study
from pgssd.dicom.reading.inspection import describe, inspect_folder
from pgssd.dicom.writer import write_frames, write_map
from pgssd.errors import Refusal
from support import scanner
from support.scanner import assert_refused, assert_right_ki, early_bed, of_pass, read, save, scan


def one_volume(start_min, duration_min, **elements):
    return scan(times=(np.full((1, 8), start_min * 60.0), np.full((1, 8), duration_min * 60.0)), **elements)


def blurred(images):
    for image in images:
        image.PixelData = (image.pixel_array // 2).tobytes()
    return images


@pytest.mark.parametrize("per_pass", [False, True])
def test_everything_else_in_the_folder_is_left_out_with_a_reason(per_pass, tmp_path):
    paths = save(scan(per_pass=per_pass), tmp_path / "a b" / "ü")
    study = read_study(tmp_path)
    write_frames(study, tmp_path / "denoised", description="Frames", derivation="None")
    write_map(study, study.frames.block()[0], tmp_path / "ki", quantity="ki", description="Ki", derivation="None")
    shutil.copy(paths[5], tmp_path / "again.dcm")
    extras = {
        "not corrected for attenuation": scan(number=30, CorrectedImage=["DECY"])[:16],
        "static or summed": one_volume(34, 40, number=1, SeriesDescription="WB")
        + one_volume(150, 5, number=31, SeriesDescription="PET_SUM"),
        "projection": one_volume(20, 5, number=32, SeriesType=["STATIC", "REPROJECTION"]),
        "gated": one_volume(20, 5, number=33, SeriesType=["GATED", "IMAGE"]),
        "Units are MLMINML": one_volume(20, 5, number=34, Units="MLMINML"),
        "pixel spacing differs": one_volume(120, 5, number=35, PixelSpacing=[1, 1]),
    }
    save([image for images in extras.values() for image in images], tmp_path / "more")
    ct = one_volume(0, 1, SOPClassUID=uid.CTImageStorage, Modality="CT", PatientID="another")
    save(ct, tmp_path / "ct")
    FileSet().write(tmp_path)
    (tmp_path / "notes.txt").write_text("Fasted since midnight.")
    (tmp_path / "empty.dcm").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")

    study, found = read_study(tmp_path), inspect_folder(tmp_path)
    assert_right_ki(study)
    assert (found["passes"], found["slices"], found["refusal"]) == (5, 8, None)
    for reason in (
        *extras,
        "earlier result of pgssd",
        "1 duplicate",
        "CT Image Storage",
        "1 file(s): not DICOM",
        "1 file(s): empty",
    ):
        assert reason in describe(found)
    assert found["other_files"]["not PET: Media Storage Directory Storage"] == 1


def test_an_unlabelled_rotating_projection_is_left_out(tmp_path):
    views = one_volume(20, 5, number=1)
    for angle, view in enumerate(views):
        view.ImageOrientationPatient = [f"{value:.6f}" for value in (np.cos(angle), np.sin(angle), 0, 0, 0, -1)]
    save(scan() + views, tmp_path)
    assert [one["reason"] for one in inspect_folder(tmp_path)["left_out"]] == ["it is a projection"]


@pytest.mark.parametrize("layout", ["series per pass", "two series of passes", "all in one series"])
def test_an_early_bed_and_19_passes_of_which_14_are_fitted(layout, tmp_path):
    start_s = np.add.outer([*range(390, 1100, 150), *range(1200, 5400, 300)], np.arange(8) * 12.0)
    duration_s = np.full_like(start_s, 30)
    images, bed = scan(times=(start_s, duration_s), per_pass=layout == "series per pass", decay="ADMIN"), early_bed()
    if layout == "two series of passes":
        images = scan(times=(start_s[:5], duration_s[:5])) + scan(times=(start_s[5:], duration_s[5:]), number=11)
    if layout == "all in one series":
        bed = early_bed(decay="ADMIN", SeriesInstanceUID=images[0].SeriesInstanceUID, NumberOfSlices=8)
        for image in images:
            image.SeriesTime, image.FrameReferenceTime = bed[0].SeriesTime, image.FrameReferenceTime + 390_000
    study = read(images + bed, tmp_path)
    assert study.pass_numbers == tuple(range(1, 20))
    assert study.after().pass_numbers == tuple(range(6, 20))
    assert_right_ki(study.after())
    early = study.early_bed
    np.testing.assert_allclose(early.start_min[:, 0] * 60, [0, 5, 10, 20, 60, 180], atol=1e-3)
    np.testing.assert_allclose(early.grid.origin_mm, study.grid.position_mm((3, 0, 0)))
    expected = scanner.activity(early.start_min * 60, early.duration_min * 60, slice(3, 6))
    np.testing.assert_allclose(early.frames.block(), expected, rtol=1e-3)


def test_a_single_bed_study_is_not_the_early_bed_of_a_later_static_scan(tmp_path):
    study = read(early_bed() + one_volume(60, 5), tmp_path)
    assert (study.frames.shape[:2], study.early_bed) == ((6, 3), None)


@pytest.mark.parametrize("per_pass", [False, True])
@pytest.mark.parametrize("labelled", [False, True])
def test_two_reconstructions_need_a_choice(per_pass, labelled, tmp_path):
    label = {"ConvolutionKernel": "Gauss 6 mm"} if labelled else {}
    other = blurred(scan(per_pass=per_pass, number=20, SeriesDescription="WB dynamic smooth", **label))
    images = scan(per_pass=per_pass, ConvolutionKernel="All-pass") + early_bed() + other
    own, others = ("10-14", "20-24") if per_pass else ("10", "20")
    assert_refused(images, tmp_path, f"2 reconstructions.*series {own} .*series {others} .*smooth.*--series")
    for choice in (own, "wb pass") if per_pass else (own, "WB dynamic", images[0].SeriesInstanceUID):
        study = read([], tmp_path, series=choice)
        assert_right_ki(study)
        assert study.early_bed
    assert read([], tmp_path, series="smooth").source.series_uids[0] == other[0].SeriesInstanceUID
    assert_refused([], tmp_path, f"--series 77 matches no.*series {own}", series=77)
    found = inspect_folder(tmp_path)
    assert {one["role"] for one in found["series"]} == {"candidate"}
    assert "2 reconstructions" in found["refusal"]


def test_dynamic_scans_of_two_places_need_a_choice(tmp_path):
    start_s, duration_s = (times[:, :4] for times in scanner.schedule("still"))
    images = scan(times=(start_s, duration_s), slices=slice(4))
    images += scan(times=(start_s + 4000, duration_s), slices=slice(4, 8), number=11)
    assert_refused(images, tmp_path, "series 10 .*series 11 .*--series")


def test_a_second_version_of_one_pass_needs_a_choice(tmp_path):
    again = blurred(of_pass(scan(per_pass=True, number=20), 3))
    assert_refused(scan(per_pass=True) + again, tmp_path, "2 reconstructions.*series 10-14 .*series 22 ")


def test_copies_under_new_uids_are_dropped(tmp_path):
    images = scan()
    copy = deepcopy(images[9])
    copy.SOPInstanceUID = uid.generate_uid()
    copy.compress(uid.RLELossless)
    study = read([*images, copy, *scan(number=20)], tmp_path)
    assert_right_ki(study)
    assert study.source.notes == (
        "1 duplicate image(s) are ignored.",
        "Series 20 is left out: it is a copy of another series.",
    )


@pytest.mark.parametrize("per_pass", [False, True])
def test_a_flawed_pass_can_be_left_out_and_the_others_keep_their_numbers(per_pass, tmp_path):
    images = scan(per_pass=per_pass, motion="both ways")
    save(images[:14] + images[16:], tmp_path)
    study = read_study(tmp_path, passes=(1, 3, 4, 5))
    assert study.pass_numbers == (1, 3, 4, 5)
    assert_right_ki(study)
    with pytest.raises(Refusal, match="Pass 2 has no image"):
        read_study(tmp_path, passes=(1, 2, 3, 4))


def test_frames_that_never_arrived_are_noted(tmp_path):
    study = read(scan(NumberOfTimeSlices=5)[:32], tmp_path)
    assert study.source.notes == ("Series 10 has 4 of its 5 frames in the folder.",)


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    """The bytes of each file, for three kinds of export."""
    compressed = scan(per_pass=True, motion="beds", marks="start", follows_bed=False)
    for image in compressed:
        image.compress(uid.RLELossless)
    exports = [scan(motion="both ways"), scan(per_pass=True) + early_bed(), compressed]
    return [[path.read_bytes() for path in save(images, tmp_path_factory.mktemp("export"))] for images in exports]


@pytest.mark.parametrize("seed", range(90))
def test_shuffled_duplicated_dropped_and_truncated_files_give_the_right_ki_or_a_refusal(seed, contents, tmp_path):
    random = np.random.default_rng(seed)
    intact = list(contents[seed % 3])
    files = [intact[index] for index in random.choice(len(intact), random.integers(12))]
    lost = random.choice([0, 0, 1, 2, 9])
    first = random.integers(len(intact) - lost)
    victims = range(first, first + lost) if random.random() < 0.5 else random.choice(len(intact), lost, replace=False)
    cut = [intact[index] for index in (*victims, *random.choice(len(intact), 2)) if random.random() < 0.6]
    files += [data for index, data in enumerate(intact) if index not in victims]
    complete = set(files) == set(intact)
    files += [data[: random.choice([random.integers(len(data)), len(data) - random.integers(1, 60)])] for data in cut]
    for name, index in enumerate(random.permutation(len(files))):
        (tmp_path / str(name)).write_bytes(files[index])
    try:
        study = read_study(tmp_path)
    except Refusal as refusal:
        assert not complete
        assert inspect_folder(tmp_path)["refusal"] == str(refusal)
    else:
        assert_right_ki(study)
        assert len(study.pass_numbers) == 5 or not complete
