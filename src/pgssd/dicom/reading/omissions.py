"""What the reader left out that the verdict must tell of, because it may have been part of the dynamic study."""

from collections.abc import Iterator, Sequence

import numpy as np

from pgssd.dicom.elements import number, text
from pgssd.dicom.reading.passes import Passes
from pgssd.dicom.reading.scan import Scan
from pgssd.dicom.reading.selection import NOT_CHOSEN, Selection, is_labelled_summed
from pgssd.dicom.reading.stacks import NO_PASSES, LeftOut, Stack, stated_starts
from pgssd.dicom.times import TOLERANCE_S, nearest_day

_NEAR_S = 600.0
_LIKE_DURATION = 1.5
_SLICES_KEPT = 0.95


def omissions(
    scan: Scan, stacks: Sequence[Stack], unfit: Sequence[LeftOut], selection: Selection, passes: Passes
) -> Iterator[str]:
    if lost := len(scan.lost):
        yield f"{lost} PET file(s) are truncated or damaged, and are not used. Export the study again."
    if closed := scan.other_files["cannot be opened"]:
        yield f"{closed} file(s) of the input cannot be opened, and are not used. Check their permissions."
    for pass_number, flaw in passes.flaws.items():
        yield f"Pass {pass_number} {flaw}, and is left out."
    slices, most = passes.grid.shape[0], max(np.fmax(one.stated_slices, len(one.columns)) for one in selection.passes)
    if slices < _SLICES_KEPT * most:
        yield f"Of {most:.0f} slices, only the {slices} that every pass has are used. Check that the export is whole."
    for stack in selection.passes:
        if stack.volumes > 1 and (frames := number(text(stack.header, "NumberOfTimeSlices"))) > stack.volumes:
            yield f"Series {stack.number} has {stack.volumes} of its {frames:.0f} frames in the folder."
    for group, others in ((unfit, stacks), (selection.left_out, selection.passes + selection.early_bed)):
        for one in group:
            if _may_be_a_pass(one, selection.passes, others):
                series = text(one.header, "SeriesNumber")
                yield f"Series {series} looks like a pass, and is left out: {one.reason}. Export it like the others."


def _may_be_a_pass(series: LeftOut, passes: Sequence[Stack], others: Sequence[Stack]) -> bool:
    """Whether it was scanned like the passes and next to them, at a time that none of the `others` shows."""
    if series.reason in (NOT_CHOSEN, *NO_PASSES) or is_labelled_summed(series.header):
        return False
    if text(series.header, "StudyInstanceUID") != text(passes[0].header, "StudyInstanceUID"):
        return False
    starts_s = nearest_day(stated_starts(series.members), passes[0].start_s)
    shown = [(starts_s >= one.start_s - TOLERANCE_S) & (starts_s < one.end_s - TOLERANCE_S) for one in others]
    own = ~np.any(shown, axis=0) & (starts_s > passes[0].start_s - _NEAR_S) & (starts_s < passes[-1].end_s + _NEAR_S)
    frame_s = np.median([number(image.tags["ActualFrameDuration"]) / 1000 for image in series.members])
    like = any(1 / _LIKE_DURATION < frame_s / one.frame_s < _LIKE_DURATION for one in passes)
    repeats = len({image.tags["ImagePositionPatient"] for image in series.members}) < series.images
    same_series = text(series.header, "SeriesInstanceUID") in {text(one.header, "SeriesInstanceUID") for one in passes}
    return own.mean() > 0.5 and (same_series or (like and (repeats or passes[0].volumes == 1)))
