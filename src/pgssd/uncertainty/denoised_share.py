"""How much of the conventional Ki's variance is left, or has become bias, after denoising."""

import numpy as np
from torch import Tensor

from pgssd.study.body_map import Map
from pgssd.study.cells import Cells, Layer
from pgssd.study.frames import Array

_NEAR_MM, _LESION_MM, _AROUND_MM = 3.5, 4.0, 12.0

# These are fitted to simulated lesions of each kind, so that 95% intervals cover each of them and the body.
_FLAT = 0.01
_DETAIL, _DETAIL_POWER = 0.05, 0.45
_KEPT_SPOT, _REMOVED_SPOT, _BRIGHT_SPOT = 1.0, 5.0, 0.1
_MOST_REMOVED = 1.5


def denoised_share(
    conventional_ki: Map, ki: Array, uptake: Tensor, variance: Tensor, passed: float, cells: Cells
) -> Tensor:
    """By cell, the mean squared error of denoised Ki over the conventional `variance`.

    A denoiser averages widely where Ki is flat, and little where Ki or the mean frame, `uptake` in the unit of Ki, has
    a spot. A hot spot that it removed may have been a lesion. Noise that is `passed` on to the denoised frames stays in
    any case. Where denoising removed more than the noise can explain, the excess is bias.
    """

    def per_voxel(layer: Layer) -> Array:
        values = ki[layer]
        removed = conventional_ki[layer] - values
        return np.stack([values, values**2, removed, removed**2])

    def spot(volume: Tensor) -> Tensor:
        return cells.smooth(volume, _LESION_MM).sub_(cells.smooth(volume, _AROUND_MM))

    mean, square, removed, removed_square = cells.means(4, per_voxel)
    detail = cells.smooth(square, _NEAR_MM).sub_(cells.smooth(mean, _NEAR_MM).square_()).clamp_(min=0).div_(variance)
    spots = spot(mean).square_().mul_(_KEPT_SPOT)
    spots.add_(cells.smooth(removed, _LESION_MM).clamp_(min=0).square_(), alpha=_REMOVED_SPOT)
    spots.add_(spot(uptake).clamp_(min=0).square_(), alpha=_BRIGHT_SPOT)
    share = detail.pow_(_DETAIL_POWER).mul_(_DETAIL).add_(max(passed, _FLAT)).addcdiv_(spots, variance).clamp_(max=1)
    return share.add_(cells.smooth(removed_square.div_(variance), _NEAR_MM).sub_(_MOST_REMOVED).clamp_(min=0))
