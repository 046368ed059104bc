"""The motion by pass, and the self-check."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pgssd.models.self_check import MAX_LOSS, SelfCheck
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
    if not check.judged:
        page.text(x, y + 4.5, "It judges networks, and this job used none.")
        return
    finding = "No pass could be held out."
    if check.held_out_ratio is not None:
        finding = (
            f"On passes that it was not shown, its squared error is {check.held_out_ratio:.2f} times the conventional "
            "fit's. Below 1 is better."
        )
    page.lines(x, y + 4.5, wrap(finding, 90))
    if check.recovery:
        _draw_recovery(page.axes(x + 14, y + 11, 74, 23), check)


def _draw_recovery(axes: Axes, check: SelfCheck) -> None:
    names, percent = list(check.recovery), [100 * value for value in check.recovery.values()]
    errors = [100 * check.record["recovery_standard_error"][name] for name in names]
    axes.axvspan(100 * (1 - MAX_LOSS), 100 * (1 + MAX_LOSS), color=PALE)
    axes.axvline(100, color=GREY, linewidth=0.5)
    axes.errorbar(percent, names, xerr=errors, fmt="o", color=BLUE if check.accepted else ORANGE)
    for name, value in zip(names, percent, strict=True):
        axes.annotate(f"{value:.0f}%", (value, name), (4, 3), textcoords="offset points")
    axes.set(xlim=(min(60, min(percent) - 8), max(120, max(percent) + 8)), ylim=(-0.4, len(names) - 0.3))
    axes.set_xlabel("Virtual lesions' Ki kept (%; shaded: required over 1 ml)")


def spans(numbers: Sequence[int]) -> str:
    """Ascending numbers with their runs shortened: 1-4, 7."""
    firsts, lasts = ([n for n in numbers if n + step not in numbers] for step in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
