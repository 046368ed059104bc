"""The ends of the spectrum, where a linear filter does better than a choice made voxel by voxel."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from pgssd.models.box import Box, halve
from pgssd.models.noise import HALVED_COARSE, HALVED_MEDIUM
from pgssd.smoothing import blur, enlarge, shrink

LIMIT_GATES = 10

_SIGMA_MM, _LEAST_SIGMA_VOXELS = 2.4, 0.5


def limit_bands(
    box: Box, images: Tensor, noise: Tensor, gates: Tensor, off_line: Tensor, spacing_mm: Sequence[float]
) -> Tensor:
    """The `noise` in the mean frame and the trend, less its broadest part, and with all detail too fine to be real.

    A wide region's mean has little noise, and a scanner resolves nothing beyond its cut-off. The `gates`, at half the
    resolution, move both limits. The fine one fades where `off_line` is above 1: a ureter is thin, and its trend is so
    far above the noise that the filter would take more signal than noise.
    """
    box, sigma = box.thin(), [round(max(_SIGMA_MM / step, _LEAST_SIGMA_VOXELS), 2) for step in spacing_mm]
    medium, coarse, second, third, fourth = gates.unflatten(1, (2, -1)).unbind(2)
    halved, fade = box.join(lambda run: shrink(noise[:, :, run])), off_line.clamp(min=1) ** -3
    broad = blur(halved, HALVED_MEDIUM) * medium + blur(halved, HALVED_COARSE) * (coarse + 0.5)

    def high_pass(detail: Tensor, run: slice) -> Tensor:
        return detail[:, :, run] - blur(detail, sigma, run)

    def add(found: Tensor, detail: Tensor, share: Tensor, run: slice) -> tuple[Tensor, Tensor]:
        finer = high_pass(detail, run)
        return found[:, :, run].addcmul(enlarge(share, halve(run)), finer), finer

    found = box.join(lambda run: noise[:, :, run] - enlarge(broad, halve(run)))
    detail = box.join(partial(high_pass, images - found))
    # Each repeat of a high-pass filter steepens it. The fourth alone leaves an edge nearly untouched.
    for share in (0.5 * second, third - 0.5 * second - 0.3, fourth - third + 1.3):
        found, detail = box.join_each(partial(add, found, detail, share * fade))
    return found
