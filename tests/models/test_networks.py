import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from pgssd.models import box
from pgssd.models.conv_lstm import ConvLSTM
from pgssd.models.network import Convolution
from pgssd.models.paper.networks import PaperGenerator, PatchDiscriminator
from pgssd.models.patch import Patch
from pgssd.models.pgssdnet.band_limits import LIMIT_GATES, limit_bands
from pgssd.models.weights_file import SHIPPED, Weights
from pgssd.smoothing import blur, sigma_voxels
from pgssd.study import TYPICAL_SUV_PER_BQ_ML
from support.simulated import abdomen, operator

SPACING_MM = (4.0, 4.0, 4.0)


@pytest.fixture
def network():
    network = Weights.load(SHIPPED / "pgssd.safetensors").network
    network.reduced_precision = False
    return network.requires_grad_(False)


def cube(study_of=lambda simulation: simulation.study):
    simulation = abdomen()
    frames = torch.from_numpy(study_of(simulation).frames.block()[None, :, 8:40, 16:48, 24:56])
    return frames * TYPICAL_SUV_PER_BQ_ML, operator(simulation).select(slices=slice(8, 40)).scaled(
        TYPICAL_SUV_PER_BQ_ML
    )


@pytest.mark.parametrize("shape", [(1, 2, 2, 5, 4), (1, 2, 8, 5, 4), (1, 2, 7, 5, 4), (2, 2, 8, 5, 4)])
def test_a_convolution_in_training_has_torchs_output_and_gradients(shape):
    layer, volumes = Convolution(2, 3), torch.randn(shape, requires_grad=True)
    ours, plain = (
        (output, *torch.autograd.grad(output.square().sum(), [volumes, layer.weight, layer.bias]))
        for output in (layer(volumes), torch.nn.Conv3d.forward(layer, volumes))
    )
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)


def test_the_default_network_costs_at_most_300_kflop_per_voxel(network):
    frames, patlak = cube()
    with FlopCounterMode(display=False) as counter:
        network(frames, patlak, SPACING_MM)
    assert 5e4 < counter.get_total_flops() / frames[0, 0].numel() < 3e5


def test_the_output_scales_with_the_frames_and_not_with_the_input_function(network):
    frames, patlak = cube()
    expected = network(frames, patlak, SPACING_MM)
    torch.testing.assert_close(network(8 * frames, patlak.scaled(3), SPACING_MM) / 8, expected, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("value", [0.0, -1.0, 1e4])
def test_featureless_frames_give_finite_values(network, value):
    frames, patlak = cube()
    assert network(torch.full_like(frames, value), patlak, SPACING_MM).isfinite().all()


def test_even_wild_weights_leave_frames_on_the_patlak_line_alone(network):
    frames, patlak = cube(lambda simulation: simulation.truth)
    frames = patlak.predict(patlak.fit(frames))
    for layer in (network.head, network.review_head, network.limit_gates):
        layer.weight.mul_(100)
    torch.testing.assert_close(network(frames, patlak, SPACING_MM), frames, atol=5e-3, rtol=0)


def test_the_length_of_a_run_of_slices_changes_nothing(network, monkeypatch):
    frames, patlak = cube()
    expected = network(frames, patlak, SPACING_MM)
    monkeypatch.setattr(box, "_CPU_VALUES", 1)
    assert len(list(box.Box.of(frames).runs())) == 16
    torch.testing.assert_close(network(frames, patlak, SPACING_MM), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("voxel_mm", [1.6, 2.5, 4.0])
def test_the_band_limits_take_a_checkerboard_and_leave_a_blurred_edge(voxel_mm):
    spacing_mm, places = (voxel_mm,) * 3, torch.arange(32)
    checkerboard = (-1.0) ** (places[:, None, None] + places[:, None] + places)
    edge = blur((places >= 16).float().expand(32, 32, 32), sigma_voxels(12, spacing_mm))
    images = torch.stack([checkerboard, edge])[None]
    gates = torch.zeros(1, LIMIT_GATES, 16, 16, 16)
    noise = limit_bands(box.Box.of(images), images, torch.zeros_like(images), gates, gates[:, :1], spacing_mm)
    inner = (slice(8, 24),) * 3
    assert (checkerboard - noise[0, 0])[inner].abs().max() < 0.2
    assert noise[0, 1].abs().max() < 0.01


def test_the_measured_noise_is_the_true_noise():
    (frames, patlak), (truth, _) = cube(), cube(lambda simulation: simulation.truth)
    measured = Patch(frames[0], patlak, SPACING_MM).noise().variance[0, 0]
    true = (patlak.frame_weights * (frames - truth).square()).mean(dim=(0, 1))
    liver = torch.from_numpy(abdomen().anatomy.labels[8:40, 16:48, 24:56] == 6)
    assert (measured[liver].mean() / true[liver].mean()).sqrt() == pytest.approx(1, abs=0.15)


def test_the_conv_lstm_carries_the_past_forward_only():
    torch.manual_seed(0)
    lstm, sequence = ConvLSTM(2, 3), torch.rand(1, 4, 2, 4, 4, 4)
    changed = sequence.clone()
    changed[:, 1] += 1
    assert (lstm(sequence) != lstm(changed)).flatten(2).any(dim=2)[0].tolist() == [False, True, True, True]


def test_the_papers_networks_have_the_papers_channels():
    with torch.device("meta"):
        generator, discriminator = PaperGenerator(), PatchDiscriminator()
    encoders = (generator.encode_full, generator.encode_half[1], generator.encode_quarter[1])
    assert [encoder[0].out_channels for encoder in encoders] == [64, 256, 512]
    assert [layer.hidden for layer in generator.lstm] == [256, 256]
    assert sum(parameter.numel() for parameter in generator.parameters()) == pytest.approx(55e6, rel=0.05)
    assert [layer.out_channels for layer in discriminator.layers[::3]] == [32, 64, 128]
