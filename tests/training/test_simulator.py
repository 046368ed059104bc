import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage
from scipy.integrate import solve_ivp

from pgssd.kinetics.input_function import feng
from pgssd.kinetics.patlak import fit_maps
from pgssd.pipeline import sequence
from pgssd.settings import Settings
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid
from pgssd.training.evaluation import metrics
from pgssd.training.simulator import FilteredPoisson, Osem, Protocol, Tissue, labelled_body, random_body
from pgssd.training.simulator.detail import add_detail
from pgssd.training.simulator.measured_noise import MeasuredNoise
from pgssd.training.simulator.tissues import FIRST_LESION, STEP_MIN, TwoTissue, tissue_curves
from support.simulated import abdomen, faint_trunk, operator

TIME_MIN = np.arange(0, 91, STEP_MIN)


@pytest.mark.parametrize("k4", [0, 0.01])
def test_two_tissue_curves_solve_their_differential_equations(k4):
    plasma = feng()

    def rates(time, state):
        free, trapped = state
        return [0.2 * plasma.at(time) - 0.55 * free + k4 * trapped, 0.05 * free - k4 * trapped]

    expected = solve_ivp(rates, (0, 90), [0, 0], t_eval=[20, 90], max_step=0.05).y
    curves = TwoTissue(0.2, 0.5, 0.05, 0, k4).curves(TIME_MIN, plasma.at(TIME_MIN))
    np.testing.assert_allclose(curves[:, [1000, 4500]], expected, rtol=2e-3)


def test_a_pair_of_lesions_has_one_suv_and_two_kinetics():
    pairs = [tissue_curves(np.random.default_rng(seed), TIME_MIN, feng(), 6)[FIRST_LESION + 4 :] for seed in range(9)]
    curves = np.sum(pairs, axis=2)
    np.testing.assert_allclose(curves[:, 0, 3000], curves[:, 1, 3000])
    integral, plasma = feng().frame_means(TIME_MIN[1000:], np.full_like(TIME_MIN[1000:], STEP_MIN))
    ki = curves[..., 1000:] @ np.linalg.pinv(np.transpose([integral, plasma]))[0]
    assert np.median(ki[:, 0] / ki[:, 1]) > 1.15


@pytest.mark.parametrize("reconstruction", [FilteredPoisson(), Osem(), Osem(timing_mm=60, unbiased=True)], ids=str)
@pytest.mark.parametrize("level", [0.5, 2.0])
def test_the_last_pass_has_the_noise_level_asked_for(reconstruction, level):
    simulation = abdomen(4, level, 5.0, reconstruction=reconstruction)
    liver = metrics.inner(simulation.anatomy.mask(Tissue.LIVER), 10, (5, 5, 5))
    noisy, clean = (study.frames.block()[-1][liver] for study in (simulation.study, simulation.truth))
    assert (noisy - clean).std() / clean.mean() == pytest.approx(0.248 * level, rel=0.15)
    assert noisy.mean() == pytest.approx(clean.mean(), rel=0.05)


@pytest.mark.parametrize("timing_mm", [None, 60])
def test_osem_converges_to_the_activity(timing_mm):
    activity = torch.zeros(1, 32, 40)
    activity[:, 4:28, 4:36], activity[:, 8:14, 22:30] = 1000, 4000
    osem = Osem(resolution_mm=0, filter_mm=0, iterations=30, timing_mm=timing_mm)
    image = osem(activity, 0.0096 * (activity > 0), torch.ones(1), (5, 5, 5), None)
    assert (image - activity).abs().mean() < 0.03 * activity.mean()


@pytest.mark.parametrize("bed", ["continuous", "stepped", "fixed"])
@pytest.mark.parametrize("both_directions", [False, True])
def test_each_slice_is_scanned_within_its_pass(bed, both_directions):
    start, duration = Protocol(10, (2, 5, 5), bed, both_directions).timing(200, 3.0)
    np.testing.assert_allclose(start.min(axis=1), [10, 12, 17], atol=0.03)
    np.testing.assert_allclose((start + duration).max(axis=1), [12, 17, 22], atol=0.03)
    assert np.sign(start[1, 0] - start[1, -1]) == (0 if bed == "fixed" else -1 if both_directions else 1)


def test_a_body_has_every_tissue_and_its_liver_on_the_right():
    body = random_body(np.random.default_rng(0), (4, 4, 4))
    assert set(np.unique(body.labels)) == set(Tissue)
    liver, brain = (np.argwhere(body.mask(tissue)).mean(axis=0) for tissue in (Tissue.LIVER, Tissue.GREY_MATTER))
    assert body.grid.position_mm(liver)[0] < -30
    assert brain[0] > liver[0]


