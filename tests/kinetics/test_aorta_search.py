"""Simulated trunks at the paper's noise level."""

from dataclasses import replace

import numpy as np
import pytest

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.search import find_aorta
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.kinetics.resolve import resolve_input
from pgssd.study.frames import ArrayFrames
from pgssd.training.simulator import Osem, Protocol, Scan, Tissue, add_lesions, random_body, simulate
from pgssd.training.simulator.anatomy import FIRST_LESION
from pgssd.volumes import to_index
from support.blocks import SAMPLE_MIN, blood_file


def trunk(seed, extent_mm=(280, 720)):
    rng = np.random.default_rng(seed)
    return add_lesions(random_body(rng, (5.0, 4.0, 4.0), extent_mm=extent_mm), rng, 10), rng


@pytest.fixture(scope="module")
def simulation():
    body, rng = trunk(100)
    return simulate(body, Scan(Protocol.paper()), rng)


def share_in_aorta(points_mm, anatomy):
    return np.mean(anatomy.labels[*to_index(points_mm, anatomy.grid).round().astype(int).T] == Tissue.AORTA)


def test_the_aorta_and_the_early_bed_give_lesion_ki_without_blood(simulation):
    fitted = simulation.study.after()
    resolved = resolve_input(simulation.study, fitted, None, InputOptions())
    assert share_in_aorta(resolved.aorta.points_mm, simulation.anatomy) == 1
    assert resolved.record["measured_until_min"] == pytest.approx(6)
    found, true = (
        fit_maps(fitted.frames, Patlak.for_study(fitted, function)).ki_per_min[
            simulation.anatomy.labels >= FIRST_LESION
        ]
        for function in (resolved.function, simulation.input_function)
    )
    assert found.sum() == pytest.approx(true.sum(), rel=0.05)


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
