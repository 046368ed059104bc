"""Lesions of many sizes and shapes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from pgssd.models.sampling import log_uniform
from pgssd.study.grid import sphere_radius_mm
from pgssd.training.simulator.anatomy import Anatomy, random_field
from pgssd.training.simulator.tissues import FIRST_LESION, Tissue

_VOLUMES_ML = ((0.2, 1.0), (1.0, 10.0), (0.2, 1.0), (1.0, 10.0), (10.0, 50.0))
_HOSTS = {Tissue.FAT: 1, Tissue.MUSCLE: 1, Tissue.LUNG: 5, Tissue.LIVER: 12, Tissue.MARROW: 12, Tissue.GLAND: 8}
_KEEP_CLEAR = (Tissue.AORTA, Tissue.RENAL_PELVIS, Tissue.URETER, Tissue.BLADDER, Tissue.GREY_MATTER)
_REACH = 1.8


def add_lesions(anatomy: Anatomy, rng: Generator, count: int) -> Anatomy:
    """Add up to `count` separate lesions, as room allows. All are irregular, and half of the large ones necrotic."""
    labels, spacing = anatomy.labels.copy(), np.asarray(anatomy.grid.spacing_mm)
    candidates = rng.integers(labels.shape, size=(4000 * max(count, 1), 3))
    preference = np.bincount(list(_HOSTS), list(_HOSTS.values()), minlength=256)[labels[tuple(candidates.T)]]
    centres = iter(candidates[rng.uniform(0, max(_HOSTS.values()), len(candidates)) < preference])
    label = FIRST_LESION + anatomy.lesion_count
    for index in range(min(count, 256 - label)):
        volume_ml = log_uniform(rng, *_VOLUMES_ML[index % len(_VOLUMES_ML)])
        radius_mm = sphere_radius_mm(volume_ml)
        reach = np.ceil((_REACH * radius_mm + 4) / spacing).astype(int)
        for _, centre in zip(range(40), centres, strict=False):
            if (centre < reach / _REACH).any() or (centre + reach / _REACH >= labels.shape).any():
                continue
            box = tuple(map(slice, np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, labels.shape)))
            view = labels[box]
            if view.max() >= FIRST_LESION or np.isin(view, _KEEP_CLEAR).any() or (view == Tissue.AIR).mean() > 0.1:
                continue
            distance = irregular_distance(box, centre, radius_mm, anatomy.grid.spacing_mm, rng)
            view[distance <= max(1, distance.min())] = label
            if volume_ml > 6 and rng.random() < 0.5:
                view[distance < rng.uniform(0.4, 0.7)] = Tissue.FLUID
            label += 1
            break
    return replace(anatomy, labels=labels)


def irregular_distance(
    box: tuple[slice, ...], centre: NDArray[np.intp], radius_mm: float, spacing_mm: Sequence[float], rng: Generator
) -> NDArray[np.float64]:
    """For the voxels of a box, a distance from the centre that is 1 on the surface of a stretched, bumpy sphere."""
    offsets_mm = (np.moveaxis(np.mgrid[box], 0, -1) - centre + rng.uniform(-0.5, 0.5, 3)) * spacing_mm
    stretch = np.exp(rng.normal(0, 0.2, 3))
    axes = Rotation.from_quat(rng.normal(size=4)).as_matrix() * stretch / stretch.prod() ** (1 / 3)
    distance = np.linalg.norm(offsets_mm @ axes, axis=-1) / radius_mm
    return distance * np.exp(0.14 * random_field(rng, distance.shape, spacing_mm, radius_mm).numpy())
