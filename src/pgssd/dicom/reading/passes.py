"""Images sorted into passes on one grid: at each position, the nth image in time is pass n."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pgssd.dicom.elements import number, text
from pgssd.dicom.reading.selection import BED_FRACTION
from pgssd.dicom.reading.stacks import (
    SAME_POSITION_MM,
    Slice,
    Stack,
    by_position,
    corner_mm,
    orientation,
    pixel_spacing_mm,
)
from pgssd.dicom.times import TOLERANCE_S, clock_text
from pgssd.errors import Refusal
from pgssd.study.grid import Grid
from pgssd.study.limits import require_size, require_spacing

Columns = list[list[Slice]]


@dataclass(frozen=True, eq=False)
class Passes:
    """The slices of each pass by its number. `flaws` says what is wrong with a pass, which then may lack slices."""

    grid: Grid
    slices: dict[int, list[Slice]]
    flaws: dict[int, str]


def common_columns(stacks: Sequence[Stack]) -> Columns:
    """The images of these series by position. Complete passes of unequal length are cut to the range they share."""
    for stack in stacks:
        if stack.problem:
            raise stack.problem
    low_mm, high_mm = max(one.positions_mm[0] for one in stacks), min(one.positions_mm[-1] for one in stacks)
    complete = all(stack.stated_slices == len(stack.columns) for stack in stacks)
    if not complete or high_mm - low_mm < BED_FRACTION * max(np.ptp(stack.positions_mm) for stack in stacks):
        low_mm, high_mm = -math.inf, math.inf
    slices = (one for stack in stacks for one in stack.slices)
    return by_position(
        one for one in slices if low_mm - SAME_POSITION_MM <= one.position_mm <= high_mm + SAME_POSITION_MM
    )


def split_early_bed(columns: Columns) -> tuple[Columns, Columns]:
    """The passes, and the frames of one bed that precede them in the same series."""
    first_pass_s = min(columns[0][0].start_s, columns[-1][0].start_s)
    counts = [sum(one.start_s + one.duration_s / 2 < first_pass_s for one in column) for column in columns]
    early = [column[:count] for column, count in zip(columns, counts, strict=True) if count]
    if not early or len(early) > BED_FRACTION * len(columns) or min(map(len, early)) < 2:
        return columns, []
    return [column[count:] for column, count in zip(columns, counts, strict=True) if column[count:]], early


def arrange(columns: Columns, noun: str = "pass") -> Passes:
    count = max(map(len, columns))
    require_size(count, (len(columns), *columns[0][0].image.shape))
    grid = _grid(columns)
    complete = np.array([index for index, column in enumerate(columns) if len(column) == count])
    slices: dict[int, list[Slice]] = {number: [] for number in range(1, count + 1)}
    flaws: dict[int, str] = {}
    for index, column in enumerate(columns):
        place = f"z = {corner_mm(column[0].image)[2]:.1f} mm"
        present = dict(enumerate(column, 1))
        if len(column) < count:
            present = _match(column, columns[complete[np.abs(complete - index).argmin()]])
        for pass_number, row in slices.items():
            if (one := present.get(pass_number)) is None:
                flaws.setdefault(pass_number, f"has no image at {place} ({len(column)} of the {count} have one)")
                continue
            row.append(one)
            if one.image.defect:
                flaws.setdefault(pass_number, f"has an image at {place} that {one.image.defect}")
        for (earlier_number, earlier), (later_number, later) in pairwise(present.items()):
            if later.start_s < earlier.end_s - TOLERANCE_S:
                raise Refusal(
                    f"The headers hold conflicting times: at {place}, {noun} {later_number} starts at "
                    f"{clock_text(later.start_s)}, before {noun} {earlier_number} ends at {clock_text(earlier.end_s)}. "
                    "Export frames that do not overlap, or choose the series of one reconstruction with --series."
                )
    return Passes(grid, slices, dict(sorted(flaws.items())))


def _match(column: list[Slice], neighbour: list[Slice]) -> dict[int, Slice]:
    """The passes of the images at a position that lacks some, from their times and those of a complete position."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and complete studies do without it

    gaps_s = np.subtract.outer([one.start_s for one in column], [one.start_s for one in neighbour])
    return {int(index) + 1: one for one, index in zip(column, linear_sum_assignment(gaps_s**2)[1], strict=True)}


def _grid(columns: Columns) -> Grid:
    first = columns[0][0].image
    positions_mm = np.array([column[0].position_mm for column in columns])
    steps_mm = np.diff(positions_mm)
    spacing_mm = float(steps_mm.mean()) if steps_mm.size else number(text(first.header, "SliceThickness"), 1)
    row_mm, column_mm = pixel_spacing_mm(first)
    x, y, z = corner_mm(first)
    grid = Grid((len(columns), *first.shape), (spacing_mm, row_mm, column_mm), (x, y, z), orientation(first))
    regular_mm = grid.position_mm(np.outer(np.arange(len(columns), dtype=float), (1, 0, 0)))
    stated_mm = [corner_mm(one.image) for column in columns for one in column]
    errors_mm = stated_mm - np.repeat(regular_mm, list(map(len, columns)), axis=0)
    along_mm, *across_mm = np.abs(errors_mm @ grid.directions.T).max(axis=0)
    if along_mm > max(SAME_POSITION_MM, 0.1 * spacing_mm):
        worst = np.abs(steps_mm - np.median(steps_mm)).argmax()
        low_mm, high_mm = (corner_mm(column[0].image)[2] for column in columns[worst : worst + 2])
        raise Refusal(
            f"The slices are not evenly spaced: z = {low_mm:.1f} mm is followed by {high_mm:.1f} mm, where the usual "
            f"step is {np.median(steps_mm):.2f} mm. Export every slice again, with all passes on the same positions."
        )
    if max(across_mm) > 2 * SAME_POSITION_MM:
        raise Refusal(
            f"The slices are shifted against each other by up to {max(across_mm):.1f} mm within their plane. "
            "Export the scanner's own reconstruction, without reslicing."
        )
    if steps_mm.size:
        require_spacing([spacing_mm], "the steps of ImagePositionPatient")
    return grid
