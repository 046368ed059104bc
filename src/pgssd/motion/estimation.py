"""Each pass's displacement from the position that most passes share."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pgssd.cells import Cells
from pgssd.frames import Mask
from pgssd.motion.registration import Field, Registration
from pgssd.progress import Progress
from pgssd.smoothing import blur
from pgssd.study import Study

MOVED_MM = 2.0
"""A pass has moved when a twentieth of the body is displaced by this much, and by several standard errors."""

_SHARE = 0.95
_STANDARD_ERRORS = 4.0
_CELL_MM = 7.5
_MARGIN_MM = 16.0


@dataclass(frozen=True, eq=False)
class Displacement:
    """`size_mm` is exceeded by a twentieth of the body."""

    size_mm: float
    moved: bool
    field: Field

    @classmethod
    def of(cls, field: Field, least_mm: float) -> "Displacement":
        lengths = field.offsets_mm.norm(dim=1)
        sure = lengths * (lengths > _STANDARD_ERRORS * field.sd_mm)
        return cls(float(lengths.quantile(_SHARE)), bool(sure.quantile(_SHARE) >= least_mm), field)


def coarse_passes(study: Study, body: Mask) -> tuple[Registration, Tensor]:
    """The passes on cells, smoothed, each in units of its own mean."""
    cells = Cells.around(body, study.grid, _CELL_MM, margin_mm=_MARGIN_MM)
    images, inside = torch.empty(len(study.pass_numbers), *cells.shape), torch.empty(cells.shape)
    for index, layer in enumerate(cells.layers()):
        images[:, index] = cells.mean(torch.from_numpy(study.frames.block(*layer)))
        inside[index] = cells.mean(torch.from_numpy(body[layer])[None].float())[0]
    for image in images:
        image[:] = blur(image, 0.7) / image.mean().clamp(min=1e-6)
    return Registration(cells, inside), images


def find_displacements(
    registration: Registration, images: Tensor, fitted: Sequence[int], progress: Progress
) -> list[Displacement]:
    """One per image. The `fitted` images, by index, decide what the shared position is."""
    middle = images[fitted[len(fitted) // 2]]
    rough = {index: registration.register(images[index], middle) for index in fitted}
    offsets = torch.stack([field.offsets_mm for field in rough.values()])
    apart = torch.stack([(offsets - one).norm(dim=2).quantile(_SHARE, dim=1) for one in offsets])
    distances = apart[apart.sqrt().sum(dim=1).argmin()]
    near = max(MOVED_MM, float(distances.kthvalue(2).values))
    shared = [index for index, distance in zip(fitted, distances, strict=True) if distance <= near]
    total, displacements = images[shared].sum(dim=0), []
    for index, image in enumerate(images):
        # A template that held the pass's own noise would pull its displacement to zero.
        field = registration.register(image, total - image if index in shared else total)
        displacements.append(Displacement.of(field, MOVED_MM))
        progress(index + 1, len(images))
    return displacements
