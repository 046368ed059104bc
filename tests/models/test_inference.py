import numpy as np
import pytest
import torch

from pgssd.errors import Refusal
from pgssd.kinetics.patlak import fit_maps
from pgssd.models.denoisers import load_denoiser
from pgssd.models.devices import choose_device
from pgssd.models.filters import Gaussian, GuidedNonLocalMeans, HyprLR
from pgssd.models.inference import denoise
from pgssd.models.tiling import Tiling
from pgssd.models.weights_file import SHIPPED, Weights
from pgssd.training.evaluation.metrics import lesion_means
from support.simulated import CPU, abdomen, gain, operator

WHOLE, SLABS, TILED = Tiling(10**8), Tiling(500_000), Tiling(48 * 64 * 64)


def run(method, tiling):
    simulation = abdomen(passes=6, extent_mm=(400, 700))
    return simulation, denoise(method, simulation.study, operator(simulation), tiling, CPU).frames


def ki_of(method, tiling):
    simulation, frames = run(method, tiling)
    return fit_maps(frames, operator(simulation)).ki_per_min


@pytest.mark.parametrize("method", [Gaussian(), HyprLR()], ids=str)
def test_tiling_changes_nothing_for_a_filter(method):
    np.testing.assert_allclose(run(method, TILED)[1].block(), run(method, WHOLE)[1].block(), rtol=2e-3, atol=5)


@pytest.mark.parametrize("tiling", [SLABS, TILED])
def test_the_networks_tiles_leave_no_seams(tiling):
    network = Weights.load(SHIPPED / "pgssd.safetensors").network
    network.reduced_precision = False
    whole, tiled, conventional = ki_of(network, WHOLE), ki_of(network, tiling), ki_of(lambda frames, *_: frames, WHOLE)
    for plane in ((0, 1), (0, 2), (1, 2)):
        seam, noise = (np.sqrt(np.square(other - whole).mean(axis=plane)) for other in (tiled, conventional))
        assert seam.max() < 0.02 * np.median(noise)


def test_reduced_precision_agrees_with_float32_in_every_lesion():
    network = Weights.load(SHIPPED / "pgssd.safetensors").network
    network.precision = lambda device: torch.bfloat16
    anatomy, reduced = abdomen(passes=6, extent_mm=(400, 700)).anatomy, ki_of(network, WHOLE)
    network.precision = lambda device: torch.float32
    np.testing.assert_allclose(lesion_means(reduced, anatomy), lesion_means(ki_of(network, WHOLE), anatomy), rtol=0.005)


def test_the_body_is_replaced_and_the_air_passes_through():
    simulation, frames = run(lambda frames, *_: 2 * frames, TILED)
    body, source = simulation.study.survey.body, simulation.study.frames.block()
    assert source[:, ~body].any()
    np.testing.assert_array_equal(frames.block()[:, ~body], source[:, ~body])
    np.testing.assert_allclose(frames.block()[:, body], 2 * source[:, body], rtol=1e-5, atol=1e-3)


def test_values_that_are_not_finite_are_refused():
    with pytest.raises(Refusal, match="not finite"):
        run(lambda frames, *_: frames * np.nan, WHOLE)


def test_hypr_keeps_frames_that_share_one_pattern():
    pattern = torch.rand(1, 1, 8, 8, 8, generator=torch.Generator().manual_seed(0)) + 0.1
    frames = pattern * torch.arange(1, 15)[:, None, None, None]
    patlak = operator(abdomen()).select(slices=[20] * 8)
    torch.testing.assert_close(HyprLR()(frames, patlak, (2, 2, 2)), frames)


def test_non_local_means_beats_hypr_and_keeps_an_edge_of_the_mean_frame():
    simulation = abdomen(voxel_mm=3.0, extent_mm=(480, 580))
    assert gain(simulation, load_denoiser("nlm")) > gain(simulation, load_denoiser("hypr")) > 1.3
    patlak, step = operator(simulation).select(slices=[20] * 8), 1 + 9 * (torch.arange(8) >= 4)
    frames = step + 0.1 * torch.randn(1, 14, 8, 8, 8, generator=torch.Generator().manual_seed(0))
    assert (GuidedNonLocalMeans()(frames, patlak, (3, 3, 3)) - step).abs().max() < 0.25


@pytest.mark.parametrize("name", ["gpu", "cuda:63", "meta"])
def test_a_missing_device_is_refused(name):
    with pytest.raises(Refusal, match="no device"):
        choose_device(name)
