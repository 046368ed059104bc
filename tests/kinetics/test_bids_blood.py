"""PET-BIDS blood, blood as arrays, and tracers other than FDG."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pgssd.errors import Refusal
from pgssd.kinetics.input_function import InputFunction, feng
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.resolve import resolve_input
from pgssd.kinetics.template import build_template
from support.blocks import AORTA, KI, PLASMA, SAMPLE_MIN, block_study, blood_file, lesion_ki, mask_file

GALLIUM_MIN = 67.71
TOTAL = feng(amplitudes=(500, 40, 8), rates_per_min=(3, 0.25, 0.02), delay_min=0.3).scaled(900)
"""A tracer that leaves the blood much faster than FDG."""

MANUAL_MIN = np.array([2.5, 5, 10, 15, 20, 30, 45, 60, 75, 90])
UNITS = {name: {"Units": "kBq/mL"} for name in ("plasma_radioactivity", "whole_blood_radioactivity")}


def parent(time_min):
    return 0.3 + 0.7 * np.exp(-time_min / 25)


def plasma_to_blood(time_min):
    return 1.5 + time_min / 400


PARENT = InputFunction(TOTAL.time_min, TOTAL.plasma_bq_ml * parent(TOTAL.time_min))
STUDY = replace(block_study(PARENT), tracer="PSMA-11", half_life_min=GALLIUM_MIN)
BLOOD = InputFunction(TOTAL.time_min, TOTAL.plasma_bq_ml / plasma_to_blood(TOTAL.time_min))
STUDY.frames.activity_bq_ml[:, *AORTA] = BLOOD.frame_means(STUDY.start_min, STUDY.duration_min)[1][..., None, None]


def write_scan(root, subject="01", injection_s=0.0, run="", gain=1.0):
    """An autosampler's whole blood for ten minutes, and manual samples with metabolites. Returns the image's path."""
    folder, stem = root / f"sub-{subject}" / "pet", f"sub-{subject}{run}"
    folder.mkdir(parents=True, exist_ok=True)
    (root / "blood.json").write_text(json.dumps(UNITS))
    (folder / f"{stem}_rec-osem_pet.json").write_text(json.dumps({"InjectionStart": injection_s}))
    (folder / f"{stem}_rec-osem_pet.nii.gz").touch()
    scale, dense_min = gain * 2 ** (injection_s / 60 / GALLIUM_MIN) / 1000, np.arange(600) / 60
    manual = {
        "plasma_radioactivity": TOTAL.at(MANUAL_MIN) * scale,
        "whole_blood_radioactivity": BLOOD.at(MANUAL_MIN) * scale,
        "metabolite_parent_fraction": np.where(np.isin(MANUAL_MIN, (15, 75)), np.nan, parent(MANUAL_MIN)),
    }
    automatic = {"whole_blood_radioactivity": BLOOD.at(dense_min) * scale}
    for name, time_min, columns in (("manual", MANUAL_MIN, manual), ("autosampler", dense_min, automatic)):
        table = pd.DataFrame({"time": time_min * 60 + injection_s, **columns})
        table.to_csv(folder / f"{stem}_recording-{name}_blood.tsv", sep="\t", na_rep="n/a", index=False)
    return folder / f"{stem}_rec-osem_pet.nii.gz"


def resolve(path, study=STUDY, samples=None, **options):
    return resolve_input(study, study, path, InputOptions(**options), samples=samples)


@pytest.mark.parametrize("injection_s", [0, 45, -1200])
def test_recordings_are_merged_and_corrected_for_metabolites(tmp_path, injection_s):
    image = write_scan(tmp_path, injection_s=injection_s)
    for path in (image, tmp_path):
        resolved = resolve(path, aorta=mask_file(tmp_path))
        assert lesion_ki(STUDY, resolved.function) == pytest.approx(KI, rel=0.005)
        assert resolved.record["check"]["level"] == pytest.approx(1, abs=0.01)
        assert not resolved.warnings


def test_each_run_gets_its_own_blood(tmp_path):
    images = {gain: write_scan(tmp_path, run=f"_run-{gain}", gain=gain) for gain in (1, 2)}
    for gain, image in images.items():
        assert lesion_ki(STUDY, resolve(image).function) == pytest.approx(KI / gain, rel=0.005)
    with pytest.raises(Refusal, match="4 blood files"):
        resolve(tmp_path)


def test_another_subjects_blood_is_neither_used_nor_passed_over(tmp_path):
    image = write_scan(tmp_path)
    with pytest.raises(Refusal, match="not named for any image"):
        resolve(image.rename(image.with_name("sub-02_pet.nii.gz")))


def test_recordings_that_disagree_are_refused(tmp_path):
    image = write_scan(tmp_path)
    other_unit = {"whole_blood_radioactivity": {"Units": "Bq/mL"}}
    image.with_name("sub-01_recording-autosampler_blood.json").write_text(json.dumps(other_unit))
    with pytest.raises(Refusal, match="recordings overlap"):
        resolve(image)


def test_arrays_give_the_ki_of_the_same_samples_in_a_file(tmp_path):
    blood_file(tmp_path / "blood.csv", plasma=PARENT)
    from_arrays = lesion_ki(STUDY, resolve(None, samples=(SAMPLE_MIN, PARENT.at(SAMPLE_MIN))).function)
    assert from_arrays == pytest.approx(lesion_ki(STUDY, resolve(tmp_path).function), rel=1e-5)
    assert from_arrays == pytest.approx(KI, rel=0.005)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (([0, 1, 2], [0, 1]), "equally long"),
        (([0, 1, 2], [0, 1, np.nan]), "finite"),
        ((SAMPLE_MIN * 60, PARENT.at(SAMPLE_MIN)), "not seconds"),
        ((SAMPLE_MIN, PARENT.at(SAMPLE_MIN) / 1000), "unit of the blood"),
        ((MANUAL_MIN, PARENT.at(MANUAL_MIN)), "only FDG has a built-in curve"),
    ],
)
def test_wrong_arrays_are_refused(samples, message):
    with pytest.raises(Refusal, match=message):
        resolve(None, samples=samples)


@pytest.mark.parametrize(("study", "plasma"), [(STUDY, PARENT), (block_study(), PLASMA)], ids=["PSMA", "FDG"])
def test_dose_and_weight_rule_out_microcuries_headed_as_kilobecquerels(study, plasma):
    study = replace(study, suv_per_bq_ml=75e3 / 250e6)
    resolve(None, study, (SAMPLE_MIN, plasma.at(SAMPLE_MIN)))
    for factor in (1 / 37, 37):
        with pytest.raises(Refusal, match="dose and the weight rule this blood out"):
            resolve(None, study, (SAMPLE_MIN, plasma.at(SAMPLE_MIN) * factor))
    resolve(None, replace(study, suv_per_bq_ml=75e3 / 7e6), (SAMPLE_MIN, plasma.at(SAMPLE_MIN)))  # a dose in mCi


def test_another_tracer_borrows_nothing_from_fdg(tmp_path):
    with pytest.raises(Refusal, match=r"not FDG.*--aif.*--pbif"):
        resolve(None, aorta=mask_file(tmp_path))
    file = blood_file(tmp_path / "blood.csv", plasma=BLOOD)
    file.write_text(file.read_text().replace("plasma", "whole blood"))
    with pytest.raises(Refusal, match="--plasma-to-blood"):
        resolve(tmp_path)


def test_a_template_carries_its_tracers_metabolites_and_serves_no_other_tracer(tmp_path):
    for subject in (1, 2, 3):
        write_scan(tmp_path, subject, gain=subject)
    files, template, mask = sorted(tmp_path.rglob("*_blood.tsv")), tmp_path / "site.json", mask_file(tmp_path)
    assert build_template(files, template, tracer="psma 11")["subjects"] == 3
    for window, tolerance in (("30-60", 0.01), (None, 0.02)):
        resolved = resolve(None, pbif=template, aorta=mask, scale_window=window)
        assert lesion_ki(STUDY, resolved.function) == pytest.approx(KI, rel=tolerance)
        assert not resolved.failures
    with pytest.raises(Refusal, match=r"search for it knows only FDG.*--aorta"):
        resolve(None, pbif=template)
    with pytest.raises(Refusal, match="another tracer"):
        resolve(None, block_study(), pbif=template, aorta=mask)


def test_a_template_of_version_1_is_fdg(tmp_path):
    curve = {"time_min": SAMPLE_MIN.tolist(), "plasma": PLASMA.at(SAMPLE_MIN).tolist()}
    (tmp_path / "site.json").write_text(json.dumps({"format": "pgssd-pbif", "version": 1, "summary": {}, **curve}))
    options, study = {"pbif": tmp_path / "site.json", "aorta": mask_file(tmp_path)}, block_study()
    assert lesion_ki(study, resolve(None, study, **options).function) == pytest.approx(KI, rel=0.005)
    with pytest.raises(Refusal, match="another tracer"):
        resolve(None, **options)


def manual_only(root, description="", injection_s=0.0, **columns):
    """One recording of the given columns, at the times that sample the bolus."""
    image = write_scan(root, injection_s=injection_s)
    for file in image.parent.glob("*_blood.tsv"):
        file.unlink()
    table = pd.DataFrame({"time": SAMPLE_MIN * 60 + injection_s, **columns})
    table.to_csv(image.with_name("sub-01_recording-manual_blood.tsv"), sep="\t", index=False)
    plasma = {"Units": "Bq/mL", "Description": description}
    (root / "blood.json").write_text(json.dumps({"plasma_radioactivity": plasma}))
    return image


@pytest.mark.parametrize(
    ("description", "curve"), [("Metabolite-corrected plasma", PARENT), ("Not corrected for metabolites", TOTAL)]
)
def test_metabolites_are_corrected_once(tmp_path, description, curve):
    columns = {"plasma_radioactivity": curve.at(SAMPLE_MIN), "metabolite_parent_fraction": parent(SAMPLE_MIN)}
    resolved = resolve(manual_only(tmp_path, description, **columns), aorta=mask_file(tmp_path), plasma_to_blood=1.6)
    assert lesion_ki(STUDY, resolved.function) == pytest.approx(KI, rel=0.005)
    assert not resolved.warnings


def test_plasma_with_its_metabolites_does_not_pass(tmp_path):
    image = manual_only(tmp_path, plasma_radioactivity=TOTAL.at(SAMPLE_MIN))
    with pytest.raises(Refusal, match="has metabolites in plasma"):
        resolve(image, replace(STUDY, tracer="FDOPA"))
    assert "not corrected for metabolites" in resolve(image, replace(STUDY, tracer="XY-12")).warnings[0]
    assert not any("metabolites" in warning for warning in resolve(image, replace(STUDY, tracer="NaF")).warnings)
    image.with_name("sub-01_blood.json").write_text('{"MetaboliteAvail": true}')
    with pytest.raises(Refusal, match="MetaboliteAvail"):
        resolve(image)


def test_blood_that_is_said_to_be_corrected_to_injection_is_not_moved_from_time_zero(tmp_path):
    description = "Plasma radioactivity, decay corrected to injection time"
    image = manual_only(tmp_path, description, -1200, plasma_radioactivity=PARENT.at(SAMPLE_MIN))
    assert lesion_ki(STUDY, resolve(image).function) == pytest.approx(KI, rel=0.005)


def test_blood_is_inherited_from_a_folder_above(tmp_path):
    image = write_scan(tmp_path)
    files = [file.rename(tmp_path / "sub-01" / file.name) for file in sorted(image.parent.glob("*_blood.tsv"))]
    for path in (image, image.parent):
        assert lesion_ki(STUDY, resolve(path).function) == pytest.approx(KI, rel=0.005)
    files[0].unlink()
    files[1].rename(files[1].with_name("blood.tsv"))
    with pytest.raises(Refusal, match="folder above the image"):
        resolve(image)


def test_without_the_ratio_to_whole_blood_a_mask_still_checks_the_unit(tmp_path):
    study, mask = replace(block_study(), tracer="NaF"), mask_file(tmp_path)
    resolved = resolve(None, study, (SAMPLE_MIN, PLASMA.at(SAMPLE_MIN)), aorta=mask)
    assert lesion_ki(study, resolved.function) == pytest.approx(KI, rel=0.005)
    assert "--plasma-to-blood" in resolved.warnings[0]
    for options in ({"aorta": mask}, {}):
        with pytest.raises(Refusal, match="Check the unit"):
            resolve(None, study, (SAMPLE_MIN, PLASMA.at(SAMPLE_MIN) / 37), **options)
