"""Whether all of a study has come."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from pgssd.app.service.identity import digest
from pgssd.app.service.outcomes import Basis
from pgssd.dicom.elements import number, quiet_pydicom, text
from pgssd.dicom.reader import Reading
from pgssd.dicom.reading.stacks import Stack
from pgssd.errors import Refusal
from pgssd.settings import Settings

_STEP_SLACK = 0.25


def require_complete(
    folder: Path,
    settings: Settings,
    expected_passes: int | None,
    *,
    last_chance: bool,
    since_break: Collection[str] | None = None,
    known_passes: int = 0,
) -> tuple[Basis, list[str]]:
    """The images that a result would rest on, with warnings, or else a `Refusal` that more images might resolve.

    The counts in the headers can be too high, as after a scan that was cut short, so at the last chance they only warn.
    After a transfer that broke off, the passes must have gone on in order (`since_break`), or their number must be
    vouched for: by the site, the settings, the headers, or an earlier result with `known_passes`.
    """
    with quiet_pydicom():
        reading = Reading(folder, settings, settings.passes)
        reading.require_dynamic()
        study, passes, stacks = reading.study, len(reading.passes.slices), reading.selection.passes
        if expected_passes and passes < expected_passes and not settings.passes:
            raise Refusal(
                f"The study has {passes} passes, and this site expects {expected_passes}. Send the others, or name "
                "the passes to use with --passes."
            )
        study.to_fit(settings.passes, settings.t_star)
        shortfalls = list(_shortfalls(stacks + reading.selection.early_bed))
        if not (expected_passes or settings.passes):
            shortfalls += _skipped_series(stacks)
        if shortfalls and not last_chance:
            raise Refusal(f"{shortfalls[0]} Send the others.")
        stated = len(stacks) == 1 and _stated_frames(stacks[0]) == stacks[0].volumes and not shortfalls
        vouched = expected_passes or settings.passes or stated or passes <= known_passes
        series = {digest(text(stack.header, "SeriesInstanceUID")) for stack in stacks}
        if since_break is not None and not vouched and series.isdisjoint(since_break):
            raise Refusal(
                f"The transfer broke off, and later passes may be missing after the {passes} that came. Send the "
                "study again. If these are all, name them with --passes; a site can give --expected-passes."
            )
    basis = Basis(
        passes,
        blood=False,
        slices=study.grid.shape[0],
        early_frames=len(study.early_bed.pass_numbers) if study.early_bed else 0,
        start_min=round(float(study.start_min.min()), 1),
        end_min=round(float((study.start_min + study.duration_min).max()), 1),
    )
    return basis, [f"This result is from a part of the study. {shortfall}" for shortfall in shortfalls[:1]]


def _stated_frames(stack: Stack) -> float:
    return number(text(stack.header, "NumberOfTimeSlices")) if stack.volumes > 1 else 1


def _skipped_series(stacks: Sequence[Stack]) -> Iterator[str]:
    """Where the passes' times and their series numbers skip the same number of steps. A pause skips only time."""
    if len(stacks) < 3:
        return
    seconds = np.diff([stack.start_s for stack in stacks])
    numbers = np.diff([number(text(stack.header, "SeriesNumber")) for stack in stacks])
    step_s, step = np.median(seconds), np.median(numbers)
    if step_s > 0 and step > 0:
        skips = (numbers >= 2 * step) & (abs(seconds / step_s - numbers / step) < _STEP_SLACK)
        for index in map(int, np.flatnonzero(skips)):
            yield f"A pass is missing between series {stacks[index].number} and {stacks[index + 1].number}."


def _shortfalls(stacks: Sequence[Stack]) -> Iterator[str]:
    for stack in stacks:
        for noun, found, stated in (
            ("slices", len(stack.columns), stack.stated_slices),
            ("frames", stack.volumes, _stated_frames(stack)),
        ):
            if found < stated:
                yield f"Series {stack.number} has {found} of its {stated:.0f} {noun}."
