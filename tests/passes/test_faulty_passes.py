import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from pgssd.errors import Refusal
from pgssd.kinetics.input_function import InputFunction, frame_mean
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.passes import check_passes, screen
from pgssd.passes.curves import CoarseStudy
from pgssd.passes.repeats import repeated_passes
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.training.simulator import Protocol, Tissue
from pgssd.training.simulator.slips import slip
from pgssd.training.simulator.tissues import STEP_MIN, TwoTissue
from support.blocks import AORTA, GRID, LESION, PLASMA, block_study, public_data
from support.faults import body, scaled, showing

BRAIN = {"extent_mm": (-10, 190), "protocol": Protocol(bed="fixed"), "voxel_mm": 5.0}
TORSO = {"extent_mm": (380, 700)}


def liver_ki(simulation, study):
    ki = fit_maps(study.frames, Patlak.for_study(study, simulation.input_function)).ki_per_min
    return ki[ndimage.binary_erosion(simulation.anatomy.mask(Tissue.LIVER))].mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        BRAIN,
        {"extent_mm": (700, 950), "noise_level": 3.0},
        {**TORSO, "noise_level": 0.0},
        {**TORSO, "protocol": Protocol(7.0, Protocol.paper().pass_min, "stepped", both_directions=True)},
        {**TORSO, "protocol": Protocol(pass_min=(17.5,) * 4)},
    ],
    ids=["whole body", "brain", "noisy bladder", "noise-free", "early, uneven passes", "four passes"],
)
def test_a_sound_study_raises_no_alarm(options):
    simulation = body(**options)
    check = check_passes(simulation.study)
    assert not check.warnings and check.sound(simulation.study) is simulation.study
    assert check.against_model(simulation.input_function) == ([], [])
    assert json.loads(json.dumps(check.record))["tested"] == list(simulation.study.pass_numbers)


@pytest.mark.parametrize(
    ("number", "factor", "slices", "words"),
    [
        (14, 0.5, np.s_[:], "pass 14 is 50% of"),
        (1, 1.08, np.s_[:], "pass 1 is 10[789]% of"),
        (7, 0.0, np.s_[:], r"no activity in pass 7\."),
        (13, 0.0, np.s_[50:75], "no activity in pass 13 (around|at) z"),
        (14, 0.85, np.s_[50:75], "pass 14 around z"),
        (2, 0.0, np.s_[62:63], "no activity in pass 2 at z"),
    ],
)
def test_a_lone_faulty_pass_is_left_out(number, factor, slices, words):
    simulation = body()
    faulty = scaled(simulation.study, [number], factor, slices)
    check = check_passes(faulty)
    assert check.left_out == (number,)
    assert re.search(words, check.warnings[0])
    assert liver_ki(simulation, check.sound(faulty)) == pytest.approx(liver_ki(simulation, simulation.study), rel=0.1)


def test_a_single_bed_of_the_brain_is_judged_too():
    assert check_passes(scaled(body(**BRAIN).study, [9], 0.93)).left_out == (9,)


@pytest.mark.parametrize(("copy", "original", "left_out"), [(12, 4, (12,)), (14, 13, (13, 14))])
def test_a_repeated_pass_is_left_out_with_its_original_if_they_cannot_be_told_apart(copy, original, left_out):
    check = check_passes(scaled(showing(body(**TORSO).study, {copy: original}), [copy], 1.01))
    assert check.left_out == left_out and "same images" in check.warnings[0]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda study: scaled(study, [11, 12, 13, 14], 0.85), "11, 12, 13, 14 is 8.%.*--passes 1,2,3,4,5,6,7,8,9,10"),
        (lambda study: scaled(study, [3, 9], 0.7), "--passes 1,2,4,5,6,7,8,10,11,12,13,14"),
        (lambda study: showing(study, {3: 11, 11: 3}), "--passes 1,2,4,5,6,7,8,9,10,12,13,14"),
        (lambda study: showing(study, {1: 7, 7: 1}), "1 and 7 seem to have changed places.*--passes 2,3,4,5,6,8,"),
        (lambda study: scaled(study, range(1, 10), 0, np.s_[10:30]), "fit them with --passes|do not suffice"),
        (lambda study: scaled(study.select([2, 6, 10, 14]), [14], 0.7), "do not suffice"),
    ],
    ids=["a step", "two passes", "swapped", "swapped with the first", "a bed in most passes", "one of four"],
)
def test_more_than_a_lone_fault_stops_the_job(fault, words):
    with pytest.raises(Refusal, match=words):
        check_passes(fault(body(**TORSO).study))


def test_a_pass_at_the_right_level_but_of_another_time_is_found_by_its_contrast():
    study = block_study()
    study.frames.activity_bq_ml[9] = block_study(starts_min=(45,)).frames.block()[0]
    assert check_passes(study).left_out == (10,)


