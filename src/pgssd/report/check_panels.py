"""The motion by pass, and the self-check."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pgssd.models.self_check import KI_ONLY_WARNS, MAX_LOSS, SelfCheck
from pgssd.models.virtual_lesions import KI_ONLY, VOLUMES_ML
from pgssd.report.page import BLUE, GREY, ORANGE, PALE, Page, wrap


def draw_motion(page: Page, x: float, y: float, motion: dict[str, Any]) -> None:
    page.heading(x, y, "Motion")
    sizes_mm = {int(number): size for number, size in motion["displacement_mm"].items()}
    if not sizes_mm:
        page.text(x, y + 4.5, "Not measured.")
        return
    if motion["corrected"]:
        finding = f"Passes corrected: {spans(motion['corrected'])}. The attenuation mismatch remains."
    else:
        finding = (
            f"Passes that moved and are not corrected: {spans(motion['moved'])}."
            if motion["moved"]
            else "No pass moved beyond the noise of the measurement."
        )
    page.lines(x, y + 4.5, wrap(finding, 88)[:2])
    axes = page.axes(x + 11, y + 9, 74, 25)
    axes.bar(
        list(sizes_mm), list(sizes_mm.values()), color=[ORANGE if n in motion["moved"] else GREY for n in sizes_mm]
    )
    axes.axhline(motion["threshold_mm"], color="black", linestyle=":", linewidth=0.7)
    axes.set(xlabel="Pass (orange: above the dotted line and the noise)", ylabel="Displacement (mm)")
    axes.set_ylim(0, max(2.5 * motion["threshold_mm"], 1.1 * max(sizes_mm.values())))
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True))
    axes.set_xlim(min(sizes_mm) - 0.7, max(sizes_mm) + 0.7)


def draw_self_check(page: Page, x: float, y: float, check: SelfCheck) -> None:
    outcome = "not run" if not check.judged else "network accepted" if check.accepted else "network rejected"
    page.heading(x, y, f"Self-check: {outcome}")
    if check.judged or check.gain.value:
        page.lines(x, y + 4.5, wrap(str(check.gain), 90))
    if not check.judged:
        page.text(
            x, y + (12 if check.gain.value else 4.5), "It tests lesions only for networks, and this job used none."
        )
    if check.recovery:
        _draw_recovery(page.axes(x + 21, y + 11, 67, 23), check)


def _draw_recovery(axes: Axes, check: SelfCheck) -> None:
    names, percent = list(check.recovery), [100 * value for value in check.recovery.values()]
    errors = [100 * check.record["recovery_standard_error"][name] for name in names]
    labels = ["Clear, in Ki only" if name == KI_ONLY else name for name in names]
    limits = min(60, min(percent) - 8), max(120, max(percent) + 8)
    for row, name in enumerate(names):
        if name == KI_ONLY:
            axes.fill_betweenx([row - 0.5, row + 0.5], 100 * (1 - KI_ONLY_WARNS), limits[1], color=PALE)
        elif VOLUMES_ML[name][0] >= 1:
            axes.fill_betweenx([row - 0.5, row + 0.5], 100 * (1 - MAX_LOSS), 100 * (1 + MAX_LOSS), color=PALE)
        axes.annotate(f"{percent[row]:.0f}%", (percent[row], row), (4, 3), textcoords="offset points")
    axes.axvline(100, color=GREY, linewidth=0.5)
    axes.errorbar(percent, range(len(names)), xerr=errors, fmt="o", color=BLUE if check.accepted else ORANGE)
    axes.set(xlim=limits, ylim=(-0.5, len(names) - 0.2), yticks=range(len(names)), yticklabels=labels)
    axes.set_xlabel("Virtual lesions' Ki kept (%; shaded: expected)")


def spans(numbers: Sequence[int]) -> str:
    """Ascending numbers with their runs shortened: 1-4, 7."""
    firsts, lasts = ([n for n in numbers if n + step not in numbers] for step in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
