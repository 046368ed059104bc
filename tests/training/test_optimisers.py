import pytest
import torch
from torch import nn

from pgssd.training.optimisers import Muon


@pytest.mark.parametrize("shape", [(8, 4, 3, 3, 3), (48, 1, 2, 2, 2)], ids=["wide", "tall"])
def test_muon_takes_the_steps_of_torchs_own(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    kernel, matrix = nn.Parameter(start.clone()), nn.Parameter(start.flatten(1).clone())
    ours = Muon([kernel], {"lr": 0.1})
    theirs = torch.optim.Muon([matrix], lr=0.1, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(5, *shape):
        kernel.grad, matrix.grad = gradient, gradient.flatten(1)
        ours.step()
        theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * (kernel - start).norm()


@pytest.mark.parametrize("size", [0.0, 1e-20, 1e6])
def test_a_gradient_of_rank_one_gives_muon_a_bounded_step(size):
    kernel = nn.Parameter(torch.zeros(80, 80, 3, 3, 3))
    kernel.grad = torch.full_like(kernel, size)
    Muon([kernel], {"lr": 1.0}).step()
    assert kernel.square().mean().sqrt() < 0.2
