"""Each pass's displacement from the position that most passes share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgssd.cells import Cells
from pgssd.frames import Mask
from pgssd.motion.registration import Field, Registration
from pgssd.progress import Progress
from pgssd.smoothing import blur
from pgssd.study import Study
from pgssd.threads import in_threads

MOVED_MM = 2.0
"""A pass has moved when a twentieth of the body is displaced by this much, and by several standard errors."""

_SHARE = 0.95
_STANDARD_ERRORS = 6.0
_CELL_MM = 7.5
_MARGIN_MM = 16.0


@dataclass(frozen=True, eq=False)
class Displacement:
    """What a field says of a pass."""

    field: Field

    @property
    def size_mm(self) -> float:
        """A twentieth of the body is displaced by more."""
        return float(self.field.offsets_mm.norm(dim=1).quantile(_SHARE))

    @property
    def moved(self) -> bool:
        return self.size_mm >= MOVED_MM and self.sure_mm(_SHARE) >= MOVED_MM

    def sure_mm(self, quantile: float) -> float:
        """A quantile over the body, with offsets within their error taken as none."""
        lengths = self.field.offsets_mm.norm(dim=1)
        return float((lengths * (lengths > _STANDARD_ERRORS * self.field.sd_mm)).quantile(quantile))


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
    # A template that held the pass's own noise would pull its displacement to zero.
    fields = in_threads(
        lambda index: registration.register(images[index], total - images[index] if index in shared else total),
        range(len(images)),
        lambda done, _: progress(done, 2 * len(images)),
    )
    for index in sorted(range(len(images)), key=lambda index: min(abs(index - other) for other in shared)):
        one = Displacement(fields[index])
        # Over a long time, changing uptake can look like a deformation, though not like a shift of the whole body.
        # A mix of near and far passes in time can take on the pass's contrast but not its position.
        if one.size_mm >= MOVED_MM and not (index in fitted and one.sure_mm(0.25) >= MOVED_MM):
            others = sorted({*still} - {index}, key=lambda other: abs(other - index))
            half = (len(others) + 1) // 2
            templates = [images[part].sum(dim=0) for part in (others[: min(half, 3)], others[half:]) if part]
            near = Displacement(registration.register(images[index], *templates))
            one = one if near.moved else near
        found[index] = one
        still += [] if one.moved else [index]
        progress(len(images) + len(found), 2 * len(images))
    return [found[index] for index in range(len(images))]


def _shared_position(registration: Registration, images: Tensor, fitted: Sequence[int]) -> list[int]:
    """The passes that lie near the most central one: at least two, and all but those that stand apart."""
    template = images[list(fitted)].median(dim=0).values
    offsets = torch.stack(in_threads(lambda index: registration.register(images[index], template).offsets_mm, fitted))
    apart = torch.stack([(offsets - one).norm(dim=2).quantile(_SHARE, dim=1) for one in offsets])
    distances = apart[apart.sqrt().sum(dim=1).argmin()]
    near = max(MOVED_MM * 0.75, float(distances.kthvalue(max(len(fitted) // 4, 2)).values))
    return [index for index, distance in zip(fitted, distances, strict=True) if distance <= near]
