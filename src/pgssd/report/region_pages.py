"""The Patlak plots and the region table."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from pgssd.regions.measurement import Measured, Values
from pgssd.report.page import BLUE, BOTTOM, GREY, LEFT, LINE, PALE, RIGHT, TOP, Page, shorten
from pgssd.settings import Settings

MAX_PLOTS = 15
_PLOT_COLUMNS, _PLOT_PITCH_MM = 3, (63.0, 49.0)
_NAME_MM = 36.0
_COLUMNS = (
    ("SUV", "mean", "suv_mean", ".2f", 95),
    ("SUV", "max", "suv_max", ".2f", 105),
    ("Ki", "mean", "ki_mean_per_min", ".5f", 118),
    ("Ki mean", "std error", "ki_se_per_min", ".5f", 132),
    ("Input", "error", "ki_input_error", ".5f", 144.5),
    ("Ki", "peak", "ki_peak_per_min", ".5f", 157),
    ("Ki", "max", "ki_max_per_min", ".5f", 169.5),
    ("Intercept", "mean", "intercept_mean", ".3f", 185),
    ("MRGlu", "mean", "mrglu_umol_min_100ml", ".2f", 197),
)


def draw_plots(page: Page, y: float, regions: Sequence[Measured], note: str, *, denoised: bool) -> None:
    page.heading(LEFT, y, "Patlak plots")
    y = page.caption(LEFT, y + 4.5, RIGHT - LEFT, f"{note} Each line has the region's mean Ki and intercept.")
    for index, measured in enumerate(regions):
        row, column = divmod(index, _PLOT_COLUMNS)
        axes = page.axes(LEFT + 12 + column * _PLOT_PITCH_MM[0], y + 4 + row * _PLOT_PITCH_MM[1], 47, 34)
        _draw_plot(axes, measured, denoised)
        if index == 0:
            axes.legend(labelspacing=0.25, handletextpad=0.2)


def _draw_plot(axes: Axes, measured: Measured, denoised: bool) -> None:
    stretched_min = measured.integral_bq_min_ml / measured.plasma_bq_ml
    ends = np.array([0, stretched_min.max()])
    series = [(measured.conventional, GREY, "o", "Conventional"), (measured.denoised, BLUE, ".", "Denoised")]
    for values, colour, marker, name in series[: 1 + denoised]:
        face, ratio = "none" if marker == "o" else colour, values.activity_bq_ml / measured.plasma_bq_ml
        axes.plot(stretched_min, ratio, marker, color=colour, mfc=face, mew=0.6, markersize=4, label=name)
        axes.plot(ends, values.intercept_mean + values.ki_mean_per_min * ends, color=colour, linewidth=0.6)
    axes.set_title(f"{shorten(measured.region.name, _NAME_MM)}, {measured.volume_ml:.1f} ml")
    axes.set(xlabel="∫ plasma / plasma (min)", ylabel="Tissue / plasma", xlim=(0, None))
    axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))
    axes.locator_params(nbins=4)


def plot_page(regions: Sequence[Measured], *, denoised: bool) -> Page:
    page, note = Page(), "The points are each region's means in the fitted passes."
    if len(regions) > MAX_PLOTS:
        note += f" These are the {MAX_PLOTS} with the highest mean Ki; region_curves.csv has all {len(regions)}."
        regions = sorted(regions, key=lambda one: -one.denoised.ki_mean_per_min)[:MAX_PLOTS]
    draw_plots(page, TOP + 4, regions, note, denoised=denoised)
    return page


def table_pages(regions: Sequence[Measured], settings: Settings, last_pass: int, *, denoised: bool) -> Iterator[Page]:
    note = (
        f"Ki is in ml/min/ml and the intercept in ml/ml. SUV is by body weight, in pass {last_pass}. Peak is the "
        "highest mean in a 1 ml sphere centred in the region. The standard error covers noise and what denoising "
        "changed. The input error is half the 95% interval that the input function leaves around the mean Ki. "
        "Neither covers motion or partial volume."
    )
    if settings.glucose:
        note += f" MRGlu is in µmol/min/100 ml, for {settings.glucose:g} mmol/l of glucose and a lumped constant of "
        note += f"{settings.lumped_constant:g}."
    top, height = TOP + 30, (1.4 + denoised) * LINE
    count = int((BOTTOM - top) / height)
    for first in range(0, len(regions), count):
        page = Page()
        page.heading(LEFT, TOP + 4, "Regions" + ", continued" * bool(first))
        page.caption(LEFT, TOP + 8.5, RIGHT - LEFT, note)
        page.text(LEFT + 1, top - 2, "No.  Region", weight="bold")
        page.lines(66, top - 2 - LINE, ("Volume", "ml"), ha="right", weight="bold")
        for upper, lower, _, _, x in _COLUMNS[: None if settings.glucose else -1]:
            page.lines(x, top - 2 - LINE, (upper, lower), ha="right", weight="bold")
        for index, measured in enumerate(regions[first : first + count]):
            y = top + index * height
            if index % 2 == 0:
                page.fill(LEFT, y, RIGHT - LEFT, height, PALE)
            page.text(LEFT + 6, y + LINE, str(measured.region.number), ha="right", color=GREY)
            page.text(LEFT + 7.5, y + LINE, shorten(measured.region.name, _NAME_MM))
            page.text(66, y + LINE, f"{measured.volume_ml:.{2 if measured.volume_ml < 100 else 0}f}", ha="right")
            _draw_row(page, y + LINE, "conventional", measured.conventional, "black")
            if denoised:
                _draw_row(page, y + 2 * LINE, "denoised", measured.denoised, BLUE)
        yield page


def _draw_row(page: Page, y: float, name: str, values: Values, colour: str) -> None:
    page.text(70, y, name, color=colour)
    for *_, field, form, x in _COLUMNS:
        if (value := getattr(values, field)) is not None:
            page.text(x, y, format(value, form), ha="right", color=colour)
