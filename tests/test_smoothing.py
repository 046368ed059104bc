import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional

from pgssd.smoothing import blur, enlarge, shrink, sigma_voxels

VOLUMES = torch.rand(2, 20, 24, 28, generator=torch.Generator().manual_seed(0))


def test_blur_is_scipys_gaussian_away_from_the_borders():
    expected = ndimage.gaussian_filter(VOLUMES.numpy(), (0, 1, 2, 0), truncate=3)
    np.testing.assert_allclose(blur(VOLUMES, (1, 2, 0))[:, 3:-3, 6:-6], expected[:, 3:-3, 6:-6], atol=1e-5)


def test_blur_keeps_a_constant_up_to_the_borders():
    torch.testing.assert_close(blur(torch.ones(3, 4, 5), 2.0), torch.ones(3, 4, 5))


def test_a_width_is_the_full_width_at_half_maximum():
    point = torch.zeros(1, 1, 41)
    point[..., 20] = 1
    profile = blur(point, sigma_voxels(12, (2, 2, 2)))[0, 0]
    assert profile[23] / profile[20] == pytest.approx(0.5, abs=1e-4)


def test_resizing_agrees_with_torch():
    torch.testing.assert_close(shrink(VOLUMES), functional.avg_pool3d(VOLUMES, 2))
    expected = functional.interpolate(VOLUMES[None], scale_factor=2, mode="trilinear")[0]
    torch.testing.assert_close(enlarge(VOLUMES), expected)


def test_long_axes_and_runs_of_slices_enlarge_like_the_whole():
    volumes = torch.rand(1, 2, 40, 37, 70, generator=torch.Generator().manual_seed(0))
    expected = functional.interpolate(volumes, scale_factor=2, mode="trilinear")
    for first, end in ((0, 40), (0, 1), (7, 9), (39, 40)):
        torch.testing.assert_close(enlarge(volumes, slice(first, end)), expected[:, :, 2 * first : 2 * end])


@pytest.mark.parametrize("sigma", [1.5, (2.0, 0, 0), (0, 1.0, 1.0)])
def test_runs_of_slices_blur_like_the_whole(sigma):
    volumes = torch.rand(2, 40, 37, 9, generator=torch.Generator().manual_seed(0))
    for run in (slice(0, 1), slice(3, 38), slice(38, 40)):
        torch.testing.assert_close(blur(volumes, sigma, run), blur(volumes, sigma)[:, run])
