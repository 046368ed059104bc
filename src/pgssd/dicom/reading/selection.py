"""Which series make up the study: its passes, and its early bed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from pydicom import Dataset

from pgssd.dicom.elements import text
from pgssd.dicom.reading.pixels import Decoder
from pgssd.dicom.reading.stacks import (
    SAME_COSINE,
    SAME_POSITION_MM,
    LeftOut,
    Stack,
    corner_mm,
    distinct_headers,
    orientation,
    pixel_spacing_mm,
)
from pgssd.dicom.times import TOLERANCE_S
from pgssd.errors import Refusal
from pgssd.study import MIN_PASSES

MAX_SERIES = 1024
NOT_CHOSEN = "it is not chosen by --series"
BED_FRACTION = 0.7
"""An early bed covers at most this much of a pass's length."""

_SUMMED = re.compile(r"(?<![a-z])(sum(med)?|static|mean|averaged?|avg)(?![a-z])", re.IGNORECASE)

Run = list[Stack]
"""Series of one reconstruction that follow each other in time."""


@dataclass(frozen=True)
class Selection:
    passes: Run
    early_bed: Run
    left_out: list[LeftOut]


def select(stacks: Sequence[Stack], series: str | None) -> Selection:
    """Choose among at least one series. `series` is the user's choice."""
    headers = distinct_headers(one.image for stack in stacks for one in stack.slices)
    if len(patients := {text(header, "PatientID") or text(header, "PatientName") for header in headers}) > 1:
        raise Refusal(f"The folder holds PET of {len(patients)} patients. Give each study a folder of its own.")
    if len(stacks) > MAX_SERIES:
        raise Refusal(
            f"The folder holds {len(stacks)} PET series, and the limit is {MAX_SERIES}. Export the dynamic study alone."
        )
    chosen = _matching(stacks, series) if series else list(stacks)
    copies = _copies(chosen)
    runs = _runs([stack for stack in chosen if stack not in copies])
    passes = _main_run(runs)
    others = _runs([stack for stack in stacks if stack not in chosen])
    early_beds = [run for run in runs if _is_early_bed(run, passes)]
    early_beds = early_beds or [run for run in others if _is_early_bed(run, passes)]
    early_bed = max(
        early_beds, key=lambda run: (_volumes(run) > 1, not _difference(run[0], passes[0]), _volumes(run)), default=[]
    )

    def reason(stack: Stack) -> str:
        if stack in copies:
            return "it is a copy of another series"
        if stack not in chosen:
            return NOT_CHOSEN
        if any(stack in run for run in early_beds):
            return "it is another reconstruction of the early bed"
        if _volumes(passes) == 1:
            return "it is another static series; --series chooses one"
        if difference := _difference(stack, passes[0]):
            return f"it is no part of the dynamic series: its {difference} differs"
        if not (_is_summed(stack) or _alike(stack, passes[0])):
            return "it is no part of the dynamic series: its axial range differs"
        return "it is a static or summed series"

    unused = [stack for stack in stacks if stack not in passes + early_bed]
    left_out = [LeftOut([one.image for one in stack.slices], reason(stack), stack.copies) for stack in unused]
    return Selection(passes, early_bed, left_out)


def _matching(stacks: Sequence[Stack], choice: str) -> list[Stack]:
    parts = [part.strip() for part in choice.split(",") if part.strip()]

    def matches(stack: Stack, part: str) -> bool:
        if span := re.fullmatch(r"(\d+)(?:-(\d+))?", part):
            return int(span[1]) <= stack.number <= int(span[2] or span[1])
        return part == text(stack.header, "SeriesInstanceUID") or part.lower() in _description(stack)

    # A whole description is meant as such, although it may be part of another.
    exact = [stack for stack in stacks if _description(stack) == choice.strip().lower() and not choice.isdigit()]
    if chosen := exact or [stack for stack in stacks if any(matches(stack, part) for part in parts)]:
        return chosen
    raise Refusal(f"--series {choice} matches no usable PET series. Choose among: {_listing(_runs(stacks))}.")


def _description(stack: Stack) -> str:
    return text(stack.header, "SeriesDescription").lower()


def _copies(stacks: Sequence[Stack]) -> list[Stack]:
    """The series that repeat an earlier one under new UIDs."""
    decoder = Decoder()

    def same(first: Stack, second: Stack) -> bool:
        if (
            first.start_s != second.start_s
            or len(first.slices) != len(second.slices)
            or first.problem
            or second.problem
        ):
            return False
        return all(
            (a.start_s, a.position_mm) == (b.start_s, b.position_mm)
            and not (a.image.defect or b.image.defect)
            and decoder.same(a.image, b.image)
            for a, b in zip(first.slices, second.slices, strict=True)
        )

    return [stack for index, stack in enumerate(stacks) if any(same(earlier, stack) for earlier in stacks[:index])]


def _difference(first: Stack, second: Stack) -> str | None:
    """What keeps two series from being passes of one reconstruction. A tag that one of them lacks does not."""
    for keyword, what in (
        ("StudyInstanceUID", "study"),
        ("FrameOfReferenceUID", "frame of reference"),
        ("ReconstructionMethod", "reconstruction method"),
        ("ConvolutionKernel", "filter"),
    ):
        if len({re.sub(r"\s", "", text(stack.header, keyword)).lower() for stack in (first, second)} - {""}) > 1:
            return what
    a, b = first.first.image, second.first.image
    if a.shape != b.shape:
        return "matrix"
    if np.abs(np.subtract(pixel_spacing_mm(a), pixel_spacing_mm(b))).max() * max(a.shape) > SAME_POSITION_MM:
        return "pixel spacing"
    if np.abs(np.subtract(orientation(a), orientation(b))).max() > SAME_COSINE:
        return "orientation"
    shift_mm = np.reshape(orientation(a), (2, 3)) @ np.subtract(corner_mm(a), corner_mm(b))
    return "field of view" if np.abs(shift_mm).max() > SAME_POSITION_MM else None


