"""The evidence for the input function."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from pgssd.kinetics.aorta.curve import AortaCurve
from pgssd.kinetics.resolve import ResolvedInput
from pgssd.report.page import BLUE, GREY, ORANGE, PALE, Page
from pgssd.report.views import AXIAL, CORONAL, SAGITTAL, show, upright
from pgssd.study import Study
from pgssd.study.frames import SelectedFrames
from pgssd.volumes import to_index

_AROUND_AORTA_MM = 100
_PASSES_SHOWN = 4
_MAX_MARKERS = 300


def draw_input(axes: Axes, resolved: ResolvedInput, start_min: float, end_min: float) -> None:
    """The curve on a logarithmic scale, where the bolus and the tail can both be judged."""
    function = resolved.function
    times = np.append(function.time_min[function.time_min < end_min], end_min)
    curve = function.at(times) / 1000
    axes.axvspan(start_min, end_min, color=PALE)
    axes.text(start_min + 1, 0.03, "Fitted", transform=axes.get_xaxis_transform(), color=GREY)
    axes.plot(times, curve, color="black", linewidth=0.8, label="Curve used")
    lowest = curve[times >= start_min].min()
    if samples := resolved.samples:
        some = slice(None, None, len(samples.time_min) // _MAX_MARKERS + 1)
        axes.plot(
            samples.time_min[some],
            samples.plasma_bq_ml[some] / 1000,
            "o",
            color=BLUE,
            mfc="none",
            label="Blood samples",
        )
    if resolved.aorta:
        parts = [part for part in (resolved.bolus, resolved.aorta) if part]
        aorta = np.hstack([[part.time_min, part.blood_bq_ml / 1000] for part in parts])
        axes.plot(*aorta, "x", color=ORANGE, label="Aorta, as plasma")
        lowest = min(lowest, aorta[1, aorta[0] >= start_min].min(initial=np.inf))
    axes.set(xlabel="Time after injection (min)", ylabel="Plasma (kBq/ml)", yscale="log", xlim=(-1, end_min + 1))
    axes.set_ylim(max(0.6 * lowest, 1e-3 * curve.max()), 1.4 * curve.max())
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper right", labelspacing=0.25)


def draw_aorta(page: Page, x: float, y: float, width: float, aorta: AortaCurve, fitted: Study) -> None:
    """Three planes through the middle of the sampled voxels, in the mean of the first fitted passes."""
    grid = fitted.grid
    voxels = to_index(aorta.points_mm, grid).round().astype(int)
    middle = voxels[np.argsort(aorta.points_mm[:, 2])[len(voxels) // 2]]
    reach = np.round(_AROUND_AORTA_MM / np.array(grid.spacing_mm)).astype(int)
    low, high = np.maximum(middle - reach, 0), np.minimum(middle + reach + 1, grid.shape)
    passes = SelectedFrames(fitted.frames, range(_PASSES_SHOWN))
    volume = upright(passes.block(*map(slice, low, high)).mean(axis=0), grid)
    sampled = np.zeros(high - low, bool)
    sampled[tuple((voxels[((voxels >= low) & (voxels < high)).all(axis=1)] - low).T)] = True
    sampled = upright(sampled, grid)
    top, side = 2 * max(float(volume[sampled].mean()), 1.0), (width - 4) / 3
    levels = np.nonzero(sampled)[0]
    level = levels[len(levels) // 2]
    centre = (level, *np.argwhere(sampled[level]).mean(axis=0).round().astype(int))
    for view, name in ((AXIAL, "Transverse"), (CORONAL, "Coronal"), (SAGITTAL, "Sagittal")):
        axes = page.axes(x + view * (side + 2), y, side, side)
        show(axes, volume.take(centre[view], view), grid, view, top)
        outline = sampled.take(centre[view], view)
        if min(outline.shape) > 1:
            axes.contour(outline, [0.5], colors=ORANGE, linewidths=0.6)
        axes.set_title(name)