def test_sound_passes_between_wild_ones_are_no_repeat():
    study = body(**TORSO, noise_level=0.1).study
    frames = study.frames.block()
    frames[1::3] = frames[1::3, :, ::-1]
    assert not repeated_passes(CoarseStudy.of(replace(study, frames=ArrayFrames(frames))))


def test_motion_is_no_fault_and_hides_none():
    moved = slip(body(**TORSO).study, [12, 13, 14], (12, 4, 0))
    motion, check = screen(*[scaled(moved, [5], 0, np.s_[10:30])] * 2, correct=True)
    assert (check.left_out, motion.corrected) == ((5,), (12, 13, 14))
    assert 5 not in motion.study.pass_numbers + motion.fitted.pass_numbers


def with_kinetics(*models):
    """A block study whose background and lesion follow these models."""
    study, time_min = block_study(), np.arange(0, 91, STEP_MIN)
    for region, model in zip((np.s_[:, :, :], LESION), models, strict=True):
        curve = model.curves(time_min, PLASMA.at(time_min)).sum(axis=0)
        means = frame_mean(time_min, curve, study.start_min, study.duration_min)
        study.frames.activity_bq_ml[:, *region] = means[..., None, None]
    return study


def test_another_trapped_tracer_passes_and_one_that_washes_out_misses_the_model():
    fluoride = with_kinetics(TwoTissue(0.03, 0.15, 0.001, 0.02), TwoTissue(0.12, 0.25, 0.15, 0.03))
    assert check_passes(fluoride).against_model(PLASMA) == ([], [])
    reversible = check_passes(with_kinetics(*[TwoTissue(0.1, 0.1, 0.1, 0.03, k4=0.06)] * 2))
    assert not reversible.left_out
    warnings, failures = reversible.against_model(PLASMA)
    assert "does not follow the Patlak model" in (warnings + failures)[0]


REAL_TISSUES = {
    **{Tissue.FAT: "Subcutaneous fat", Tissue.MUSCLE: "Skeletal muscle", Tissue.LUNG: "Lungs", Tissue.BONE: "Ribs"},
    **{Tissue.MARROW: "Vertebral column", Tissue.LIVER: "Liver", Tissue.SPLEEN: "Spleen", Tissue.KIDNEY: "Kidneys"},
    **{Tissue.BLADDER: "Urinary bladder", Tissue.BOWEL: "Small intestine", Tissue.GLAND: "Pancreas"},
    **{Tissue.MYOCARDIUM: "Heart", Tissue.BLOOD: "Vena cava", Tissue.AORTA: "Aorta"},
    **{Tissue.GREY_MATTER: "Gray matter", Tissue.WHITE_MATTER: "White matter"},
}


@pytest.mark.parametrize("layout", ["body", "blocks"])
@pytest.mark.parametrize("t_star_min", [10, 20])
def test_the_real_curves_raise_no_alarm(layout, t_star_min):
    """Regional curves of 30 healthy adults (C. Hinge and colleagues, Rigshospitalet), painted into a body."""
    folder, anatomy = public_data("real_curves"), body(voxel_mm=12.0, noise_level=0.0).anatomy
    frames, organs = pd.read_csv(folder / "frames.csv"), pd.read_csv(folder / "organs.csv", index_col=[0, 1])
    labels, grid = anatomy.labels, anatomy.grid
    if layout == "blocks":
        labels, grid = np.zeros(GRID.shape, int), GRID
        labels[AORTA], labels[LESION] = Tissue.AORTA, Tissue.GREY_MATTER
    late = frames.mid_s.to_numpy() > 60 * t_star_min
    timing = [np.tile(part.to_numpy()[late, None] / 60, len(labels)) for part in (frames.start_s, frames.duration_s)]
    for name, aorta in pd.read_csv(folder / "aorta.csv", index_col=0).filter(regex=r"^f\d").iterrows():
        table = np.zeros((late.sum(), 256), np.float32)
        for tissue, region in REAL_TISSUES.items():
            if (name, region) in organs.index:
                table[:, tissue] = organs.loc[name, region].to_numpy()[late]
        check = check_passes(Study(ArrayFrames(table[:, labels]), grid, *timing, tuple(range(1, late.sum() + 1))))
        plasma = InputFunction(np.r_[0, frames.mid_s / 60, 70], np.r_[0, aorta, aorta.iloc[-1]])
        assert check.tested and not check.warnings
        assert check.against_model(plasma) == ([], [])


def test_a_study_without_a_body_or_late_passes_is_not_judged():
    study = block_study()
    assert not check_passes(replace(study, frames=ArrayFrames(0 * study.frames.block()))).tested
    assert not check_passes(block_study(starts_min=(0, 1, 2, 3, 10), sweep_min=0)).tested
