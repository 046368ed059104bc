"""The standard error of a region's mean Ki."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft

from pgssd.study.body import bounding_box
from pgssd.study.body_map import BodyMap, Map
from pgssd.study.frames import Array, Mask


class RegionError(NamedTuple):
    """The standard error of a region's mean Ki, in 1/min."""

    conventional: float
    denoised: float


@dataclass(frozen=True, eq=False)
class RegionErrors:
    """Called with a mask of at least one voxel. `correlation` is the noise's, with no offset in its centre.

    The variance of a sum is the sum of SD x SD x correlation over all pairs of voxels. Denoising takes little noise out
    of a mean, so the denoised mean has the conventional one's error, or its distance from it if that is more.
    """

    conventional_sd_per_min: BodyMap
    conventional_ki: Map
    denoised_ki: Array
    correlation: Array

    def __call__(self, mask: Mask) -> RegionError:
        box = bounding_box(mask)
        inside = mask[box]
        sd = self.conventional_sd_per_min[box] * inside
        reach = [width // 2 for width in self.correlation.shape]
        shape = [max(size, extra + 1) + extra for size, extra in zip(sd.shape, reach, strict=True)]
        spread = fft.irfftn(fft.rfftn(sd, shape) * fft.rfftn(self.correlation, shape), shape)
        spread = spread[*(slice(extra, extra + size) for size, extra in zip(sd.shape, reach, strict=True))]
        # A measured correlation's negative lobes can cancel its peak by chance.
        variance = max((sd * spread).sum(dtype=float), np.square(sd).sum(dtype=float) / 4)
        conventional = float(np.sqrt(variance) / np.count_nonzero(inside))
        change = float((self.denoised_ki[box][inside] - self.conventional_ki[box][inside]).mean(dtype=float))
        return RegionError(conventional, max(conventional, abs(change)))
