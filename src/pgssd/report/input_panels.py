"""The evidence for the input function."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from pgssd.kinetics.aorta.curve import Voxels
from pgssd.kinetics.aorta.measurement import ImageBlood
from pgssd.kinetics.resolve import ResolvedInput
from pgssd.report.page import BLUE, GREY, ORANGE, PALE, Page
from pgssd.report.views import AXIAL, CORONAL, SAGITTAL, show, upright
from pgssd.study import Study
from pgssd.study.frames import Mask, SelectedFrames
from pgssd.volumes import to_index

_AROUND_MM = 110
_PASSES_SHOWN = 4
_MAX_MARKERS = 300


def input_finding(resolved: ResolvedInput) -> str:
    error = resolved.record["ki_error_percent"]
    source = f"From {resolved.description}" if resolved.samples else f"No blood: {resolved.description}"
    return f"{source}. 95% error of Ki from it: {error['lesion']:.0f}% in a lesion, {error['liver']:.0f}% in liver."


def aorta_finding(record: dict[str, Any]) -> str:
    """`record` is the input function's."""
    if not (aorta := record["aorta"]):
        return "None, so the blood was not compared with the images."
    origin = "At the mask" if aorta["from"] == "mask" else "Found by search"
    size = aorta["diameter_mm"] and f"{aorta['diameter_mm']:.0f} mm wide, recovery {aorta['recovery']:.2f}"
    sentences = [f"{origin}: {size or 'no vessel stands out, so it is not corrected'}."]
    if heart := aorta["heart"]:
        sentences.append(
            f"Corrected, it is {heart['aorta_over_heart']:.2f} times the heart's pool ({heart['volume_ml']:.0f} ml, "
            "blue), which is used."
        )
    level = record.get("check", {}).get("level")
    use = f"Samples over images: {level:.2f}." if level else "This sets the scale of every Ki."
    return " ".join([*sentences, "Outlines must lie in blood.", use])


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
    if resolved.pool:
        parts = [part for part in (resolved.bolus, resolved.pool) if part]
        aorta = np.hstack([[part.time_min, part.activity_bq_ml / 1000] for part in parts])
        has_heart = resolved.record["aorta"]["heart"]
        axes.plot(*aorta, "x", color=ORANGE, label=f"{'Heart' if has_heart else 'Aorta'}, as plasma")
        lowest = min(lowest, aorta[1, aorta[0] >= start_min].min(initial=np.inf))
    axes.set(xlabel="Time after injection (min)", ylabel="Plasma (kBq/ml)", yscale="log", xlim=(-1, end_min + 1))
    axes.set_ylim(max(0.6 * lowest, 1e-3 * curve.max()), 1.4 * curve.max())
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper right", labelspacing=0.25)


def draw_aorta(page: Page, x: float, y: float, width: float, blood: ImageBlood, fitted: Study) -> None:
    """The sampled voxels, on the mean of the first fitted passes. The heart's pool, if used, gets two of the planes."""
    grid, side = fitted.grid, (width - 4) / 3
    aorta = to_index(blood.curve.points_mm, grid).round().astype(int)
    pool = aorta if blood.heart_mm is None else to_index(blood.heart_mm, grid).round().astype(int)
    outlines = {ORANGE: aorta} if pool is aorta else {ORANGE: aorta, BLUE: pool}
    reach = np.round(_AROUND_MM / np.array(grid.spacing_mm)).astype(int)
    top = 2 * max(float(np.median(blood.curve.activity_bq_ml[:_PASSES_SHOWN])), 1.0)
    passes = SelectedFrames(fitted.frames, range(_PASSES_SHOWN))
    for view, name, voxels in ((AXIAL, "Transverse", pool), (CORONAL, "Coronal", pool), (SAGITTAL, "Sagittal", aorta)):
        middle = voxels[np.linalg.norm((voxels - np.median(voxels, axis=0)) * grid.spacing_mm, axis=1).argmin()]
        low, high = np.maximum(middle - reach, 0), np.minimum(middle + reach + 1, grid.shape)
        plane = int(np.argwhere(upright(_marked(middle[None], low, high), grid))[0, view])
        axes = page.axes(x + view * (side + 2), y, side, side)
        volume = upright(passes.block(*map(slice, low, high)).mean(axis=0), grid)
        show(axes, volume.take(plane, view), grid, view, top)
        for colour, outlined in outlines.items():
            outline = upright(_marked(outlined, low, high), grid).take(plane, view)
            if min(outline.shape) > 1 and outline.any():
                axes.contour(outline, [0.5], colors=colour, linewidths=0.6)
        axes.set_title(name)


def _marked(voxels: Voxels, low: Voxels, high: Voxels) -> Mask:
    """A box from `low` to `high`, true at the voxels."""
    box = np.zeros(high - low, bool)
    box[tuple((voxels[((voxels >= low) & (voxels < high)).all(axis=1)] - low).T)] = True
    return box
