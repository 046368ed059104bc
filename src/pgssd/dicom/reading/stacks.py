"""The PET series of a folder that could be part of a dynamic study, each sorted by position and time."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pgssd.dicom.elements import number, numbers, terms, text
from pgssd.dicom.options import ReadOptions
from pgssd.dicom.provenance import is_own_result
from pgssd.dicom.reading.clock import Clock, read_clock, stated_times
from pgssd.dicom.reading.pixels import Decoder
from pgssd.dicom.reading.scan import Image
from pgssd.dicom.reading.tracer import Tracer
from pgssd.dicom.reading.units import unconvertible
from pgssd.dicom.times import clock_text, nearest_day
from pgssd.errors import Refusal
from pgssd.study.limits import require_spacing

MAX_MATRIX = 1024
SAME_POSITION_MM = 0.3
SAME_COSINE = 1e-3

NO_PASSES = _OWN_RESULT, _A_PROJECTION, _TRANSMISSION = (
    "it is an earlier result of pgssd",
    "it is a projection",
    "it is a transmission scan",
)
"""Reasons to leave out a series that cannot have been meant as a pass."""

_SAME_START_S = 0.01
_PROJECTION = re.compile(r"PROJECTION|\bMIP\b|MAX_IP")


@dataclass(frozen=True, eq=False, slots=True)
class Slice:
    """An image with its place along the slice normal and in time. Its other times are at `index` in `clock`."""

    image: Image
    position_mm: float
    start_s: float
    duration_s: float
    clock: Clock | None
    index: int

    @property
    def end_s(self) -> float:
        return self.start_s + self.duration_s


def by_position(slices: Iterable[Slice]) -> list[list[Slice]]:
    """The images at each position in time order, with positions ascending."""
    columns: list[list[Slice]] = []
    for one in sorted(slices, key=lambda one: one.position_mm):
        if not columns or one.position_mm - columns[-1][0].position_mm > SAME_POSITION_MM:
            columns.append([])
        columns[-1].append(one)
    return [sorted(column, key=lambda one: one.start_s) for column in columns]


def series_name(header: Dataset) -> str:
    description = text(header, "SeriesDescription")
    return f"Series {text(header, 'SeriesNumber') or 'without a number'}" + (f' "{description}"' if description else "")


@dataclass(frozen=True, eq=False)
class Stack:
    """One series. `problem` is raised only if the series is used; its times are then a rough guess."""

    columns: list[list[Slice]]
    copies: int
    problem: Refusal | None

    @property
    def first(self) -> Slice:
        return self.columns[0][0]

    @property
    def header(self) -> Dataset:
        return self.first.image.header

    @property
    def name(self) -> str:
        return series_name(self.header)

    @cached_property
    def number(self) -> int:
        return int(number(text(self.header, "SeriesNumber"), 0))

    @cached_property
    def slices(self) -> list[Slice]:
        return [one for column in self.columns for one in column]

    @cached_property
    def volumes(self) -> int:
        return max(map(len, self.columns))

    @cached_property
    def positions_mm(self) -> NDArray[np.float64]:
        return np.array([column[0].position_mm for column in self.columns])

    @cached_property
    def stated_slices(self) -> float:
        return number(text(self.header, "NumberOfSlices"))

    @cached_property
    def frame_s(self) -> float:
        return float(np.median([one.duration_s for one in self.slices]))

    @cached_property
    def start_s(self) -> float:
        return min(one.start_s for one in self.slices)

    @cached_property
    def end_s(self) -> float:
        return max(one.end_s for one in self.slices)

    def shared_range_mm(self, other: "Stack") -> tuple[float, float]:
        """The positions that both cover. The first exceeds the second if there are none."""
        return max(self.positions_mm[0], other.positions_mm[0]), min(self.positions_mm[-1], other.positions_mm[-1])

    def overlaps(self, other: "Stack") -> bool:
        """Whether both show the same place at the same time, as two reconstructions of one acquisition do."""
        low_mm, high_mm = self.shared_range_mm(other)
        if low_mm > high_mm + SAME_POSITION_MM or self.start_s >= other.end_s or other.start_s >= self.end_s:
            return False
        own, others = (
            stack.columns[np.abs(stack.positions_mm - (low_mm + high_mm) / 2).argmin()] for stack in (self, other)
        )
        return any(
            min(a.end_s, b.end_s) - max(a.start_s, b.start_s) > min(a.duration_s, b.duration_s) / 2
            for a in own
            for b in others
        )


@dataclass(frozen=True)
class LeftOut:
    """Images that are not used, and why."""

    members: Sequence[Image]
    reason: str
    copies: int = 0

    @property
    def header(self) -> Dataset:
        return self.members[0].header

    @property
    def images(self) -> int:
        return len(self.members) + self.copies


def find_stacks(images: Sequence[Image], options: ReadOptions) -> tuple[list[Stack], list[LeftOut]]:
    """The series of attenuation-corrected cross-sections in a known unit, by series number, and the others."""
    facts = {
        id(header): (text(header, "StudyInstanceUID"), text(header, "SeriesInstanceUID"), text(header, "Units").upper())
        for header in distinct_headers(images)
    }
    unfit = {id(header): _unfit(header) for header in distinct_headers(images)}
    groups: dict[tuple[str, str, str | None], list[Image]] = defaultdict(list)
    for image in images:
        study, series, units = facts[id(image.header)]
        groups[study, series, unfit[id(image.header)] or unconvertible(image, units) or _unplaced(image)].append(image)

    scan_s: dict[str, float] = defaultdict(lambda: -math.inf)
    for (study, _, reason), group in groups.items():
        if not reason:
            # A date that went stale at midnight is too early, so the latest is sound.
            scan_s[study] = np.fmax.reduce(stated_starts(group), initial=scan_s[study])
    stacks, left_out, decoder = [], [], Decoder()
    for (study, _, reason), group in groups.items():
        if reason := reason or _rotating(group):
            left_out.append(LeftOut(group, reason))
        else:
            stacks.append(_stack(group, float(np.nan_to_num(scan_s[study], neginf=0)), options, decoder))
    return sorted(stacks, key=lambda stack: stack.number), left_out


def distinct_headers(images: Iterable[Image]) -> list[Dataset]:
    return list({id(image.header): image.header for image in images}.values())


def orientation(image: Image) -> tuple[float, ...]:
    return numbers(image.tags["ImageOrientationPatient"], 6)


def corner_mm(image: Image) -> tuple[float, ...]:
    return numbers(image.tags["ImagePositionPatient"], 3)


def pixel_spacing_mm(image: Image) -> tuple[float, ...]:
    return numbers(image.tags["PixelSpacing"], 2)


def _unfit(header: Dataset) -> str | None:
    kind = " ".join(text(header, key) for key in ("SeriesType", "ImageType", "VolumeBasedCalculationTechnique")).upper()
    corrections = terms(header, "CorrectedImage")
    if is_own_result(header):
        return _OWN_RESULT
    if _PROJECTION.search(kind):
        return _A_PROJECTION
    if re.search(r"(?<![A-Z])GATED", kind):
        return "it is gated"
    if text(header, "CountsSource").upper() == "TRANSMISSION":
        return _TRANSMISSION
    if corrections and "ATTN" not in corrections:
        return "it is not corrected for attenuation"
    return None


def _unplaced(image: Image) -> str | None:
    spacing_mm, cosines = pixel_spacing_mm(image), orientation(image)
    placed = spacing_mm[0] > 0 and spacing_mm[1] > 0 and abs(math.hypot(*cosines) ** 2 - 2) < 0.01
    return None if placed and not math.isnan(sum(corner_mm(image))) else "it has no position, orientation or spacing"


def _rotating(images: Sequence[Image]) -> str | None:
    """A rotating projection that is not labelled as one shows itself by its many orientations."""
    views = {tuple(np.round(cosines, 2)) for cosines in set(map(orientation, images))}
    return _A_PROJECTION if len(views) > max(2, len(images) / 2) else None


def stated_starts(images: Sequence[Image]) -> NDArray[np.float64]:
    acquisition_s = stated_times(images, "Acquisition")
    return np.where(np.isnan(acquisition_s), stated_times(images, "Series"), acquisition_s)


def _stack(images: list[Image], scan_s: float, options: ReadOptions, decoder: Decoder) -> Stack:
    name, first = series_name(images[0].header), images[0]
    normal = np.cross(*np.reshape(orientation(first), (2, 3)))
    positions_mm = np.array([corner_mm(image) for image in images]) @ normal

    def slices(start_s: NDArray[np.float64], duration_s: NDArray[np.float64], clock: Clock | None) -> list[Slice]:
        rows = zip(images, positions_mm.tolist(), start_s.tolist(), duration_s.tolist(), strict=True)
        return [Slice(*row, clock, index) for index, row in enumerate(rows)]

    try:
        _require_uniform(name, images)
        clock = read_clock(name, images, Tracer.from_header(first.header, scan_s), scan_s, options)
        columns = by_position(slices(clock.start_s, clock.duration_s, clock))
        columns = [_without_copies(name, column, decoder) for column in columns]
        return Stack(columns, len(images) - sum(map(len, columns)), None)
    except Refusal as problem:
        start_s = np.nan_to_num(nearest_day(stated_starts(images), scan_s), nan=scan_s)
        duration_s = np.array([max(number(image.tags["ActualFrameDuration"], 0) / 1000, 1) for image in images])
        return Stack(by_position(slices(start_s, duration_s, None)), 0, problem)


def _require_uniform(name: str, images: Sequence[Image]) -> None:
    shapes, headers = {image.shape for image in images}, distinct_headers(images)
    if not all(0 < size <= MAX_MATRIX for shape in shapes for size in shape):
        rows, columns = max(shapes)
        raise Refusal(
            f"{name} has a matrix of {rows} x {columns}, and the limit is {MAX_MATRIX} x {MAX_MATRIX}. "
            "Reconstruct it on a smaller matrix."
        )
    require_spacing(pixel_spacing_mm(images[0]), f"the PixelSpacing of {name}")
    spacings_mm = np.array(list(set(map(pixel_spacing_mm, images))))
    differences = {
        "matrix": len(shapes) > 1,
        "pixel spacing": np.ptp(spacings_mm, axis=0).max() * max(images[0].shape) > SAME_POSITION_MM,
        "orientation": np.ptp(list(set(map(orientation, images))), axis=0).max() > SAME_COSINE,
        "frame of reference": len({text(header, "FrameOfReferenceUID") for header in headers} - {""}) > 1,
        "DecayCorrection": len({text(header, "DecayCorrection") for header in headers}) > 1,
    }
    for what, differs in differences.items():
        if differs:
            raise Refusal(f"The images of {name} differ in their {what}. Export the series again from the scanner.")


def _without_copies(name: str, column: list[Slice], decoder: Decoder) -> list[Slice]:
    """One image for each time. An intact copy stands in for a damaged one."""
    kept = column[:1]
    for one in column[1:]:
        if one.start_s - kept[-1].start_s > _SAME_START_S:
            kept.append(one)
        elif kept[-1].image.defect:
            kept[-1] = one
        elif not (one.image.defect or decoder.same(kept[-1].image, one.image)):
            raise Refusal(
                f"{name} has two different images at z = {corner_mm(one.image)[2]:.1f} mm that both start at "
                f"{clock_text(one.start_s)}. Export it again into an empty folder, with its times retained."
            )
    return kept
