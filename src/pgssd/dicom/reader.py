"""From a folder of DICOM files to a study."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pgssd.dicom.elements import number, quiet_pydicom, terms, text
from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reading.changes import Snapshot
from pgssd.dicom.reading.omissions import omissions
from pgssd.dicom.reading.passes import Columns, Passes, arrange, common_columns, split_early_bed
from pgssd.dicom.reading.pixels import FileFrames, Undecodable
from pgssd.dicom.reading.scan import FolderScan, scan_folder
from pgssd.dicom.reading.selection import Selection, select
from pgssd.dicom.reading.stacks import Slice, corner_mm, distinct_headers, find_stacks
from pgssd.dicom.reading.tracer import Tracer, find_injection, require_named
from pgssd.dicom.reading.units import Unit, find_unit, weight_kg
from pgssd.dicom.source import Source
from pgssd.dicom.times import clock_text, decay_factor, to_datetime
from pgssd.errors import Refusal
from pgssd.runtime.progress import Progress, silent
from pgssd.study import Study
from pgssd.study.tracers import names_fdg, renaming_warnings, tracer_name

NO_OPTIONS = ReadOptions()


def read_study(
    folder: Path | FolderScan,
    options: ReadOptions = NO_OPTIONS,
    *,
    passes: Collection[int] | None = None,
    progress: Progress = silent,
) -> Study:
    """The dynamic study in a folder, with every pass and the early bed. Its pixels stay on disk until asked for.

    `passes` are the passes that the caller will fit. A flawed pass that is not among them is dropped and not refused,
    and the others keep their numbers. A scan that has begun may stand for its folder.
    """
    with quiet_pydicom():
        reading = Reading(folder, options, passes, progress)
        reading.require_dynamic()
        return reading.study


class Reading:
    """The steps of reading a folder. Each is done when first needed, and raises a Refusal if it cannot be."""

    def __init__(
        self,
        folder: Path | FolderScan,
        options: ReadOptions,
        wanted: Collection[int] | None = None,
        progress: Progress = silent,
    ) -> None:
        self.options, self.wanted, self.progress = options, wanted, progress
        self.scan = folder.finish(progress) if isinstance(folder, FolderScan) else scan_folder(folder, progress)
        self.stacks, self.unfit = find_stacks(self.scan.images, options)
        self._units: dict[tuple[object, ...], Unit] = {}

    @cached_property
    def selection(self) -> Selection:
        if self.scan.lost_multi_frame:
            raise Refusal("A multi-frame PET file is truncated or damaged. Export the study again.")
        if self.stacks:
            return select(self.stacks, self.options.series)
        reasons = Counter(one.reason for one in self.unfit)
        found = [f"{count} PET series left out as {reason}" for reason, count in reasons.items()]
        found += [f"{count} file(s) {kind}" for kind, count in self.scan.other_files.items()]
        found += [f"{len(self.scan.damaged)} PET file(s) truncated, damaged or without pixels"] * bool(
            self.scan.damaged
        )
        raise Refusal(
            f"The folder holds no usable PET images ({'; '.join(found) or 'it is empty'}). "
            "Export the attenuation-corrected dynamic PET series, in Bq/ml, as DICOM."
        )

    @cached_property
    def _columns(self) -> tuple[Columns, Columns]:
        columns = common_columns(self.selection.passes)
        early_bed = self.selection.early_bed
        return (columns, common_columns(early_bed)) if early_bed else split_early_bed(columns)

    @cached_property
    def passes(self) -> Passes:
        return arrange(self._columns[0])

    @cached_property
    def early_bed(self) -> Passes | None:
        return arrange(self._columns[1], "early frame") if self._columns[1] else None

    @cached_property
    def _start_s(self) -> float:
        return min(stack.start_s for stack in self.selection.passes + self.selection.early_bed)

    @cached_property
    def _stated_tracers(self) -> dict[int, Tracer]:
        """Each header's account of the injection, by the header's identity."""
        stacks = self.selection.passes + self.selection.early_bed
        headers = distinct_headers(one.image for stack in stacks for one in stack.slices)
        return {id(header): Tracer.from_header(header, self._start_s) for header in headers}

    @cached_property
    def _tracers(self) -> dict[int, Tracer]:
        return {key: one.named(self.options.given_tracer) for key, one in self._stated_tracers.items()}

    @cached_property
    def tracer(self) -> Tracer:
        """The fullest account."""
        return max(
            self._tracers.values(), key=lambda one: (bool(one.name), one.dose_bq > 0, math.isfinite(one.injection_s))
        )

    @cached_property
    def injection(self) -> tuple[float, str]:
        """Its time, and the tag or option behind that."""
        return find_injection(list(self._tracers.values()), self._start_s, self.options.injection_time)

    def require_dynamic(self) -> None:
        stacks = self.selection.passes
        if len(stacks) == 1 and stacks[0].volumes == 1:
            raise Refusal(
                f"The PET is static: {stacks[0].name} has one image at each position, and a Patlak fit needs several "
                "passes over the same positions. Export the dynamic series, or every pass, into the folder."
            )
        require_named(list(self._tracers.values()))

    def unit(self, one: Slice) -> Unit:
        image = one.image
        key = (id(image.header), image.tags["Philips (7053,1000)"], image.tags["Philips (7053,1009)"])
        if key not in self._units:
            self._units[key] = find_unit(image, self._tracers[id(image.header)].dose_bq)
        return self._units[key]

    @cached_property
    def study(self) -> Study:
        flaws = self.passes.flaws
        for pass_number, flaw in flaws.items():
            if self.wanted is None or pass_number in self.wanted or len(flaws) == len(self.passes.slices):
                lost = len(self.scan.lost) + sum(self.scan.other_files[kind] for kind in ("cannot be opened", "empty"))
                raise Refusal(
                    f"Pass {pass_number} {flaw}{f', and {lost} file(s) are truncated or unreadable' * bool(lost)}. "
                    f"Export the study again{', uncompressed' * ('compressed' in flaw)}"
                    f"{', or leave that pass out with --passes' * (len(flaws) < len(self.passes.slices))}."
                )
        early_bed = None
        if self.early_bed:
            for frame, flaw in self.early_bed.flaws.items():
                raise Refusal(f"Frame {frame} of the early bed {flaw}. Export it again, or take it out of the folder.")
            early_bed = self._study(self.early_bed, ())
        intact = {key: row for key, row in self.passes.slices.items() if key not in flaws}
        return replace(self._study(replace(self.passes, slices=intact), tuple(self.notes())), early_bed=early_bed)

    def _study(self, passes: Passes, notes: tuple[str, ...]) -> Study:
        injection_s, rows = self.injection[0], list(passes.slices.values())
        slopes, intercepts = np.array([[self._rescale(one) for one in row] for row in rows]).transpose(2, 0, 1)
        try:
            images = [[one.image for one in row] for row in rows]
            frames = FileFrames(images, slopes.astype(np.float32), intercepts.astype(np.float32), self.progress)
        except Undecodable as error:
            raise Refusal(
                f"An image at z = {corner_mm(error.image)[2]:.1f} mm cannot be decoded: its pixel data are "
                "damaged, or do not match its header. Export the study again, uncompressed."
            ) from None
        weights_kg = (weight_kg(stack.header) for stack in self.selection.passes)
        suv_per_bq_ml = next((weight for weight in weights_kg if weight > 0), math.nan) * 1000 / self.tracer.dose_bq
        steps = dict(zip(passes.slices, slopes.tolist(), strict=True))
        dose_bq = self.tracer.dose_bq if self.tracer.dose_bq > 0 else None
        source = Source(passes.slices, steps, to_datetime(injection_s), dose_bq, notes, self.snapshot)
        tracer = tracer_name(self.tracer.name)
        stated = " ".join(one.name for one in self._stated_tracers.values())
        return Study(
            frames,
            passes.grid,
            start_min=(np.array([[one.start_s for one in row] for row in rows]) - injection_s) / 60,
            duration_min=np.array([[one.duration_s for one in row] for row in rows]) / 60,
            pass_numbers=tuple(passes.slices),
            half_life_min=self.tracer.half_life_s / 60,
            suv_per_bq_ml=suv_per_bq_ml if suv_per_bq_ml > 0 else None,
            source=source,
            tracer=tracer,
            origin=source.origin((*renaming_warnings(stated, tracer), *self.omissions)),
        )

    def _rescale(self, one: Slice) -> tuple[float, float]:
        """The slope and intercept from stored values to Bq/ml at injection."""
        assert one.clock, "A series with a problem is refused before this."
        tags, unit = one.image.tags, self.unit(one)
        slope, intercept = number(tags["RescaleSlope"]), number(tags["RescaleIntercept"], 0)
        if not slope >= 0:
            raise Refusal(
                f"An image at z = {corner_mm(one.image)[2]:.1f} mm has no valid RescaleSlope. Export the study again."
            )
        stated_s = self._tracers[id(one.image.header)].injection_s
        candidates = (stated_s if unit.is_suv else one.clock.reference_s[one.index], self.tracer.injection_s)
        reference_s = next(filter(math.isfinite, candidates), self.injection[0])
        factor = unit.factor * float(decay_factor(reference_s - self.injection[0], self.tracer.half_life_s))
        return slope * factor, intercept * factor

    @cached_property
    def omissions(self) -> tuple[str, ...]:
        """What is left out or missing, and may have been part of the study."""
        return tuple(omissions(self.scan, self.stacks, self.unfit, self.selection, self.passes))

    @property
    def snapshot(self) -> Snapshot:
        used = {one.image.path: one.image for row in self.passes.slices.values() for one in row}
        return Snapshot(self.scan.folder, self.scan.sizes, list(used.values()))

    def notes(self) -> Iterator[str]:
        """What was assumed, repaired or found missing."""
        options, tracer, stacks = self.options, self.tracer, self.selection.passes
        if options.injection_time:
            stated = clock_text(tracer.injection_s) if math.isfinite(tracer.injection_s) else "none"
            yield f"The injection time is {clock_text(self.injection[0])}, from --injection-time (headers: {stated})."
        if names_fdg(tracer.name) and not any(names_fdg(one.name) for one in self._stated_tracers.values()):
            yield "The headers do not name FDG as the tracer; it is assumed."
        if not tracer.dose_bq > 0 or not any(weight_kg(stack.header) > 0 for stack in stacks):
            yield "The headers lack a plausible dose or weight, so there is no SUV."
        if not all(terms(stack.header, "CorrectedImage") for stack in stacks):
            yield "CorrectedImage is empty; correction for attenuation is assumed."
        clocks = [stack.first.clock for stack in stacks + self.selection.early_bed]
        yield from dict.fromkeys(
            f"Slice times: {clock.start_evidence}. Decay: {clock.decay_evidence}."
            for clock in clocks
            if clock and not clock.as_stated
        )
        if copies := sum(stack.copies for stack in stacks):
            yield f"{copies} duplicate image(s) are ignored."
        slices = self.passes.grid.shape[0]
        if (stated_slices := max(stack.stated_slices for stack in stacks)) > slices:
            yield f"The headers speak of {stated_slices:.0f} slices; the {slices} that every pass has are used."
        yield from self.omissions
        for one in self.selection.left_out:
            yield f"Series {text(one.header, 'SeriesNumber')} is left out: {one.reason}."
