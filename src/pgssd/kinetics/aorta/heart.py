"""The blood pool of the heart, which is wide enough to need no correction for partial volume.

It is sought in the middle and front of the chest, above the liver, among cells about as bright as the aorta. Cells
that trap FDG, as the heart's wall does, are left out, and of the rest only those deep inside are read.
"""

import numpy as np
from scipy import ndimage

from pgssd.kinetics.aorta.curve import Points
from pgssd.kinetics.aorta.maps import TrunkMaps
from pgssd.study.frames import Mask
from pgssd.study.grid import Grid

_REACH_MM = 250.0
_LEFT_MM = (-65.0, 85.0)
_BACK_MM = (-110.0, 25.0)
_RIGHT_LUNG_MM = (-110.0, -55.0)
_FIRST_LEVELS = (0.8, 1.8)
_LEVELS = (0.8, 1.2)
_TRAPPED_MARGIN = 0.08
_CORES = ((7.5, 20.0), (5.0, 6.0))
"""The least depth (mm) and the greatest volume (ml) of the core. A bright wall leaves room for only the second."""

_LEAST_ML = 3.0


def find_heart_pool(maps: TrunkMaps, grid: Grid, aorta_mm: Points, aorta_level: float) -> Points | None:
    """The centres of the voxels of `grid` that lie deep in the pool. `aorta_level` is in the maps' unit."""
    (near,) = np.nonzero(np.abs(maps.middles_mm[:, 2] - aorta_mm[:, 2].mean()) < _REACH_MM)
    slabs = slice(near[0], near[-1] + 1)
    mean = maps.smooth(maps.mean[slabs], 3, 4)
    cells = np.moveaxis(np.indices(mean.shape), 0, -1) + np.array([near[0], 0, 0])
    centres_mm = maps.grid.position_mm(cells)
    left_mm, back_mm, _ = np.moveaxis(centres_mm - maps.middles_mm[slabs, None, None], -1, 0)
    right_side = _within(left_mm, _RIGHT_LUNG_MM) & (np.abs(back_mm) < 45)
    is_chest = (right_side & (mean > 0.7 * aorta_level)).sum(axis=(1, 2)) < 0.5 * right_side.sum(axis=(1, 2))
    place = is_chest[:, None, None] & _within(left_mm, _LEFT_MM) & _within(back_mm, _BACK_MM)

    broad = np.maximum(maps.smooth(maps.mean[slabs], 5, 5), 0.1 * aorta_level)
    share, noise = (maps.smooth(volume[slabs], 5, 5) / broad for volume in (maps.trapped, maps.noise))
    pool = place & _within(mean / aorta_level, _FIRST_LEVELS)
    for _ in range(3):
        if (core := _deepest(pool, maps.grid)) is None:
            return None
        spread = float(np.sqrt(np.mean(noise[pool] ** 2)))
        blood_share = np.percentile(share[core], 25) + 0.67 * spread
        is_blood = share < blood_share + _TRAPPED_MARGIN + 2 * spread
        pool = place & is_blood & _within(mean / np.median(mean[core & is_blood]), _LEVELS)
    if (core := _deepest(pool, maps.grid)) is None:
        return None
    voxels = np.divide(maps.grid.spacing_mm, grid.spacing_mm).round().astype(int)
    offsets_mm = (np.indices(voxels.tolist()).reshape(3, -1).T - (voxels - 1) / 2) * grid.spacing_mm @ grid.directions
    return (centres_mm[core][:, None] + offsets_mm).reshape(-1, 3)


def _within(values: np.ndarray, limits: tuple[float, float]) -> Mask:
    return (values > limits[0]) & (values < limits[1])


def _deepest(pool: Mask, grid: Grid) -> Mask | None:
    if not pool.any():
        return None
    box = ndimage.find_objects(pool.astype(np.uint8))[0]
    depth_mm = np.zeros(pool.shape)
    inner = ndimage.distance_transform_edt(np.pad(pool[box], 1), grid.spacing_mm)
    depth_mm[box] = ndimage.gaussian_filter(inner, 0.5)[1:-1, 1:-1, 1:-1]
    for least_mm, most_ml in _CORES:
        core = depth_mm >= max(least_mm, np.sort(depth_mm[box], axis=None)[-round(most_ml / grid.voxel_ml) :][0])
        if core.sum() >= round(_LEAST_ML / grid.voxel_ml):
            return core
    return None