def _length_mm(run: Run) -> float:
    return float(max(stack.positions_mm[-1] for stack in run) - min(stack.positions_mm[0] for stack in run))


def _volumes(run: Run) -> int:
    return sum(stack.volumes for stack in run)


def is_labelled_summed(header: Dataset) -> bool:
    return bool(_SUMMED.search(f"{text(header, 'SeriesDescription')} {text(header, 'ImageType')}"))


def _is_summed(stack: Stack) -> bool:
    return stack.volumes == 1 and is_labelled_summed(stack.header)


def _alike(first: Stack, second: Stack) -> bool:
    """Whether two series could be passes of one scan. One that has lost slices still states how many it had."""
    shorter, longer = sorted(_length_mm([stack]) for stack in (first, second))
    low_mm, high_mm = first.shared_range_mm(second)
    needed_mm = BED_FRACTION * (shorter if first.stated_slices == second.stated_slices else longer)
    same_range = high_mm - low_mm + SAME_POSITION_MM >= needed_mm
    return same_range and _is_summed(first) == _is_summed(second) and not _difference(first, second)


def _runs(stacks: Sequence[Stack]) -> list[Run]:
    """Each series joins the first run that it fits. Long frames go last, so that a sum never displaces its parts."""
    runs: list[Run] = []
    for stack in sorted(stacks, key=lambda one: (one.volumes == 1, round(one.frame_s), -len(one.columns), one.number)):
        for run in runs:
            beside_dynamic = stack.volumes == 1 and run[0].volumes >= MIN_PASSES
            if not beside_dynamic and _alike(stack, run[0]) and not any(map(stack.overlaps, run)):
                run.append(stack)
                break
        else:
            runs.append([stack])
    return [sorted(run, key=lambda stack: stack.start_s) for run in runs]


def _is_early_bed(run: Run, passes: Run) -> bool:
    """Whether `run` is a short stretch of the same body, scanned before the passes with the couch at rest."""
    first = run[0]
    at_rest = _volumes(run) > 1 or (
        len({one.start_s for one in first.slices}) == 1 and not first.stated_slices > len(first.columns)
    )
    return (
        at_rest
        and _difference(first, passes[0]) not in ("study", "frame of reference")
        and _length_mm(run) <= BED_FRACTION * _length_mm(passes)
        and run[-1].end_s <= passes[0].start_s + TOLERANCE_S
    )


def _main_run(runs: list[Run]) -> Run:
    least = min(MIN_PASSES, max(map(_volumes, runs)))
    candidates = [run for run in runs if _volumes(run) >= least]
    candidates = [run for run in candidates if not any(_is_early_bed(run, other) for other in candidates)] or candidates
    passes = max(candidates, key=lambda run: (_length_mm(run), -run[0].number))
    strays = [stack for run in runs if run not in candidates for stack in run if not _is_summed(stack)]
    if least == 1:
        _refuse_unlike_passes(sorted((run[0] for run in runs), key=lambda stack: stack.start_s))
        return passes
    # A second version of one pass is a choice to make. A longer frame over the same time is a sum.
    rivals = [
        [stray]
        for stray in strays
        if any(
            one.volumes == 1 and stray.frame_s < 1.5 * one.frame_s and _alike(stray, one) and stray.overlaps(one)
            for one in passes
        )
    ]
    if len(candidates + rivals) > 1:
        raise Refusal(
            f"The folder holds {len(candidates + rivals)} reconstructions that could be used: "
            f"{_listing(candidates + rivals)}. Choose one with --series."
        )
    for stray in strays:
        between = passes[0].start_s < stray.start_s < passes[-1].start_s
        if (
            between
            and (difference := _difference(stray, passes[0])) != "study"
            and not any(map(stray.overlaps, passes))
        ):
            raise Refusal(
                f"{stray.name} was acquired between the passes, but its {difference or 'axial range'} differs from "
                f"theirs. Export it again like them, or go without it with --series {_numbers(passes)}."
            )
    return passes


def _refuse_unlike_passes(stacks: list[Stack]) -> None:
    """Single volumes in a row that share no grid are a broken dynamic study, and not a static one."""
    studies = {text(stack.header, "StudyInstanceUID") for stack in stacks}
    if len(studies) == 1 and len({round(stack.start_s / 60) for stack in stacks}) >= MIN_PASSES:
        difference = next(filter(None, (_difference(stacks[0], stack) for stack in stacks)), "axial range")
        raise Refusal(
            f"The {len(stacks)} PET series cannot be passes of one scan, since their {difference} differs. "
            "Export all passes from one reconstruction, and keep their UIDs consistent when de-identifying them."
        )


def _numbers(run: Run) -> str:
    """The run as --series takes it."""
    spans = []
    for _, pairs in groupby(enumerate(sorted({stack.number for stack in run})), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(spans)


def _listing(runs: Sequence[Run]) -> str:
    numbers = [_numbers(run) for run in runs]
    return "; ".join(
        f"series {own if numbers.count(own) == 1 else text(run[0].header, 'SeriesInstanceUID')} "
        f'("{text(run[0].header, "SeriesDescription")}", {_volumes(run)} x {len(run[0].columns)} images)'
        for own, run in zip(numbers, runs, strict=True)
    )
