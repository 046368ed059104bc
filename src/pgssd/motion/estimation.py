"""Each pass's displacement from the position that most passes share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgssd.motion.registration import Field, Registration
from pgssd.runtime.progress import Progress
from pgssd.runtime.threads import in_threads
from pgssd.smoothing import blur
from pgssd.study import Study
from pgssd.study.cells import Cells
from pgssd.study.frames import Mask

MOVED_MM = 2.0
"""A pass has moved when a twentieth of the body is displaced by this much, and by several standard errors."""

_SHARE = 0.95
_STANDARD_ERRORS = 6.0
_CELL_MM = 7.5
_MARGIN_MM = 16.0


@dataclass(frozen=True, eq=False)
class Displacement:
    """What a field says of a pass. A twentieth of the body is displaced by more than `size_mm`.

    `shifted` means that three quarters of the body have moved.
    """

    coefficients: Tensor
    size_mm: float
    moved: bool = False
    shifted: bool = False

    @classmethod
    def of(cls, field: Field) -> "Displacement":
        lengths = field.offsets_mm.norm(dim=1)
        if (size_mm := float(lengths.quantile(_SHARE))) < MOVED_MM:
            return cls(field.coefficients, size_mm)
        sure = lengths * (lengths > _STANDARD_ERRORS * field.sd_mm)
        moved, shifted = (float(sure.quantile(quantile)) >= MOVED_MM for quantile in (_SHARE, 0.25))
        return cls(field.coefficients, size_mm, moved, shifted)


def coarse_passes(study: Study, body: Mask) -> tuple[Registration, Tensor]:
    """The passes on cells, smoothed, each in units of its own mean."""
    cells = Cells.around(body, study.grid, _CELL_MM, margin_mm=_MARGIN_MM)
    images = cells.means(len(study.pass_numbers), lambda layer: study.frames.block(*layer))
    (inside,) = cells.means(1, lambda layer: body[layer][None].astype(np.float32))
    for image in images:
        image[:] = blur(image, 0.7) / image.mean().clamp(min=1e-6)
    return Registration(cells, inside), images


def find_displacements(
    registration: Registration, images: Tensor, fitted: Sequence[int], progress: Progress
) -> list[Displacement]:
    """One per image. The `fitted` images, by index, decide what the shared position is."""
    shared = _shared_position(registration, images, fitted)
    total, still, found = images[shared].sum(dim=0), list(shared), {}

    def against_shared(index: int) -> Displacement:
        # A template that held the pass's own noise would pull its displacement to zero.
        template = total - images[index] if index in shared else total
        return Displacement.of(registration.register(images[index], template))

    first = in_threads(against_shared, range(len(images)), lambda done, _: progress(done, 2 * len(images)))
    for index in sorted(range(len(images)), key=lambda index: min(abs(index - other) for other in shared)):
        one = first[index]
        # Over a long time, changing uptake can look like a deformation, though not like a shift of the whole body.
        # A mix of near and far passes in time can take on the pass's contrast but not its position.
        if one.size_mm >= MOVED_MM and not (index in fitted and one.shifted):
            others = sorted({*still} - {index}, key=lambda other: abs(other - index))
            half = (len(others) + 1) // 2
            templates = [images[part].sum(dim=0) for part in (others[: min(half, 3)], others[half:]) if part]
            near = Displacement.of(registration.register(images[index], *templates))
            one = one if near.moved else near
        found[index] = one
        still += [] if one.moved else [index]
        progress(len(images) + len(found), 2 * len(images))
    return [found[index] for index in range(len(images))]


def _shared_position(registration: Registration, images: Tensor, fitted: Sequence[int]) -> list[int]:
    """The passes that lie near the most central one: at least two, and all but those that stand apart."""
    template = torch.stack([layer[list(fitted)].median(dim=0).values for layer in images.unbind(1)])
    offsets = torch.stack(in_threads(lambda index: registration.register(images[index], template).offsets_mm, fitted))
    apart = torch.empty(len(fitted), len(fitted))
    for row, one in zip(apart, offsets, strict=True):
        row[:] = torch.from_numpy(np.quantile((offsets - one).norm(dim=2).numpy(), _SHARE, axis=1))
    distances = apart[apart.sqrt().sum(dim=1).argmin()]
    near = max(MOVED_MM * 0.75, float(distances.kthvalue(max(len(fitted) // 4, 2)).values))
    return [index for index, distance in zip(fitted, distances, strict=True) if distance <= near]
