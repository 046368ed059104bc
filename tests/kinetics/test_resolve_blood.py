import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgssd.errors import Refusal
from pgssd.kinetics.blood.check import TREND_PER_MIN
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.resolve import resolve_input
from support.blocks import AORTA, KI, LESION, SAMPLE_MIN, block_study, blood_file, lesion_ki, mask_file

STUDY = block_study()
DECAY = 2 ** (-SAMPLE_MIN / 109.77)


def resolve(folder, study=STUDY, **options):
    return resolve_input(study, study, folder, InputOptions(**options))


def test_blood_in_the_folder_gives_the_true_ki_and_is_unchecked_without_an_aorta(tmp_path):
    blood_file(tmp_path / "blood.csv")
    resolved = resolve(tmp_path)
    assert lesion_ki(STUDY, resolved.function) == pytest.approx(KI, rel=0.001)
    assert resolved.record["check"] == {"outcome": "unchecked"}
    assert ["unchecked" in warning for warning in resolved.warnings] == [True]


def test_aif_wins_over_the_folder_and_the_record_holds_no_path(tmp_path):
    blood_file(tmp_path / "blood.csv", factor=2)
    resolved = resolve(tmp_path, aif=blood_file(tmp_path / "Smith.csv"), aorta=mask_file(tmp_path))
    assert resolved.record["check"]["level"] == pytest.approx(1, abs=0.002)
    assert not resolved.warnings
    record = json.dumps(resolved.record, allow_nan=False)
    assert "Smith" not in record
    assert tmp_path.name not in record


def test_sparse_late_samples_do_not_cut_the_corners_of_the_curve(tmp_path):
    blood_file(tmp_path / "blood.csv", [*SAMPLE_MIN[SAMPLE_MIN <= 5], 15, 40, 65, 90])
    assert lesion_ki(STUDY, resolve(tmp_path).function) == pytest.approx(KI, rel=0.005)


@pytest.mark.parametrize(
    ("times", "until_min"),
    [
        (SAMPLE_MIN[SAMPLE_MIN >= 1], 1),
        (SAMPLE_MIN[SAMPLE_MIN >= 20], 20),
        ([0, *SAMPLE_MIN[SAMPLE_MIN >= 10]], 10),
        (SAMPLE_MIN[(SAMPLE_MIN < 1) | (SAMPLE_MIN >= 30)], 30),
    ],
)
def test_a_missed_bolus_is_completed_and_reported(tmp_path, times, until_min):
    blood_file(tmp_path / "blood.csv", times)
    resolved = resolve(tmp_path)
    assert lesion_ki(STUDY, resolved.function) == pytest.approx(KI, rel=0.03)
    assert resolved.record["completed_until_min"] == until_min
    assert "completed" in resolved.description
    assert "completed" in resolved.record["conversions"][0]
    assert abs(lesion_ki(STUDY, resolved.function) - KI) < resolved.error.ki_per_min(KI, 0.4)


