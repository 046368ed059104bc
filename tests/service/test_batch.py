"""`pgssd batch`."""

import csv
import json
import re
import shutil
from contextlib import suppress

import nibabel
import numpy as np
import pytest

from pgssd.app import batch
from pgssd.app.batch import run_batch
from pgssd.app.unattended import study_settings
from pgssd.errors import Refusal
from pgssd.models.weights_file import SHIPPED
from pgssd.pipeline import results, sequence
from pgssd.settings import Settings
from support import analytic_study as truth
from support.patients import blood
from support.single_bed import AFFINE, FDG, PSMA, read_map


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


@pytest.fixture
def quick(monkeypatch):
    """Jobs in this process, without the report."""
    monkeypatch.setattr(batch, "call_in_child", lambda job, lock: sequence.run(*job.args))
    monkeypatch.setattr(results, "render", lambda *_: b"%PDF")


def differences(cohort, output, settings):
    with suppress(Refusal):
        run_batch(cohort, output, settings)
    (row,) = table(output).values()
    return row["outcome"] == "failed" and re.search(r"differs in (.*?)\. Remove", row["message"])[1]


def test_changed_images_masks_and_weights_are_noticed_and_a_copy_is_not(new_study, quick, tmp_path):
    cohort, output, weights = tmp_path / "cohort", tmp_path / "results", tmp_path / "weights.safetensors"
    study = new_study("A", cohort / "001")
    (study.folder / "blood.csv").write_text(blood())
    (study.folder / "settings.yml").write_text("voi: mask.nii")
    nibabel.Nifti1Image((truth.KI.T > 0.02).astype("uint8"), AFFINE).to_filename(study.folder / "mask.nii")
    shutil.copy(SHIPPED / "pgssd.safetensors", weights)
    settings = Settings(weights=weights)
    assert not differences(cohort, output, settings)
    assert '"\'001",' in (output / "regions.csv").read_text()

    shutil.copytree(shutil.move(cohort, tmp_path / "backup"), cohort, copy_function=shutil.copy)
    (study.folder / "Thumbs.db").write_text("pictures")
    assert not differences(cohort, output, settings)

    same_uids = new_study("A", tmp_path / "other", uid=study.uid, uptake=1.2)
    shutil.copy(same_uids.paths[0], study.paths[0])
    nibabel.Nifti1Image((truth.KI.T > 0.002).astype("uint8"), AFFINE).to_filename(study.folder / "mask.nii")
    shutil.copy(SHIPPED / "comparators" / "pgssd.safetensors", weights)
    assert differences(cohort, output, settings) == "the images, the voi file, the weights file"

    shutil.rmtree(output / ".fingerprints")
    shutil.copytree(new_study("B", tmp_path / "another patient").folder, study.folder, dirs_exist_ok=True)
    assert differences(cohort, output, settings).startswith("the images")


def test_results_of_the_first_release_stay_done(new_study, quick, tmp_path):
    cohort, output, settings = tmp_path / "cohort", tmp_path / "results", Settings(denoiser="none")
    (new_study("A", cohort / "001").folder / "blood.csv").write_text(blood())
    record = sequence.run(cohort / "001", output / "001", settings)
    record["settings"] |= {"plasma_to_blood": 1.1, "scale_window": "30-60"}
    del record["settings"]["tracer"], record["input"]["tracer"], record["self_check"]["ki_gain"]
    (output / "001" / "result.json").write_text(json.dumps(record))
    assert not differences(cohort, output, settings)
    assert "from release 0.1.0" in table(output)["'001"]["message"]
    assert differences(cohort, output, Settings(denoiser="none", plasma_to_blood=1.2)) == "plasma_to_blood"


