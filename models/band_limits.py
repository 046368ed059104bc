"""The ends of the spectrum, where a linear filter does better than a choice made voxel by voxel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pgssd.models.noise import HALVED_COARSE, HALVED_MEDIUM
from pgssd.smoothing import blur, enlarge, shrink

LIMIT_GATES = 10

_SIGMA_MM, _LEAST_SIGMA_VOXELS = 2.4, 0.5


def limit_bands(images: Tensor, noise: Tensor, gates: Tensor, off_line: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """The `noise` in the mean frame and the trend, less its broadest part, and with all detail too fine to be real.

    A wide region's mean has little noise, and a scanner resolves nothing beyond its cut-off. The `gates`, at half the
    resolution, move both limits. The fine one fades where `off_line` is above 1: a ureter is thin, and its trend is so
    far above the noise that the filter would take more signal than noise.
    """
    fade = off_line.clamp(min=1) ** -3

    def limit(image: Tensor, found: Tensor, gates: Tensor) -> Tensor:
        medium, coarse, *of_orders = gates.chunk(LIMIT_GATES // 2, dim=1)
        halved = shrink(found)
        found = found - enlarge(blur(halved, HALVED_MEDIUM) * medium + blur(halved, HALVED_COARSE) * (coarse + 0.5))
        # Each repeat of a high-pass filter steepens it. The fourth alone leaves an edge nearly untouched.
        second, third, fourth = of_orders
        detail = high_pass(image - found)
        for share in (0.5 * second, third - 0.5 * second - 0.3, fourth - third + 1.3):
            detail = high_pass(detail)
            found = found.addcmul(enlarge(share * fade), detail)
        return found

    def high_pass(image: Tensor) -> Tensor:
        return image - blur(image, [round(max(_SIGMA_MM / step, _LEAST_SIGMA_VOXELS), 2) for step in spacing_mm])

    return torch.cat(list(map(limit, *(part.chunk(2, dim=1) for part in (images, noise, gates)))), dim=1)
