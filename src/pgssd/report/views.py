"""Volumes as a reader of images expects them, however the patient lay."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from pgssd.report.page import LEFT, RIGHT, Page
from pgssd.study.frames import Array
from pgssd.study.grid import Grid

AXIAL, CORONAL, SAGITTAL = range(3)
"""The axis of an upright volume along which each view looks."""

_DIRECTIONS = np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]])
_SIDES = ("RL", "RL", "AP")
_MOST_SATURATED = 0.1


class Projection(NamedTuple):
    """A coronal image, and a scale from 0 to `top`."""

    title: str
    image: Array
    top: float
    unit: str


def _axes(grid: Grid) -> tuple[list[int], list[int]]:
    """For head to foot, front to back and right to left: the nearest axis of the grid, and its sign."""
    cosines, order = _DIRECTIONS @ grid.directions.T, []
    for row in np.abs(cosines):
        order.append(max((axis for axis in range(3) if axis not in order), key=row.__getitem__))
    return order, [-1 if row[axis] < 0 else 1 for row, axis in zip(cosines, order, strict=True)]


def upright(volume: NDArray[Any], grid: Grid) -> NDArray[Any]:
    """A view of a box of the grid whose axes run from head to foot, front to back and right to left."""
    order, signs = _axes(grid)
    return volume.transpose(order)[tuple(slice(None, None, sign) for sign in signs)]


def project(volume: Array, grid: Grid) -> Array:
    """The maximum from front to back."""
    return upright(volume, grid).max(axis=CORONAL)


def scale_top(tissue: Array, usual: float) -> float:
    """The usual top of a scale, doubled until the tissue is not mostly black, as a brain alone would be."""
    while np.count_nonzero(tissue > usual) > _MOST_SATURATED * tissue.size:
        usual *= 2
    return usual


def show(axes: Axes, image: NDArray[Any], grid: Grid, view: int, top: float) -> AxesImage:
    """A plane or a projection of an upright volume, to scale and with its sides named."""
    down_mm, across_mm = np.delete(np.take(grid.spacing_mm, _axes(grid)[0]), view)
    shown = axes.imshow(image, "gray_r", vmin=0, vmax=top, aspect=down_mm / across_mm)
    axes.set_axis_off()
    backing = {"facecolor": "white", "linewidth": 0, "pad": 0.8}
    for x, side, anchor in zip((0.01, 0.99), _SIDES[view], ("left", "right"), strict=True):
        axes.text(x, 0.99, side, transform=axes.transAxes, ha=anchor, va="top", size=6, bbox=backing)
    return shown


def draw_projections(page: Page, y: float, height: float, grid: Grid, panels: Sequence[Projection]) -> None:
    """Panels side by side across the page, each with its title above and its scale below."""
    width = (RIGHT - LEFT) / len(panels)
    for index, panel in enumerate(panels):
        x = LEFT + index * width
        page.text(x + width / 2, y, panel.title, ha="center", size=8, weight="bold")
        axes = page.axes(x + 1, y + 2, width - 2, height - 14)
        shown = show(axes, panel.image, grid, CORONAL, panel.top)
        bar = page.figure.colorbar(shown, page.axes(x + 10, y + height - 10, width - 20, 1.8), orientation="horizontal")
        bar.set_label(panel.unit)
        bar.set_ticks([0, panel.top / 2, panel.top], labels=["0", f"{panel.top / 2:.3g}", f"≥ {panel.top:.3g}"])
