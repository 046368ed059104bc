"""Fine and irregular anatomy, which a body of ellipsoids and tubes lacks."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from pgssd.models.sampling import log_uniform
from pgssd.training.simulator.anatomy import Anatomy, random_field
from pgssd.training.simulator.tissues import Tissue

_SOFT = (Tissue.FAT, Tissue.MUSCLE)
_ISLANDS = (
    *(Tissue.MUSCLE, Tissue.FAT, Tissue.BONE, Tissue.MARROW, Tissue.BOWEL, Tissue.GLAND, Tissue.BLOOD),
    *(Tissue.LUNG, Tissue.SPLEEN, Tissue.MYOCARDIUM, Tissue.WHITE_MATTER, Tissue.FLUID),
)


def add_detail(anatomy: Anatomy, rng: Generator) -> Anatomy:
    """Add sheets of fat between muscles, vessels in the organs, and islands of tissue where no atlas has them."""
    labels, spacing_mm = anatomy.labels.copy(), np.array(anatomy.grid.spacing_mm)

    def field(least_mm: float, most_mm: float) -> tuple[NDArray[np.float32], float]:
        """A random field whose features may run along the body, and about its slope per mm."""
        scale_mm, stretch = log_uniform(rng, least_mm, most_mm), (log_uniform(rng, 1, 3), 1, 1)
        broad, fine = (random_field(rng, labels.shape, spacing_mm / stretch, scale_mm / part) for part in (1, 2.5))
        return (broad + 0.25 * fine).numpy(), 2 / scale_mm

    def sheets(least_mm: float, most_mm: float, half_width_mm: float) -> NDArray[np.bool_]:
        values, slope = field(least_mm, most_mm)
        return np.abs(values) < half_width_mm * slope

    def paint(tissue: Tissue, hosts: tuple[Tissue, ...], where: NDArray[np.bool_]) -> None:
        labels[where & np.isin(labels, hosts)] = tissue

    paint(Tissue.MUSCLE, (Tissue.FAT,), field(20, 70)[0] > rng.uniform(0.5, 2))
    paint(Tissue.FAT, (Tissue.MUSCLE,), field(20, 70)[0] > rng.uniform(0.2, 2))
    paint(Tissue.FAT, (Tissue.MUSCLE,), sheets(30, 90, rng.uniform(0.5, 4)))
    radius_mm = rng.uniform(1.5, 4.5)
    vessels = sheets(25, 70, radius_mm) & sheets(25, 70, radius_mm)
    paint(Tissue.BLOOD, (Tissue.LUNG,), vessels)
    paint(Tissue.BLOOD, (*_SOFT, Tissue.LIVER), vessels & (field(60, 120)[0] > rng.uniform(0.3, 2)))
    paint(Tissue.BONE, _SOFT, sheets(60, 120, rng.uniform(2, 5)) & (field(40, 90)[0] > rng.uniform(1, 2)))
    for tissue in rng.choice(_ISLANDS, 3):
        paint(tissue, (*_SOFT, Tissue.BOWEL), field(15, 60)[0] > rng.uniform(1.7, 2.8))
    if rng.random() < 0.5:
        paint(Tissue.BONE, _SOFT, ndimage.binary_dilation(labels == Tissue.MARROW))
    return replace(anatomy, labels=labels)
