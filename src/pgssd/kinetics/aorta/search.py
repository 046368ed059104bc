"""Finding the descending aorta in the PET frames alone.

Late images show the aorta faintly, since marrow and liver are as bright. But blood falls while they hold or gain
activity, so a Patlak fit on the population curve sets them apart. The search follows tubes of falling activity
along the body, and accepts a stretch only if its cross-section is an aorta's: round, 17 to 42 mm wide, in the left
and back of the body, with the spine behind it to the right, and going on for 14 cm. The venae cavae lie on the
right, the spleen over 6 cm to the left, and the heart and kidneys are shorter.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pgssd.kinetics.aorta.curve import Points
from pgssd.kinetics.aorta.maps import TrunkMaps
from pgssd.study.frames import Array

STRETCH_MM = 72.0
_SHORTEST_MM = 140.0
_WIDTH_MM = (17.0, 42.0)
_FAINT_WIDTH_MM, _FAINT_SHORTEST_MM = 12.0, 88.0
_CORE_MM = 4.0
_MIDDLE_MM = 5.0
_MOST_LEFT_MM = 60.0
_TUBES = 10
_MAX_TRAPPED = 0.3
"""The share of a mean image that is trapped: 0 in blood, give or take the patient's clearance, and 0.6 in marrow."""

_DEGREES = np.arange(-180, 180, 15)
"""Directions in a slice, from the patient's back (0) towards the right (90 degrees)."""
_RAYS = np.stack([-np.sin(np.radians(_DEGREES)), np.cos(np.radians(_DEGREES)), 0 * _DEGREES], axis=-1)
_RADII_MM = np.arange(0.0, 50.0, 2.0)

Section = NDArray[np.float64]


def find_aorta(maps: TrunkMaps, *, faint: bool = False) -> Points | None:
    """The centre line of a stretch of the descending aorta, or nothing unless it is found with confidence.

    A `faint` one may be thinner, dimmer and shorter, and need not show the spine. Something else must confirm it.
    """
    slab_mm = maps.grid.spacing_mm[0]
    stretch = round(STRETCH_MM / slab_mm)
    best, centres_mm = 0.0, None
    for tube in _tubes(maps, faint):
        line_mm = maps.grid.position_mm(tube)
        left_and_back_mm = (line_mm - maps.middles_mm[tube[:, 0].astype(int)])[:, :2]
        for (piece,) in ndimage.find_objects(ndimage.label(left_and_back_mm[:, 0] > -2 * _MIDDLE_MM)[0]):
            sections = _sections(maps, tube[piece])
            for start in range(sections.shape[1] - stretch + 1):
                part = slice(start, start + stretch)
                left_mm, back_mm = left_and_back_mm[piece][part].mean(axis=0)
                is_placed = -_MIDDLE_MM < left_mm < _MOST_LEFT_MM and back_mm > -_MIDDLE_MM
                if is_placed and (merit := _merit(sections, part, slab_mm, faint)) > best:
                    best, centres_mm = merit, line_mm[piece][part]
    return centres_mm


