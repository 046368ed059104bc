import json

import pytest

from pgssd.errors import Refusal
from pgssd.kinetics.input_function import feng
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.resolve import resolve_input
from pgssd.kinetics.template import build_template, read_population
from support.blocks import KI, SAMPLE_MIN, block_study, blood_file, lesion_ki, mask_file

SITE = feng(amplitudes=(1500, 45, 20), rates_per_min=(4, 0.1, 0.014), delay_min=0.2).scaled(500)


@pytest.fixture
def files(tmp_path):
    return [blood_file(tmp_path / f"{n}.csv", plasma=SITE, factor=n, shift_min=n / 12) for n in (1, 2, 3)]


def test_a_site_template_beats_the_feng_model_on_that_site(tmp_path, files):
    summary = build_template(files, tmp_path / "site.json")
    assert summary["leave_one_out_ki_error_percent"]["mean_absolute"] < 0.5

    study, mask, errors = block_study(SITE), mask_file(tmp_path), []
    for pbif in (tmp_path / "site.json", files[0], None):
        function = resolve_input(study, study, None, InputOptions(pbif=pbif, aorta=mask, scale_window="30-60")).function
        errors.append(abs(lesion_ki(study, function) / KI - 1))
    assert max(errors[:2]) < 0.005
    assert errors[2] > 0.05


def test_the_leave_one_out_error_singles_out_the_odd_subject(tmp_path, files):
    summary = build_template([*files, blood_file(tmp_path / "odd.csv", plasma=feng())], tmp_path / "site.json")
    error = summary["leave_one_out_ki_error_percent"]
    assert error["worst"] == error["each"][3] < -5


def test_a_plain_curve_needs_no_unit_of_activity(files):
    files[0].write_text(files[0].read_text().replace(" (kBq/mL)", ""))
    assert read_population(files[0], 90).function.at(60) == pytest.approx(SITE.at(60) / 1000, rel=0.002)


@pytest.mark.parametrize(
    ("times", "message"),
    [(SAMPLE_MIN[SAMPLE_MIN >= 10], "misses the bolus"), (SAMPLE_MIN[SAMPLE_MIN <= 30], "ends at 30 min")],
)
def test_a_partial_curve_is_refused_by_name(tmp_path, files, times, message):
    with pytest.raises(Refusal, match=rf"part\.csv.*{message}"):
        build_template([*files, blood_file(tmp_path / "part.csv", times)], tmp_path / "site.json")
    assert not (tmp_path / "site.json").exists()


def test_too_few_files_repeats_and_overwriting_are_refused(tmp_path, files):
    for chosen, output, message in (
        (files[:2], tmp_path / "site.json", "at least 3"),
        ([*files, files[0]], tmp_path / "site.json", "repeats an earlier file"),
        (files, files[0], "overwrite"),
    ):
        with pytest.raises(Refusal, match=message):
            build_template(chosen, output)


def test_a_template_that_is_too_short_newer_or_cut_off_is_refused(tmp_path, files):
    path = tmp_path / "site.json"
    build_template(files, path)
    with pytest.raises(Refusal, match=r"--pbif.*ends at 90\.1 min"):
        read_population(path, 150)
    for text in (json.dumps(json.loads(path.read_text()) | {"version": 3}), path.read_text()[:500]):
        path.write_text(text)
        with pytest.raises(Refusal, match="version 1 or 2"):
            read_population(path, 90)
