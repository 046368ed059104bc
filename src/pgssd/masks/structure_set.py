"""DICOM RTSTRUCT: closed contours on planes parallel to the PET slices. A contour inside another is a hole."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydicom import Dataset

from pgssd.dicom.elements import element_text
from pgssd.errors import Refusal
from pgssd.masks.planes import SAME_PLANE_MM, Plane, Stack
from pgssd.masks.region import Points, Region
from pgssd.study.frames import Mask
from pgssd.study.grid import Grid
from pgssd.volumes import to_index

_ON_A_CENTRE = 0.05
_TIE = np.array([1.3e-4, 1e-4])
_LEAST_TRACED_EDGES = 12


@dataclass(frozen=True, eq=False)
class _Pixels:
    """The pixels of the image that was outlined, in the PET's rows and columns."""

    origin: Points
    pitch: Points

    def place(self, points: Points) -> Points:
        return (points - self.origin) / self.pitch

    def centre(self, points: Points) -> bool:
        """Whether all points lie on pixels' centres."""
        places = self.place(points)
        return bool(np.abs(places - places.round()).max() < _ON_A_CENTRE)


def read_structures(dataset: Dataset, names: Mapping[int, str], grid: Grid) -> Iterator[Region]:
    drawn = dataset.ROIContourSequence
    for number, name in names.items():
        contours_mm = [
            np.array(element_text(contour.get_item("ContourData")).split("\\"), float).reshape(-1, 3)
            for item in drawn
            if item.ReferencedROINumber == number
            for contour in item.get("ContourSequence", [])
            if contour.ContourGeometricType.startswith("CLOSED")
        ]
        yield Stack(list(_planes(contours_mm, grid)), grid.directions[0]).region(number, name, grid)


def _planes(contours_mm: Sequence[Points], grid: Grid) -> Iterator[Plane]:
    contours = [to_index(contour, grid) for contour in contours_mm]
    if not contours:
        return
    if any(np.ptp(contour[:, 0]) > 0.5 for contour in contours):
        raise Refusal("The RTSTRUCT's contours are not parallel to the PET slices. Export it as DICOM SEG or NIfTI.")
    pixels = _traced_pixels([contour[:, 1:] for contour in contours])
    heights_mm = np.array([contour[:, 0].mean() for contour in contours]) * grid.spacing_mm[0]
    order = np.argsort(heights_mm)
    for members in np.split(order, np.flatnonzero(np.diff(heights_mm[order]) > SAME_PLANE_MM) + 1):
        polygons = [contours[member][:, 1:] for member in members]
        outline_mm = np.concatenate([contours_mm[member] for member in members])
        yield Plane(outline_mm, partial(_contains, polygons, pixels, grid))


def _traced_pixels(polygons: Sequence[Points]) -> _Pixels | None:
    """The pixels through whose centres the contours run, if they do. Such contours include their own pixels.

    OpenCV traces a mask so, and with it rt-utils. On pixels other than the PET's, a trace shows by edges that are all
    straight or diagonal steps. Contours along the pixels' edges have no diagonals, and those of marching squares keep
    to every other point of their lattice.
    """
    points, pixels = np.concatenate(polygons), _Pixels(np.zeros(2), np.ones(2))
    if pixels.centre(points):
        return pixels
    pixels = _Pixels(points.min(axis=0), np.array([_pitch(values) for values in points.T]))
    if len(points) < _LEAST_TRACED_EDGES or not pixels.centre(points):
        return None
    nodes = [pixels.place(polygon).round() for polygon in polygons]
    down, across = np.abs(np.concatenate([one - np.roll(one, 1, axis=0) for one in nodes])).T
    slanted = down * across > 0
    is_trace = slanted.any() and (down == across)[slanted].all() and np.ptp(np.concatenate(nodes).sum(axis=1) % 2)
    return pixels if is_trace else None


def _pitch(values: Points) -> float:
    """The step of the coarsest even scale that these rounded values might lie on."""
    gaps = np.diff(np.sort(values))
    gaps = gaps[gaps > 0.01]
    return float(gaps.sum() / (gaps / gaps.min()).round().sum()) if gaps.size else 1.0


def _contains(polygons: Sequence[Points], pixels: _Pixels | None, grid: Grid, points_mm: Points) -> Mask:
    from matplotlib.path import Path as Polygon  # slow to import, and other masks do without it

    points = to_index(points_mm, grid)[:, 1:] + _TIE
    if pixels:
        polygons, points = [pixels.place(polygon).round() for polygon in polygons], pixels.place(points).round()
    inside = np.logical_xor.reduce([Polygon(polygon).contains_points(points) for polygon in polygons])
    if pixels:
        inside |= np.isin(points @ [1, 1j], np.concatenate([_border(polygon) for polygon in polygons]) @ [1, 1j])
    return inside


def _border(polygon: Points) -> Points:
    """The points of the lattice on a polygon whose corners lie on it."""
    edges = np.roll(polygon, -1, axis=0) - polygon
    counts = np.gcd(*edges.astype(int).T).clip(1)
    steps = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.repeat(polygon, counts, axis=0) + steps[:, None] * np.repeat(edges / counts[:, None], counts, axis=0)
