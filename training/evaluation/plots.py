"""The paper's figures."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from pgssd.training.evaluation.comparison import CONVENTIONAL, TRUTH

_COLUMNS = 5


def plot_liver(liver: DataFrame, folder: Path) -> None:
    figure = Figure(figsize=(12, 5), layout="constrained")
    for axes, (frames, rows) in zip(figure.subplots(1, 2, sharey=True), liver.groupby("frames"), strict=True):
        axes.set_prop_cycle(color=colormaps["tab20"](np.arange(20)))
        for method, curve in rows.groupby("method", sort=False):
            axes.plot(curve.groupby("frame").nstd.mean(), marker=".", label=method)
        axes.set(
            title=f"{frames} frames, simulated", xlabel="Frame", ylabel="Liver NSTD", ylim=(0, 1.05 * liver.nstd.max())
        )
    figure.legend(handles=axes.get_lines(), loc="outside right upper")
    figure.savefig(folder / "liver-nstd.png")


def plot_agreement(lesions: DataFrame, folder: Path) -> None:
    """Correlation and Bland-Altman plots of lesion Ki, against the 14-frame conventional Ki and against the truth."""
    conventional = lesions[(lesions.method == CONVENTIONAL) & (lesions.frames == 14)].set_index(["case", "lesion"]).ki
    lesions = lesions.join(conventional.rename("conventional"), on=["case", "lesion"])
    lesions = lesions[lesions.method != TRUTH].rename(columns={"true_ki": "truth"})
    for frames, rows in lesions.groupby("frames"):
        for reference, label in (("conventional", "14-frame conventional Ki"), ("truth", "true Ki")):
            stem, title = f"{frames}-frames-against-{reference}", f"Lesion Ki (1/min), {frames} frames, simulated"
            for axes, name, one in _panels(rows, folder / f"correlation-{stem}.png", title, label, "Ki"):
                axes.plot(one[reference], one.ki, ".", markersize=3)
                axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
                axes.set_title(f"{name}\nR² = {one.ki.corr(one[reference]) ** 2:.4f}", fontsize=9)
            path = folder / f"bland-altman-{stem}.png"
            for axes, name, one in _panels(rows, path, title, f"Mean of Ki and {label}", f"Ki less {label}"):
                difference = one.ki - one[reference]
                mean, limit = difference.mean(), 1.96 * difference.std()
                axes.plot((one.ki + one[reference]) / 2, difference, ".", markersize=3)
                for level, style in ((mean, "-"), (mean - limit, ":"), (mean + limit, ":")):
                    axes.axhline(level, color="black", linewidth=0.6, linestyle=style)
                axes.set_title(f"{name}\n{mean:+.5f} ± {limit:.5f}", fontsize=9)


def _panels(rows: DataFrame, path: Path, title: str, across: str, up: str) -> Iterator[tuple[Axes, str, DataFrame]]:
    """A panel per method. The figure is saved after the last."""
    methods = rows.groupby("method", sort=False)
    lines = math.ceil(len(methods) / _COLUMNS)
    figure = Figure(figsize=(2.8 * _COLUMNS, 2.7 * lines + 0.6), layout="constrained")
    panels = list(figure.subplots(lines, _COLUMNS, sharex=True, sharey=True, squeeze=False).flat)
    for axes, (name, one) in zip(panels, methods, strict=False):
        yield axes, name, one
    for axes in panels[len(methods) :]:
        axes.set_visible(False)
    figure.suptitle(title)
    figure.supxlabel(across)
    figure.supylabel(up)
    figure.savefig(path)
