"""Real and reference scans, with answers published by others."""

import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reader import Reading, read_study
from pgssd.dicom.reading.inspection import describe, inspect_folder
from pgssd.errors import Refusal

IBSI_CASES = [f"DRO_{group}_{case}" for group, cases in enumerate((1, 1, 6, 5, 3, 1)) for case in range(cases)]


@pytest.mark.parametrize("case", IBSI_CASES)
def test_ibsi_reference_series(case, unpack):
    folder = unpack("ibsi_suv_dro") / case
    study = Reading(folder, ReadOptions()).study
    mask = sitk.GetArrayFromImage(sitk.ReadImage(folder / "mask" / "DRO_mask.nii.gz")) > 0
    suv = study.frames.block()[0][mask] * study.suv_per_bq_ml
    # The BSA series is stored in steps of 0.01 cm2/ml, each of which is worth 0.038 in SUVbw.
    tolerance = 0.025 if case == "DRO_2_3" else 0.002
    assert [suv.min(), np.median(suv), suv.max()] == pytest.approx([0.2, 1, 4], abs=tolerance)
    found = json.loads(json.dumps(inspect_folder(folder), allow_nan=False))
    assert (found["passes"], found["slices"], found["suv_bw_max"]) == (1, 20, pytest.approx(4, abs=tolerance))


def test_the_ge_scan_has_the_right_suv_and_bed_times_and_is_refused_as_static(unpack):
    folder = unpack("ge_whole_body")
    peak = max(
        (image := pydicom.dcmread(path)).pixel_array.max() * image.RescaleSlope for path in folder.glob("image/*")
    )
    found = inspect_folder(folder)
    assert (found["passes"], found["slices"]) == (1, 267)
    assert found["suv_bw_max"] == pytest.approx(peak * 2.42903e-4, rel=1e-5)
    # Six beds of 240 s, the last of which starts 1215 s after the first.
    (only,) = found["pass_details"]
    assert only["end_min"] - only["start_min"] == pytest.approx((1215 + 240) / 60)
    assert "RT Structure Set" in describe(found)
    assert "STS_001" not in describe(found) + json.dumps(found)
    with pytest.raises(Refusal, match="static") as refusal:
        read_study(folder)
    assert found["refusal"] == str(refusal.value)