def _tubes(maps: TrunkMaps, faint: bool) -> Iterator[NDArray[np.float64]]:
    """The centre lines of the clearest blood-like tubes, as fractional indices."""
    early, mean, trapped = (maps.smooth(volume, 10, 5) for volume in (maps.early, maps.mean, maps.trapped))
    ring = np.sort(
        [np.roll(early, -step, (0, 1, 2)) for step in maps.steps(22 * _RAYS[::2]).round().astype(int)], axis=0
    )
    # The brightest third of the ring does not count: the aorta may touch the heart or the liver.
    contrast = early - ring[: 2 * len(ring) // 3].mean(axis=0)
    ridge = early - maps.smooth(maps.early, 10, 10)
    floor = max(float(np.percentile(mean, 75)), 1e-9)
    blood_like = np.clip(2 - trapped / np.maximum(mean, floor) / _MAX_TRAPPED, 0, 1)
    score = blood_like * np.minimum(contrast, 3 * ridge) / np.maximum(early, 2 * floor) - (0.12 if faint else 0.25)
    _, rows, columns = np.ogrid[tuple(map(slice, score.shape))]
    for _ in range(_TUBES * (1 + faint)):
        path = _best_path(score)
        if not len(path):
            return
        for slab, row, column in path:
            apart_mm = np.hypot((rows - row) * maps.grid.spacing_mm[1], (columns - column) * maps.grid.spacing_mm[2])
            score[slab][apart_mm[0] < 14] = -1
        if len(path) * maps.grid.spacing_mm[0] >= (_FAINT_SHORTEST_MM if faint else _SHORTEST_MM):
            yield _centred(path, ridge)


def _best_path(score: Array) -> NDArray[np.int_]:
    """The run of cells, one in each slab and each beside the last, with the greatest positive sum."""
    total = score.copy()
    for slab in range(1, len(total)):
        total[slab] += np.maximum(ndimage.maximum_filter(total[slab - 1], 3), 0)
    slab, row, column = map(int, np.unravel_index(total.argmax(), total.shape))
    path = []
    while slab >= 0 and total[slab, row, column] > 0:
        path.append((slab, row, column))
        slab, top, left = slab - 1, max(row - 1, 0), max(column - 1, 0)
        near = total[slab, top : row + 2, left : column + 2]
        row, column = np.add(np.unravel_index(near.argmax(), near.shape), (top, left))
    return np.array(path[::-1])


def _centred(path: NDArray[np.int_], ridge: Array) -> NDArray[np.float64]:
    """A path moved to the centre of mass of the ridge around it, and smoothed so that it cannot follow noise."""
    offsets = np.mgrid[:1, -2:3, -2:3].reshape(3, -1).T
    around = path[:, None] + offsets
    weights = np.maximum(ndimage.map_coordinates(ridge, around.T, order=0).T, 1e-9) ** 2
    centres = path + weights @ offsets / weights.sum(axis=1, keepdims=True)
    centres[:, 1:] = ndimage.gaussian_filter1d(centres[:, 1:], 1, axis=0, mode="nearest")
    return centres


def _sections(maps: TrunkMaps, tube: NDArray[np.float64]) -> NDArray[np.float64]:
    """The three maps around a centre line, with axes (map, slab, direction, radius)."""
    places = tube[:, None, None] + maps.steps(_RAYS[:, None] * _RADII_MM[:, None])
    volumes = (maps.early, maps.mean, maps.trapped)
    return np.array([ndimage.map_coordinates(volume, np.moveaxis(places, -1, 0), order=1) for volume in volumes])


def _merit(sections: Section, part: slice, slab_mm: float, faint: bool) -> float:
    """How well a stretch of tube would serve, which is 0 unless it has every mark of the descending aorta."""
    early, mean, trapped = sections[:, part]
    core = _RADII_MM <= _CORE_MM
    along = early[..., core].mean(axis=(1, 2))
    level, blood = float(along.mean()), float(mean[..., core].mean())
    if min(level, blood) <= 0:
        return 0.0
    share = float(trapped[..., core].mean()) / blood
    profiles = _widen(early.mean(axis=0)) / level
    outside = float(np.median(profiles[:, _RADII_MM <= 30].min(axis=1)))
    narrow_mm, width_mm, wide_mm = np.percentile(2 * _edges_mm(profiles, (1 + outside) / 2), (15, 40, 65))

    # Liver and kidney trap FDG too, but hold much that is free. Marrow is in every slab; a lesion or a ureter is not.
    beside = (width_mm / 2 + 8 <= _RADII_MM) & (width_mm / 2 + 26 >= _RADII_MM)
    if not beside.any():
        return 0.0
    marrow = _widen(np.median((trapped - _MAX_TRAPPED * early)[..., beside].mean(axis=2), axis=0)) / blood
    spine = float(marrow[(_DEGREES >= 15) & (_DEGREES <= 105)].max())
    left = marrow[(_DEGREES >= -90) & (_DEGREES <= -30)]

    length_mm = slab_mm * _run(sections[0] / level, part, width_mm)
    unevenness = float(along.std()) / level
    marks = (
        -2 * _MAX_TRAPPED < share < _MAX_TRAPPED,
        outside < (0.7 if faint else 0.6),
        (_FAINT_WIDTH_MM if faint else _WIDTH_MM[0]) <= width_mm <= _WIDTH_MM[1],
        wide_mm < 1.6 * narrow_mm,
        unevenness < 0.2,
        faint or length_mm >= _SHORTEST_MM,
        faint or spine > max(left.max(), left.mean() + 0.04, 0.05),
    )
    return all(marks) * min(width_mm, 26) * (1 - outside) * (1 - unevenness)


def _run(early: Section, part: slice, width_mm: float) -> int:
    """For how many slabs, through the middle of a stretch, the tube keeps its brightness and width, and stands free."""
    early = ndimage.uniform_filter1d(early, 3, axis=0, mode="nearest")
    inside = early[..., _RADII_MM <= _CORE_MM].mean(axis=(1, 2))
    around = np.median(early[..., np.abs(_RADII_MM - width_mm / 2 - 7) <= 2].mean(axis=2), axis=1)
    rim = np.median(early[..., np.abs(_RADII_MM - 0.3 * width_mm) <= 1].mean(axis=2), axis=1)
    runs, _ = ndimage.label((np.abs(inside - 1) < 0.25) & (rim > 0.65) & (around < 0.65 * inside))
    own = runs[(part.start + part.stop) // 2]
    return int((runs == own).sum()) if own else 0


def _widen(by_direction: Section) -> Section:
    return ndimage.uniform_filter1d(by_direction, 3, axis=0, mode="wrap")


def _edges_mm(profiles: Section, level: float) -> NDArray[np.float64]:
    """The radius at which each direction's profile first falls below a level, or else the greatest radius."""
    below = profiles < level
    index = np.maximum(below.argmax(axis=1), 1)
    inner, outer = (profiles[np.arange(len(index)), at] for at in (index - 1, index))
    fraction = np.clip((inner - level) / np.maximum(inner - outer, 1e-9), 0, 1)
    return np.where(
        below.any(axis=1), np.interp(index - 1 + fraction, np.arange(len(_RADII_MM)), _RADII_MM), _RADII_MM[-1]
    )
