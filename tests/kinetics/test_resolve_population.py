from dataclasses import replace

import numpy as np
import pytest

from pgssd.errors import Refusal
from pgssd.kinetics.input_error import LIVER
from pgssd.kinetics.input_function import feng
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.resolve import resolve_input
from support.blocks import AORTA, KI, PLASMA, block_study, lesion_ki, mask_file

TYPICAL = feng().scaled(500)
BED_MIN = np.array((0.5,) * 6 + (1.0,) * 3)


@pytest.fixture
def resolve(tmp_path):
    def run(study, passes=None, **options):
        fitted = (study.select(passes) if passes else study).after()
        return resolve_input(study, fitted, tmp_path, InputOptions(aorta=mask_file(tmp_path), **options))

    return run


def early_bed(plasma, start_min=0.0):
    return block_study(plasma, start_min + BED_MIN.cumsum() - BED_MIN, BED_MIN, 0)


def test_a_typical_patient_gets_the_true_curve_from_the_aorta_at_its_slices_times(resolve):
    resolved = resolve(block_study(TYPICAL))
    assert resolved.function.plasma_bq_ml == pytest.approx(TYPICAL.plasma_bq_ml, rel=1e-5, abs=1e-6)
    assert resolved.description == "Feng population curve fitted to the aorta"
    assert not resolved.warnings + resolved.failures


def test_the_patients_own_tail_rescues_the_liver_in_a_short_scan(resolve):
    plasma = feng(rates_per_min=(4.13, 0.119, 0.0075)).scaled(500)
    study = block_study(plasma, range(35, 70, 5))
    liver = np.column_stack(plasma.frame_means(study.start_min[:, 0], study.duration_min[:, 0])) @ LIVER

    def error(resolved):
        design = np.column_stack(resolved.function.frame_means(study.start_min[:, 0], study.duration_min[:, 0]))
        ki, intercept = np.linalg.lstsq(design, liver)[0]
        assert abs(ki - LIVER[0]) < resolved.error.ki_per_min(ki, intercept)
        return abs(ki / LIVER[0] - 1)

    assert error(resolve(study, scale_window="30-60")) > 0.3
    assert error(resolve(study)) < 0.15


def test_the_rim_of_a_mask_is_not_sampled(resolve):
    study = block_study(TYPICAL)
    study.frames.activity_bq_ml[:, :, 2, 2:7] *= 0.5
    assert resolve(study).record["scale"] == pytest.approx(500, rel=1e-5)


def test_the_fitted_passes_scale_the_curve_on_request_or_where_the_scan_starts_late(resolve):
    asked = resolve(block_study(), scale_window="fitted")
    late = resolve(block_study(starts_min=range(50, 90, 5)), scale_window="30-60")
    assert (len(asked.record["scale_passes"]), asked.warnings) == (14, ())
    assert len(late.record["scale_passes"]) == 8
    assert late.description.endswith("over the fitted passes")


def test_unfitted_passes_fill_the_window(resolve):
    study = block_study()
    records = [resolve(study, passes, scale_window="30-60").record for passes in (range(8, 15), None)]
    assert records[0]["scale"] == pytest.approx(records[1]["scale"], rel=1e-5)
    assert records[0]["scale_passes"] == [3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("passes", [[1, 2, 3, *range(5, 15)], range(8, 15)])
@pytest.mark.parametrize("fault", [0, 0.9, 1.5])
def test_a_bad_pass_that_is_left_out_does_not_reach_the_scale(resolve, passes, fault):
    study = block_study(TYPICAL)
    study.frames.activity_bq_ml[3] *= fault
    resolved = resolve(study, passes)
    assert resolved.record["scale"] == pytest.approx(500, rel=1e-5)
    assert resolved.record["scale_passes"] == [1, 2, 3, *range(5, 15)]


def test_the_early_bed_supplies_an_unusual_bolus(resolve):
    plasma = feng(amplitudes=(1900, 32, 20.8), delay_min=0.4).scaled(500)
    study = block_study(plasma)
    assert lesion_ki(study, resolve(study, scale_window="30-60").function) > KI * 1.04
    resolved = resolve(replace(study, early_bed=early_bed(plasma)))
    assert lesion_ki(study, resolved.function) == pytest.approx(KI, rel=0.01)
    assert resolved.record["measured_until_min"] == pytest.approx(6)


def test_a_single_bed_scanned_from_injection_supplies_its_own_bolus(resolve):
    lengths = np.r_[BED_MIN, [4] * 16]
    study = block_study(PLASMA, lengths.cumsum() - lengths, lengths, 0)
    resolved = resolve(study)
    assert resolved.record["measured_until_min"] == pytest.approx(10)
    assert lesion_ki(study.after(), resolved.function) == pytest.approx(KI, rel=0.02)


@pytest.mark.parametrize("bed", [early_bed(TYPICAL.scaled(3)), early_bed(TYPICAL, 1.0)])
def test_an_early_bed_that_cannot_serve_is_left_out_with_a_warning(resolve, bed):
    resolved = resolve(replace(block_study(TYPICAL), early_bed=bed))
    assert resolved.function.at(0.3) == pytest.approx(TYPICAL.at(0.3), rel=1e-5)
    assert "early frames are not used" in resolved.warnings[0]


def test_a_late_bolus_exposes_a_wrong_injection_time(resolve):
    plasma = feng(delay_min=10.2).scaled(500)
    with pytest.raises(Refusal, match=r"reaches the aorta 10 min after.*--injection-time"):
        resolve(replace(block_study(plasma), early_bed=early_bed(plasma, 10)))


def test_an_aorta_without_activity_is_refused(resolve):
    study = block_study()
    study.frames.activity_bq_ml[2, *AORTA] = 0
    with pytest.raises(Refusal, match="no activity in pass 3"):
        resolve(study)


def test_blood_options_without_blood_are_refused(resolve):
    with pytest.raises(Refusal, match="describe a blood file"):
        resolve(block_study(), blood_delay_s=10)


def test_without_blood_or_aorta_a_mask_is_asked_for():
    study = block_study()
    with pytest.raises(Refusal, match=r"not found with confidence.*--aorta"):
        resolve_input(study, study, None, InputOptions())
