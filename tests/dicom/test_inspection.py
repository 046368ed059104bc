import json

import pytest

from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reading.inspection import describe, inspect_folder
from pgssd.errors import Refusal
from support import scanner
from support.scanner import early_bed, save, scan, tracer


def inspect(images, folder, **options):
    save(images, folder)
    found = json.loads(json.dumps(inspect_folder(folder, ReadOptions(**options)), allow_nan=False))
    assert not any(value in describe(found) + json.dumps(found) for value in scanner.PATIENT.values())
    return found


def test_each_pass_has_its_times_and_the_tags_behind_them(tmp_path):
    found = inspect(scan(per_pass=True, motion="beds", marks="start") + early_bed(), tmp_path)
    assert (found["passes"], found["slices"], len(found["early_bed"]), found["refusal"]) == (5, 8, 6, None)
    peak = scanner.activity(*scanner.schedule("beds")).max()
    assert found["suv_bw_max"] == pytest.approx(peak * 70_000 / 250e6, rel=1e-4)
    assert found["pass_details"][1] == {
        "number": 2,
        "series": "11",
        "start": "10:56:00",
        "start_min": 26,
        "end_min": 30.583,
        "slice_duration_s": [65, 65],
        "decay_reference": "10:56:00",
        "times_from": "AcquisitionTime (0008,0032), with FrameReferenceTime (0054,1300) as the start",
        "decay_from": "DecayCorrection (0054,1102) START, to SeriesTime (0008,0031), "
        "which DecayFactor (0054,1321) confirms",
        "units_from": "Units (0054,1001) BQML",
        "flaw": None,
    }
    text = describe(found)
    assert "Injection  10:30:00, from RadiopharmaceuticalStartDateTime (0018,1078)" in text
    assert "Early bed  6 frame(s), 0.00 to 6.00 min" in text


def test_without_an_injection_time_the_passes_are_still_shown(tmp_path):
    images = scan()
    for image in images:
        del image.RadiopharmaceuticalInformationSequence
    found = inspect(images, tmp_path, assume_fdg=True)
    assert (found["passes"], found["suv_bw_max"], found["injection"]) == (5, None, None)
    assert found["pass_details"][0]["start"] == "10:50:00"
    assert "would refuse this folder\n  The headers hold no injection time" in describe(found)


def test_a_hole_is_shown_in_its_pass(tmp_path):
    found = inspect(scan()[:-1], tmp_path)
    assert [bool(one["flaw"]) for one in found["pass_details"]] == [False] * 4 + [True]


def test_an_unnamed_tracer_has_an_suv_and_a_refusal(tmp_path):
    images = scan()
    for image in images:
        tracer(image).Radiopharmaceutical = None
    found = inspect(images, tmp_path)
    assert found["suv_bw_max"] > 0
    assert "--assume-fdg" in found["refusal"]


def test_one_of_several_static_series_is_shown(tmp_path):
    images = scan(starts_min=(60,)) + scan(starts_min=(60,), number=11, ConvolutionKernel="Gauss", RescaleSlope=0.001)
    first, second = inspect(images, tmp_path), inspect([], tmp_path, series="11")
    assert "static" in first["refusal"]
    assert "--series chooses" in first["left_out"][0]["reason"]
    assert second["suv_bw_max"] < first["suv_bw_max"] / 10


def test_a_folder_without_pet_is_refused(tmp_path):
    (tmp_path / "readme").write_text("Nothing here.")
    with pytest.raises(Refusal, match=r"1 file\(s\) not DICOM"):
        inspect_folder(tmp_path)
