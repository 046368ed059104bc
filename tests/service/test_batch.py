"""`pgssd batch`."""

import csv

import pytest

from pgssd.app.batch import run_batch
from pgssd.app.unattended import study_settings
from pgssd.errors import Refusal
from pgssd.settings import Settings
from support import analytic_study as truth
from support.patients import blood


def table(output):
    with (output / "outcomes.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["study"]: row for row in csv.DictReader(file)}


def test_a_batch_goes_past_a_failure_and_resumes(new_study, command, tmp_path):
    cohort, output = tmp_path / "cohort", tmp_path / "cohort" / "results"
    broken, sound = new_study("A", cohort / "007", uptake=1.3), new_study("B", cohort / "=Müller")
    (broken.folder / "blood.csv").write_text(blood(0.8))
    (broken.folder / "settings.yaml").write_text("t_star: soon")
    (sound.folder / "blood.csv").write_text(blood())
    (cohort / "empty").mkdir()

    done = command("pgssd", "batch", "-i", cohort, "-o", output, "--denoiser", "none")
    assert done.returncode == 3 and done.stderr.startswith("Error: 2 of 3 studies failed")
    rows = table(output)
    assert {name: row["outcome"] for name, row in rows.items()} == {
        "'007": "failed",
        "'=Müller": "done",
        "empty": "failed",
    }
    assert "t_star cannot be 'soon'" in rows["'007"]["message"] and "no usable PET" in rows["empty"]["message"]
    sound.check_ki(truth.read_series(output / "=Müller" / "ki"))
    record = (output / "=Müller" / "result.json").read_bytes()

    (cohort / "empty").rmdir()
    (broken.folder / "settings.yaml").write_text("t_star: 35")
    run_batch(cohort, output, Settings(denoiser="none"))
    assert [(row["outcome"], row["fitted_passes"]) for row in table(output).values()] == [("done", "4"), ("done", "5")]
    broken.check_ki(truth.read_series(output / "007" / "ki"), plasma=0.8)
    assert (output / "=Müller" / "result.json").read_bytes() == record

    (sound.folder / "blood.csv").write_text(blood(1.1))
    with pytest.raises(Refusal, match="2 of 2 studies failed"):
        run_batch(cohort, output, Settings(denoiser="hypr"))
    assert "differs in denoiser, the blood file." in table(output)["'=Müller"]["message"]


def test_a_folder_of_images_is_no_cohort(new_study, tmp_path):
    with pytest.raises(Refusal, match="holds no folders"):
        run_batch(new_study("A").folder, tmp_path, Settings())


def test_a_sites_blood_delay_applies_only_to_studies_with_blood(tmp_path):
    shared = Settings(blood_delay_s=12)
    assert study_settings(shared, tmp_path).blood_delay_s == 0
    (tmp_path / "blood.csv").touch()
    assert study_settings(shared, tmp_path).blood_delay_s == 12
