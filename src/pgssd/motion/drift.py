"""The slow drift of a head, an arm or an organ, which no single pass shows against its neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgssd.motion.evidence import Edges
from pgssd.motion.parts import Part, drifting_parts
from pgssd.motion.registration import Registration
from pgssd.study import MIN_PASSES, Study
from pgssd.study.cells import Cells
from pgssd.study.frames import Mask

_SETTLED_MIN = 15.0
"""Before this time, contrast changes too fast to tell a drift by."""

_LEAST_MM = 0.3
_SUDDEN_SHARE = 0.5


@dataclass(frozen=True)
class Drift:
    """How far a part moved from where it lay at first, and where it is."""

    size_mm: float
    centre_lps_mm: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Drifts:
    """`courses` has axes (pass, part), and multiplies each part's field."""

    drifts: tuple[Drift, ...]
    parts: Sequence[Part]
    courses: Tensor
    cells: Cells

    @property
    def descriptions(self) -> list[str]:
        return [
            "The part of the body around x = {:.0f}, y = {:.0f}, z = {:.0f} mm drifted by {:.1f} mm".format(
                *one.centre_lps_mm, one.size_mm
            )
            for one in self.drifts
        ]

    @property
    def are_steady(self) -> bool:
        """Whether the most evident part made no great share of its way between two passes."""
        course = self.courses[:, 0]
        return bool(course.diff().abs().max() < _SUDDEN_SHARE * (course.max() - course.min()))

    @property
    def sizes_mm(self) -> Tensor:
        """Each pass's greatest displacement of a part, or 0 where that is too small to correct."""
        sizes_mm = (self.courses.abs() * torch.tensor([part.size_mm for part in self.parts])).amax(dim=1)
        return sizes_mm * (sizes_mm >= _LEAST_MM)

    def fields_mm(self) -> Iterator[tuple[int, Tensor]]:
        """The index and the offsets of each pass that is to be corrected."""
        fields_mm = torch.stack([part.field_mm for part in self.parts])
        for index in self.sizes_mm.nonzero().flatten().tolist():
            yield index, torch.tensordot(self.courses[index], fields_mm, 1)

    def extent(self, body: Mask) -> Mask:
        """The voxels of the body that drift."""
        moving = np.any([part.field_mm.any(dim=-1).numpy() for part in self.parts], axis=0)
        box, extent = self.cells.box, np.zeros_like(body)
        indices = (np.arange(axis.stop - axis.start) // size for axis, size in zip(box, self.cells.voxels, strict=True))
        extent[box] = moving[np.ix_(*indices)] & body[box]
        return extent


def find_drifts(study: Study, fitted: Sequence[int], registration: Registration, images: Tensor) -> Drifts | None:
    """The drifts during the `fitted` passes, given by number, from all passes' `images` on cells."""
    time_min, cells = study.middle_min.mean(axis=1), registration.cells
    used = np.flatnonzero(np.isin(study.pass_numbers, fitted) & (time_min > _SETTLED_MIN)).tolist()
    if len(used) < MIN_PASSES:
        return None
    ramp = torch.from_numpy((time_min[used] - time_min[used].mean()) / np.ptp(time_min[used])).float()
    weights = torch.zeros(2, len(images))
    weights[:, used] = torch.stack([torch.full_like(ramp, 1 / len(used)), ramp / ramp.square().sum()])
    mean, change = torch.tensordot(weights, images, 1)
    edges = Edges(mean, change, registration.body, cells.spacing_mm)
    if not (parts := list(drifting_parts(edges.evidence(change), cells.spacing_mm))):
        return None
    courses = _courses(edges, parts, [images[index] for index in used], ramp)
    drifts = []
    for part, course in zip(parts, courses.T, strict=True):
        centre = [
            axis.start + (at + 0.5) * size - 0.5
            for axis, at, size in zip(cells.box, part.centre, cells.voxels, strict=True)
        ]
        centre_mm = tuple(study.grid.position_mm(np.array(centre)).round().tolist())
        drifts.append(Drift(round(part.size_mm * float(course.abs().max()), 1), centre_mm))
    everywhere = np.stack([np.interp(time_min, time_min[used], course) for course in courses.T.numpy()], axis=1)
    return Drifts(tuple(drifts), parts, torch.from_numpy(everywhere).float(), cells)


def _courses(edges: Edges, parts: Sequence[Part], images: Sequence[Tensor], ramp: Tensor) -> Tensor:
    """How much of each part's field each pass shows beyond the first: a line, unless the passes clearly leave it."""
    amounts, variances = torch.empty(len(images), len(parts)), torch.empty(len(parts))
    for row, image in zip(amounts, images, strict=True):
        evidence = edges.evidence(image)
        for index, part in enumerate(parts):
            pull, information = (values.sum() for values in evidence.along(part.field_mm))
            row[index], variances[index] = pull / information, ramp.square().sum() / information
            evidence = evidence.less(row[index] * part.field_mm)
    line = amounts.mean(dim=0) + torch.outer(ramp, ramp @ amounts / ramp.square().sum())
    scatter = (amounts - line).square().sum(dim=0) / (len(images) - 2)
    courses = line + (amounts - line) * (1 - variances / scatter.clamp(min=1e-12)).clamp(min=0)
    return courses - courses[0]
