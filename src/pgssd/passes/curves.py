"""Time-activity curves of whole layers of the body, which a fault of a pass or a bed moves and an organ does not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgssd.study import Study
from pgssd.study.body import bounding_box
from pgssd.study.cells import Cells

Values = NDArray[np.float64]

LAYER_MM = 20.0
_END_MM = 8.0
"""The ends of the field of view are left out: they have few counts, and some scanners leave them blank."""

_CLIP_SD, _LEAST_CLIP = 3.0, 0.05
_STEEPEST = 0.3
_SD_PER_MAD = 1.4826


@dataclass(frozen=True, eq=False)
class Curves:
    """The mean activity of some slices' cells, each over its own mean, with axes (class, pass).

    The classes are all cells, those that rise faster than most, and those that fall faster. `variance` is the noise's.
    `weight` is about the number of cells.
    """

    slices: range
    time_min: Values
    activity: Values
    variance: Values
    weight: float

    @classmethod
    def joined(cls, parts: Sequence["Curves"]) -> "Curves":
        """The curves of neighbouring layers taken together."""
        weights = np.array([part.weight for part in parts])
        shares = weights / weights.sum()
        return cls(
            range(parts[0].slices.start, parts[-1].slices.stop),
            shares @ [part.time_min for part in parts],
            np.tensordot(shares, [part.activity for part in parts], 1),
            np.tensordot(shares**2, [part.variance for part in parts], 1),
            float(weights.sum()),
        )


@dataclass(frozen=True, eq=False)
class CoarseStudy:
    """A study's `slices` on cells of about 2 cm in plane. `activity` has axes (pass, slice, cell)."""

    study: Study
    slices: range
    activity: Values
    in_body: Values

    @classmethod
    def of(cls, study: Study) -> "CoarseStudy":
        body, (slice_mm, *pixel_mm) = study.survey.body, study.grid.spacing_mm
        end = min(round(_END_MM / slice_mm), len(body) // 8)
        used, *plane = bounding_box(body)
        slices = range(max(used.start, end), min(used.stop, len(body) - end)) or range(used.start, used.stop)
        voxels = (1, *(max(round(LAYER_MM / spacing), 1) for spacing in pixel_mm))
        spacing_mm = tuple(np.multiply(voxels, study.grid.spacing_mm).tolist())
        cells = Cells((slice(slices.start, slices.stop), *plane), voxels, spacing_mm)
        activity = cells.means(len(study.pass_numbers), lambda layer: study.frames.block(*layer))
        (in_body,) = cells.means(1, lambda layer: body[layer][None].astype(np.float32))
        return cls(study, slices, activity.flatten(2).double().numpy(), in_body.flatten(1).double().numpy())

    def select(self, pass_numbers: Sequence[int]) -> "CoarseStudy":
        kept = np.isin(self.study.pass_numbers, pass_numbers)
        return CoarseStudy(self.study.select(pass_numbers), self.slices, self.activity[kept], self.in_body)

    def tissue(self, thickness_mm: float = LAYER_MM) -> Iterator[tuple[range, Values]]:
        """Each layer that holds tissue, with its cells' activity on axes (pass, cell). None is under a slice thick."""
        count = max(round(len(self.slices) / max(thickness_mm / self.study.grid.spacing_mm[0], 1)), 1)
        for part in np.array_split(np.arange(len(self.slices)), count):
            cells = self.activity[:, part].mean(axis=1)
            inside = (self.in_body[part].mean(axis=0) > 0.5) & (cells.mean(axis=0) > 0)
            if inside.any():
                yield self.slices[part[0] : part[-1] + 1], cells[:, inside]

    def layers(self, thickness_mm: float = LAYER_MM) -> list[Curves]:
        middle_min, noise = self.study.middle_min, self.study.decay_correction / self.study.duration_min
        return [
            _curves(slices, cells, middle_min[:, slices].mean(axis=1), noise[:, slices].mean(axis=1))
            for slices, cells in self.tissue(thickness_mm)
        ]


def _curves(slices: range, cells: Values, time_min: Values, noise: Values) -> Curves:
    """Bright cells count no more than typical ones, and what one cell does alone, as urine does, is clipped off.

    `noise` is proportional to each pass's variance.
    """
    means = cells.mean(axis=0)
    ratios, weights = cells / means, np.minimum(means / np.median(means), 1)
    own = ratios - np.average(ratios, axis=1, weights=weights)[:, None]
    trends, _ = np.linalg.qr(np.vander(np.log(time_min), 3, increasing=True))
    rough = own - trends @ (trends.T @ own)
    rough -= np.median(rough, axis=1, keepdims=True)
    limit = _CLIP_SD * _SD_PER_MAD * np.median(np.abs(rough), axis=1, keepdims=True) + _LEAST_CLIP
    clipped = rough.clip(-limit, limit)
    slopes = np.polyfit(np.log(time_min), own, 1)[0]
    slopes -= np.median(slopes)
    shares = weights * np.array([np.ones_like(slopes), *np.clip([slopes, -slopes], 1e-6, _STEEPEST)])
    shares /= shares.sum(axis=1, keepdims=True)
    scatter = np.median(shares**2 @ clipped.T**2 / noise, axis=1, keepdims=True)
    scatter *= len(cells) / (len(cells) - 3)
    return Curves(slices, time_min, shares @ (ratios - rough + clipped).T, scatter * noise, float(weights.sum()))