def test_a_bids_dataset_has_a_row_per_scan_with_its_gain(quick, tmp_path):
    dataset, output = tmp_path / "dataset", tmp_path / "results"
    FDG.write_bids(dataset / "sub-01" / "ses-a" / "pet", "sub-01_ses-a", Units=None)
    PSMA.write_bids(dataset / "sub-01" / "ses-b" / "pet", "sub-01_ses-b", Units=None)
    (dataset / "dataset_description.json").write_text("{}")
    (dataset / "pet.json").write_text('{"Units": "Bq/mL"}')
    run_batch(dataset, output, Settings(denoiser="none"))
    np.testing.assert_allclose(read_map(output / "sub-01_ses-b"), truth.KI, rtol=0.005, atol=1e-6)

    file = output / "sub-01_ses-a" / "result.json"
    record = json.loads(file.read_text())
    record["self_check"] |= {"ki_gain": 2.5, "ki_gain_interval": [2.25, 2.75]}
    file.write_text(json.dumps(record))
    run_batch(dataset, output, Settings(denoiser="none"))
    columns = ("study", "tracer", "ki_gain", "ki_gain_low", "ki_gain_high")
    rows = [[row[column] for column in columns] for row in table(output).values()]
    assert rows[0] == ["sub-01_ses-a", "FDG", "2.5", "2.25", "2.75"] and rows[1][:2] == [
        "sub-01_ses-b",
        "'68Ga-PSMA-11",
    ]

    (dataset / "pet.json").write_text('{"Units": "kBq/mL"}')
    with pytest.raises(Refusal, match="2 of 2 studies failed"):
        run_batch(dataset, output, Settings(denoiser="none"))
    assert "differs in the images." in table(output)["sub-01_ses-a"]["message"]


def test_a_folder_of_images_is_no_cohort(new_study, tmp_path):
    with pytest.raises(Refusal, match="holds no folders"):
        run_batch(new_study("A").folder, tmp_path, Settings())


def test_a_sites_blood_delay_applies_only_to_studies_with_blood(tmp_path):
    shared = Settings(blood_delay_s=12)
    assert study_settings(shared, tmp_path).blood_delay_s == 0
    (tmp_path / "blood.csv").touch()
    assert study_settings(shared, tmp_path).blood_delay_s == 12


def with_regions(study):
    (study.folder / "settings.yaml").write_text("voi: mask.nii\naif: samples.csv")
    (study.folder / "samples.csv").write_text(blood())
    nibabel.Nifti1Image((truth.KI.T > 0.02).astype("uint8"), AFFINE).to_filename(study.folder / "mask.nii")
    return study


def test_a_cohort_may_move_and_a_study_that_fails_leaves_no_regions(new_study, quick, tmp_path):
    cohort, output, settings = tmp_path / "cohort", tmp_path / "results", Settings(denoiser="none")
    with_regions(new_study("A", cohort / "001"))
    assert not differences(cohort, output, settings)
    moved = cohort.rename(tmp_path / "moved")
    assert not differences(moved, output, settings) and (output / "regions.csv").exists()

    (moved / "001" / "samples.csv").write_text(blood(1.1))
    assert differences(moved, output, settings) == "the blood file"
    assert not (output / "regions.csv").exists()
    (moved / "001" / "settings.yaml").write_text("aif: samples.csv")
    assert differences(moved, output, settings) == "voi, the blood file"


def test_blood_beside_the_folders_and_results_that_lack_a_series_fail_the_study(new_study, quick, tmp_path):
    cohort, output, settings = tmp_path / "cohort", tmp_path / "results", Settings(denoiser="none")
    new_study("A", cohort / "a")
    (cohort / "a_blood.csv").write_text(blood())
    (cohort / "ages.csv").write_text("study,age\na,61\n")
    with pytest.raises(Refusal, match="1 of 1"):
        run_batch(cohort, output, settings)
    assert "a_blood.csv lies outside" in table(output)["a"]["message"]

    shutil.copy(cohort / "a_blood.csv", cohort / "a")
    run_batch(cohort, output, settings)
    for path in (output / "a" / "ki").iterdir():
        path.unlink()
    (output / "a" / "report.pdf").unlink()
    with pytest.raises(Refusal, match="1 of 1"):
        run_batch(cohort, output, settings)
    assert "Its results lack ki, report.pdf." in table(output)["a"]["message"]
