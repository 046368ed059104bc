"""Simulated trunks at the paper's noise level."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.maps import trunk_maps
from pgssd.kinetics.aorta.measurement import measure_blood
from pgssd.kinetics.input_error import LESION
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.kinetics.resolve import resolve_input
from pgssd.study.frames import ArrayFrames
from pgssd.training.simulator import Osem, Protocol, Scan, Tissue, add_lesions, random_body, simulate
from pgssd.training.simulator.anatomy import FIRST_LESION
from pgssd.volumes import to_image, to_index
from support.blocks import SAMPLE_MIN, blood_file


def trunk(seed, extent_mm=(280, 720)):
    rng = np.random.default_rng(seed)
    return add_lesions(random_body(rng, (5.0, 4.0, 4.0), extent_mm=extent_mm), rng, 10), rng


@pytest.fixture(scope="module")
def simulation():
    body, rng = trunk(100)
    return simulate(body, Scan(Protocol.paper()), rng)


def find_aorta(study):
    blood = measure_blood(study, trunk_maps(study), None)
    return blood and blood.curve.points_mm


def share_in_aorta(points_mm, anatomy):
    return np.mean(anatomy.labels[*to_index(points_mm, anatomy.grid).round().astype(int).T] == Tissue.AORTA)


def test_the_aorta_and_the_early_bed_give_lesion_ki_without_blood(simulation):
    fitted = simulation.study.after()
    resolved = resolve_input(simulation.study, fitted, None, InputOptions())
    assert share_in_aorta(resolved.aorta.curve.points_mm, simulation.anatomy) == 1
    assert resolved.record["measured_until_min"] == pytest.approx(6)
    assert abs(lesion_error(simulation, resolved)) < 0.05
    assert not resolved.warnings + resolved.failures


def lesion_error(simulation, resolved):
    fitted, lesions = simulation.study.after(), simulation.anatomy.labels >= FIRST_LESION
    found, true = (
        fit_maps(fitted.frames, Patlak.for_study(fitted, function)).ki_per_min[lesions].sum()
        for function in (resolved.function, simulation.input_function)
    )
    return found / true - 1


def test_a_thin_aorta_in_osem_neither_raises_ki_nor_condemns_true_blood():
    rng = np.random.default_rng(5)
    body = add_lesions(random_body(rng, (5.0, 4.0, 4.0), extent_mm=(330, 570), aorta_mm=17), rng, 8)
    simulation = simulate(body, Scan(reconstruction=Osem()), rng)
    study, plasma = simulation.study, simulation.input_function
    resolved = resolve_input(study, study, None, InputOptions())
    assert abs(lesion_error(simulation, resolved)) < min(0.05, resolved.error.relative(LESION))
    assert resolved.record["aorta"]["diameter_mm"] == pytest.approx(17, abs=3)
    assert resolved.record["aorta"]["recovery"] < 0.85
    with_blood = resolve_input(study, study, None, InputOptions(), samples=(SAMPLE_MIN, plasma.at(SAMPLE_MIN)))
    assert with_blood.record["check"]["level"] == pytest.approx(1, abs=0.05)


def with_mask(simulation, mask, folder):
    sitk.WriteImage(to_image(mask, simulation.study.grid), folder / "mask.nii")
    return resolve_input(simulation.study, simulation.study.after(), None, InputOptions(aorta=folder / "mask.nii"))


def test_a_mask_beside_the_aorta_is_moved_onto_it_with_a_warning(simulation, tmp_path):
    resolved = with_mask(simulation, np.roll(simulation.anatomy.mask(Tissue.AORTA), 3, axis=2), tmp_path)
    assert abs(lesion_error(simulation, resolved)) < 0.05
    assert resolved.record["aorta"]["mask_offset_mm"] == pytest.approx(12, abs=2)
    assert "beside the vessel" in resolved.warnings[0]


@pytest.mark.parametrize("tissue", [Tissue.SPLEEN, Tissue.LIVER])
def test_a_mask_on_an_organ_is_refused(simulation, tmp_path, tissue):
    with pytest.raises(Refusal, match="Check that the mask lies in the aorta"):
        with_mask(simulation, simulation.anatomy.mask(tissue), tmp_path)


@pytest.mark.parametrize("early_min", [15, 60])
def test_an_injection_that_is_dated_too_early_fails_without_blood_or_an_early_bed(simulation, early_min):
    study = simulation.study
    frames = ArrayFrames(study.frames.block() * np.float32(2 ** (early_min / study.half_life_min)))
    study = replace(study, frames=frames, start_min=study.start_min + early_min, early_bed=None)
    failures = resolve_input(study, study.after(20 + early_min), None, InputOptions()).failures
    assert failures and all("--injection-time" in failure for failure in failures)


def test_a_long_round_spleen_is_not_taken_for_the_aorta():
    rng = np.random.default_rng([0, 0, 4])
    body = add_lesions(random_body(rng, (4.0, 4.0, 4.0)), rng, 20)
    simulation = simulate(body, Scan(Protocol(pass_min=(5.0,) * 14), Osem(filter_mm=5.0)), rng)
    assert share_in_aorta(find_aorta(simulation.study), body) == 1


def test_the_found_aorta_passes_right_blood_and_stops_uncorrected_blood(simulation, tmp_path):
    study, fitted = simulation.study, simulation.study.after()
    blood_file(tmp_path / "blood.csv", plasma=simulation.input_function)
    assert resolve_input(study, fitted, tmp_path, InputOptions()).record["check"]["outcome"] == "agrees"
    blood_file(tmp_path / "blood.csv", plasma=simulation.input_function, factor=2 ** (-SAMPLE_MIN / 109.77))
    with pytest.raises(Refusal, match="uncorrected for decay"):
        resolve_input(study, fitted, tmp_path, InputOptions())


@pytest.mark.parametrize(
    ("flipped", "orientation"),
    [((2, 3), (-1, 0, 0, 0, -1, 0)), ((1, 3), (-1, 0, 0, 0, 1, 0)), ((1, 2), (1, 0, 0, 0, -1, 0))],
    ids=["prone", "feet first", "feet first and prone"],
)
def test_the_patients_position_does_not_matter(simulation, flipped, orientation):
    study = simulation.study.after()
    corner = [(size - 1) * (axis in flipped) for axis, size in enumerate(study.grid.shape, 1)]
    order = slice(None, None, -1 if 1 in flipped else 1)
    turned = replace(
        study,
        frames=ArrayFrames(np.flip(study.frames.block(), flipped)),
        grid=replace(study.grid, origin_mm=tuple(study.grid.position_mm(corner)), orientation=orientation),
        start_min=study.start_min[:, order],
        duration_min=study.duration_min[:, order],
    )
    assert share_in_aorta(find_aorta(turned), simulation.anatomy) == 1


def test_four_late_passes_are_enough(simulation):
    assert share_in_aorta(find_aorta(simulation.study.select([12, 13, 14, 15])), simulation.anatomy) == 1


@pytest.mark.parametrize("tissue", [Tissue.FAT, Tissue.MARROW])
def test_no_other_organ_stands_in_for_a_missing_aorta(tissue):
    body, rng = trunk(101)
    body.labels[body.labels == Tissue.AORTA] = tissue
    assert find_aorta(simulate(body, Scan(), rng).study) is None


@pytest.mark.parametrize("extent_mm", [(0, 300), (780, 1100)], ids=["head and neck", "pelvis and thighs"])
def test_a_scan_away_from_the_chest_has_no_aorta(extent_mm):
    body, rng = trunk(102, extent_mm)
    assert find_aorta(simulate(body, Scan(), rng).study) is None