def test_extrapolation_is_reported_and_bounded(tmp_path):
    blood_file(tmp_path / "blood.csv", [*SAMPLE_MIN[SAMPLE_MIN <= 60], 72])
    resolved = resolve(tmp_path)
    assert lesion_ki(STUDY, resolved.function) == pytest.approx(KI, rel=0.002)
    assert resolved.record["extrapolated_min"] == 18
    assert "extrapolated from 72 to 90 min" in resolved.record["conversions"]

    blood_file(tmp_path / "blood.csv", SAMPLE_MIN[SAMPLE_MIN <= 60])
    with pytest.raises(Refusal, match=r"ends at 60 min and can be continued to 75 min.*--passes"):
        resolve(tmp_path)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"factor": 1000}, "unit of the blood"),
        ({"factor": 0.001}, "unit of the blood"),
        ({"factor": 1 / 37}, "unit of the blood"),
        ({"factor": 0}, "no activity"),
        ({"shift_min": 10}, "peak at 10.7 min.*--blood-delay-s"),
        ({"shift_min": -5}, "before the injection.*--blood-delay-s"),
        ({"time_min": SAMPLE_MIN[7:], "shift_min": 15}, "do not fall as blood does"),
        ({"factor": np.where(SAMPLE_MIN == 40, 10, 1)}, "sample at 40 min"),
        ({"factor": np.where(SAMPLE_MIN == 80, 0, 1)}, "sample at 80 min"),
        ({"factor": np.where(SAMPLE_MIN == 90, 0.1, 1)}, "sample at 90 min"),
        ({"factor": np.where(SAMPLE_MIN == 40, 100, 1)}, "at 40 min"),
    ],
)
def test_gross_faults_stop_the_job_without_an_aorta(tmp_path, fault, message):
    blood_file(tmp_path / "blood.csv", **fault)
    with pytest.raises(Refusal, match=message):
        resolve(tmp_path)


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (37, "unit of activity"),
        (0.7, "calibration"),
        (DECAY, "uncorrected for decay.*--blood-decay uncorrected"),
        (1 / DECAY, "twice"),
        (DECAY / DECAY[-4], r"changes by -0\.63% a minute"),
    ],
)
def test_blood_that_contradicts_the_aorta_stops_the_job_unless_overridden(tmp_path, factor, message):
    blood_file(tmp_path / "blood.csv", factor=factor)
    with pytest.raises(Refusal, match=message):
        resolve(tmp_path, aorta=mask_file(tmp_path))
    resolved = resolve(tmp_path, aorta=mask_file(tmp_path), skip_blood_check=True)
    assert resolved.record["check"]["outcome"] == "overridden"


def test_declared_faults_are_undone(tmp_path):
    blood_file(tmp_path / "blood.csv", factor=DECAY, shift_min=10)
    resolved = resolve(tmp_path, aorta=mask_file(tmp_path), blood_decay="uncorrected", blood_delay_s=600)
    assert lesion_ki(STUDY, resolved.function) == pytest.approx(KI, rel=0.001)


def test_a_noisy_aorta_does_not_condemn_right_blood(tmp_path):
    blood_file(tmp_path / "blood.csv", factor=1.1)
    mask, rng, trends = mask_file(tmp_path), np.random.default_rng(0), []
    for _ in range(30):
        study = block_study(starts_min=range(50, 80, 5))
        study.frames.activity_bq_ml[:, *AORTA] *= rng.normal(1, 0.05, (6, 1, 1, 1)).astype(np.float32)
        trends.append(abs(resolve(tmp_path, study, aorta=mask).record["check"]["trend_per_min"]))
    assert max(trends) > TREND_PER_MIN


def test_a_mask_on_other_tissue_is_blamed_and_not_the_blood(tmp_path):
    blood_file(tmp_path / "blood.csv")
    with pytest.raises(Refusal, match="Check that the mask lies in the aorta"):
        resolve(tmp_path, aorta=mask_file(tmp_path, LESION))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blood")
    header, *rows = blood_file(folder / "blood.csv").read_text().splitlines(keepends=True)
    return folder, header, rows, lesion_ki(STUDY, resolve(folder).function)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=False), st.integers(0, 60))
def test_shuffled_and_repeated_rows_change_nothing(plain, random, repeats):
    folder, header, rows, ki = plain
    rows = rows + random.choices(rows, k=repeats)
    random.shuffle(rows)
    (folder / "blood.csv").write_text(header + "".join(rows))
    assert lesion_ki(STUDY, resolve(folder).function) == ki


def test_dropped_rows_and_truncation_give_the_right_ki_or_a_refusal(plain):
    folder, header, rows, _ = plain
    rng, whole = np.random.default_rng(0), header + "".join(rows)
    texts = [whole[:end] for end in (*range(0, len(whole) - 50, 13), *range(len(whole) - 50, len(whole)))]
    texts += [header + "".join(row for row in rows if rng.random() > lost) for lost in rng.uniform(0, 0.7, 100)]
    results = []
    for text in texts:
        (folder / "blood.csv").write_text(text)
        try:
            results.append(lesion_ki(STUDY, resolve(folder).function))
        except Refusal:
            continue
    assert 100 < len(results) < len(texts)
    assert results == pytest.approx([KI] * len(results), rel=0.03)