@pytest.mark.parametrize("seed", range(3))
def test_detail_adds_borders_and_keeps_the_outline_and_the_urinary_tract(seed):
    rng = np.random.default_rng(seed)
    plain = random_body(rng, (4, 4, 4), extent_mm=(400, 700))
    detailed = add_detail(plain, rng)
    assert np.count_nonzero(np.diff(detailed.labels)) > 1.15 * np.count_nonzero(np.diff(plain.labels))
    for tissue in (Tissue.AIR, Tissue.AORTA, Tissue.KIDNEY, Tissue.RENAL_PELVIS, Tissue.URETER):
        np.testing.assert_array_equal(detailed.mask(tissue), plain.mask(tissue))


def test_the_renal_pelvis_leaves_the_patlak_line_and_muscle_does_not():
    simulation = abdomen()
    frames = simulation.truth.frames.block()
    misfit = operator(simulation).residuals(torch.from_numpy(frames)).std(dim=0).numpy() / frames.mean(axis=0).clip(1)
    assert np.median(misfit[simulation.anatomy.mask(Tissue.RENAL_PELVIS)]) > 0.1
    assert np.median(misfit[simulation.anatomy.mask(Tissue.MUSCLE)]) < 0.01


def test_a_label_image_becomes_tissues_in_patient_coordinates(tmp_path):
    numbers = np.zeros((6, 8, 8), np.uint8)
    numbers[1:5, 1:7, 1:7], numbers[2:4, 1:3, 1:3] = 1, 2
    image = sitk.GetImageFromArray(numbers)
    image.SetDirection((1, 0, 0, 0, -1, 0, 0, 0, 1))
    sitk.WriteImage(image, tmp_path / "labels.nii.gz")
    (tmp_path / "label_names.json").write_text(json.dumps({"0": "background", "1": "fat", "2": "Liver"}))
    body = labelled_body(tmp_path)
    np.testing.assert_array_equal(body.mask(Tissue.LIVER), numbers[:, ::-1] == 2)


def test_simulate_writes_a_study_whose_fit_is_its_truth(command, tmp_path):
    options = ["--voxel-mm", 8, "--noise", 0, "--reconstruction", "filtered", "--paper-protocol"]
    assert command("pgssd", "simulate", "-o", tmp_path / "study", *options).returncode == 0
    record = sequence.run(tmp_path / "study" / "dicom", tmp_path / "results", Settings(denoiser="none"))
    assert record["fit"]["passes"] == list(range(6, 20))
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "results" / "ki"))
    found, truth = sitk.ReadImage(files, sitk.sitkFloat32), sitk.ReadImage(tmp_path / "study" / "truth" / "ki.nii.gz")
    np.testing.assert_allclose(found.GetOrigin(), truth.GetOrigin(), atol=0.01)
    np.testing.assert_allclose(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(truth), rtol=0.005, atol=2e-5)


def test_conventional_ki_is_unbiased_in_lesions():
    simulation = abdomen()
    maps = (fit_maps(study.frames, operator(simulation)).ki_per_min for study in (simulation.study, simulation.truth))
    found, true = (metrics.lesion_means(ki, simulation.anatomy).sum() for ki in maps)
    assert found == pytest.approx(true, rel=0.04)


def test_faint_lesions_change_ki_and_the_mean_frame_as_their_kind_says():
    simulation = faint_trunk()
    patlak = operator(simulation)
    added = torch.from_numpy(simulation.truth.frames.block() - simulation.background.frames.block())
    ki, uptake = (
        patlak.ki(added),
        (patlak.mean_frame(added) / patlak.mean_frame(patlak.design[..., :1, None].transpose(0, 1)))[0],
    )
    for kind, (in_ki, in_mean) in {"Ki-only": (1, 0), "SUV-only": (0, 1)}.items():
        lesions = [one for one in simulation.anatomy.faint_lesions if one.kind == kind]
        size = sum(max(one.ki_per_min, one.uptake_per_min) for one in lesions)
        found = [float(sum(image[one.voxels].mean() for one in lesions)) / size for image in (ki, uptake)]
        assert len(lesions) > 20
        assert found == pytest.approx([0.6 * in_ki, 0.6 * in_mean], abs=0.08)  # the scanner's blur takes the rest


def test_measured_noise_keeps_the_phantoms_correlation_and_differs_between_passes():
    rng, (depth, down, across) = np.random.default_rng(0), np.indices((30, 40, 40))
    inside = (np.hypot(down - 20, across - 20) < 17) & (depth >= 0)
    noise = ndimage.gaussian_filter1d(rng.normal(size=(2, 30, 40, 40)), 1.5, axis=-1)
    frames = ArrayFrames((inside * (100 + 10 * noise)).astype(np.float32))
    phantom = Study(frames, Grid((30, 40, 40), (4, 4, 4)), np.zeros((2, 30)), np.ones((2, 30)), (1, 2))
    scanner, ones = MeasuredNoise.of(phantom, 5.0), torch.ones(40, 50, 50)
    first, second = (scanner(ones, ones, torch.ones(40), (4, 4, 4), rng) - 1 for _ in range(2))
    assert float(first.std()) == pytest.approx(1, abs=0.1)
    assert (first[..., 1:] * first[..., :-1]).mean() > 0.75 > 0.2 > (first[1:] * first[:-1]).mean()
    assert abs((first * second).mean()) < 0.15
