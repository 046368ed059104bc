"""The page that stands alone: the verdict, the maps, and the evidence for them."""

from collections.abc import Sequence
from typing import Any

from pgssd.pipeline.stages import Fit
from pgssd.report.check_panels import draw_motion, draw_self_check, spans
from pgssd.report.input_panels import aorta_finding, draw_aorta, draw_input, input_finding
from pgssd.report.page import BOTTOM, LEFT, LINE, PALE, RIGHT, TOP, Page, wrap
from pgssd.report.views import Projection, draw_projections, project, scale_top
from pgssd.study.body import bounding_box
from pgssd.study.frames import SelectedFrames

MAX_REASON_LINES = 14
_SUV_TOP, _KI_TOP_PER_MIN = 8.0, 0.03
_VERDICT_COLOURS = {"pass": "#1b7837", "warn": "#b86e00", "fail": "#b2182b"}
_MIDDLE, _INPUT_Y, _CHECKS_Y = 108.0, BOTTOM - 96, BOTTOM - 41


def first_page(fit: Fit, record: dict[str, Any]) -> Page:
    page, kinetics = Page(), fit.denoised.kinetics
    fitted, (start_min, end_min) = kinetics.passes.fitted, kinetics.passes.window_min
    y = _draw_verdict(page, record["verdict"], [*record["failures"], *record["warnings"]]) + 4.5
    denoiser = fit.denoised.denoiser.description if fit.denoised.changed else "none, every series is not denoised"
    page.text(
        LEFT,
        y,
        f"Fitted: passes {spans(fitted.pass_numbers)} of {record['input']['passes']}, {start_min:.0f}-{end_min:.0f} "
        f"min. Denoiser: {denoiser}. Maximum projections:",
    )
    draw_projections(page, y + 6, _INPUT_Y - y - 13, fitted.grid, _projections(fit))

    page.heading(LEFT, _INPUT_Y, "Input function")
    page.lines(LEFT, _INPUT_Y + 4.5, wrap(input_finding(kinetics.input), 92))
    draw_input(page.axes(LEFT + 11, _INPUT_Y + 11, 74, 31), kinetics.input, start_min, end_min)
    page.heading(_MIDDLE, _INPUT_Y, "Blood in the images")
    page.lines(_MIDDLE, _INPUT_Y + 4.5, wrap(aorta_finding(record["input_function"]), 90))
    if kinetics.input.aorta:
        draw_aorta(page, _MIDDLE, _INPUT_Y + 16.5, RIGHT - _MIDDLE, kinetics.input.aorta, fitted)
    draw_motion(page, LEFT, _CHECKS_Y, record["motion"])
    draw_self_check(page, _MIDDLE, _CHECKS_Y, fit.denoised.check)
    return page


def reason_lines(reasons: Sequence[str]) -> list[str]:
    return [f"{'   ' if index else '• '}{line}" for reason in reasons for index, line in enumerate(wrap(reason, 156))]


def _draw_verdict(page: Page, verdict: str, reasons: Sequence[str]) -> float:
    lines = reason_lines(reasons) or ["No check found anything wrong. Look at the aorta and the input curve below."]
    if len(lines) > MAX_REASON_LINES:
        lines[MAX_REASON_LINES - 1 :] = ["… The record at the end of this report has all the reasons."]
    height = max(len(lines) * LINE + 3, 10)
    page.fill(LEFT, TOP, 24, height, _VERDICT_COLOURS[verdict])
    page.fill(LEFT + 24, TOP, RIGHT - LEFT - 24, height, PALE)
    page.text(LEFT + 12, TOP + height / 2 + 1.8, verdict.upper(), ha="center", size=14, weight="bold", color="white")
    page.lines(LEFT + 26, TOP + (height - len(lines) * LINE) / 2 + 2.6, lines)
    return TOP + height


def _projections(fit: Fit) -> list[Projection]:
    fitted = fit.denoised.kinetics.passes.fitted
    box, grid, suv = bounding_box(fitted.survey.body, margin=4), fitted.grid, fitted.suv_per_bq_ml
    last = SelectedFrames(fitted.frames, [len(fitted.pass_numbers) - 1]).block(*box)[0]
    body = fitted.survey.body
    when = f"pass {fitted.pass_numbers[-1]} at {fitted.middle_min[-1].mean():.0f} min"
    title, unit = (f"SUV, {when}", "SUV (g/ml), not denoised") if suv else (f"Activity, {when}", "kBq/ml (no SUV)")
    scale = suv or 1e-3
    top = scale * scale_top(last[body[box]], _SUV_TOP / fitted.nominal_suv_per_bq_ml)
    ki_top = scale_top(fit.maps.ki_per_min[body], _KI_TOP_PER_MIN)
    titles = ("Conventional Ki", "Denoised Ki" if fit.denoised.changed else "Ki, not denoised")
    return [
        Projection(title, project(last, grid) * scale, top, unit),
        *(
            Projection(title, project(maps.ki_per_min[box], grid), ki_top, "Ki (ml/min/ml)")
            for title, maps in zip(titles, (fit.conventional, fit.maps), strict=True)
        ),
    ]
