"""Results as classic PET, on the source's grid and in its study."""

import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from pydicom import Dataset

from pgssd.dicom.elements import first_item, number, quiet_pydicom, terms, text
from pgssd.dicom.provenance import equipment, source_items
from pgssd.dicom.reading.clock import Clock
from pgssd.dicom.reading.stacks import Slice
from pgssd.dicom.reading.units import weight_kg
from pgssd.dicom.source import Source
from pgssd.dicom.times import agree, date_and_time, to_seconds
from pgssd.dicom.writing.encoding import Value
from pgssd.dicom.writing.output import (
    MAX_STORED,
    Inherited,
    Series,
    code,
    dataset,
    decimal,
    peak,
    split_for_image_index,
    write_series,
)
from pgssd.runtime.progress import Progress, silent
from pgssd.runtime.threads import in_threads
from pgssd.study import Study
from pgssd.study.frames import ALL, Array, Frames

PATIENT_AND_STUDY = (
    *("TimezoneOffsetFromUTC", "PatientName", "PatientID", "IssuerOfPatientID"),
    *("PatientBirthDate", "PatientSex", "PatientAge", "PatientIdentityRemoved"),
    *("DeidentificationMethod", "DeidentificationMethodCodeSequence", "LongitudinalTemporalInformationModified"),
    *("StudyDate", "StudyTime", "StudyID", "StudyDescription", "AccessionNumber"),
    *("ReferringPhysicianName", "InstitutionName"),
)
_COPIED = (
    *("SpecificCharacterSet", *PATIENT_AND_STUDY),
    *("PositionReferenceIndicator", "CollimatorType", "ReconstructionMethod", "ConvolutionKernel"),
    *("PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence"),
)
_PLACE = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceLocation")
_TIMING = (
    *("SeriesDate", "SeriesTime", "AcquisitionDate", "AcquisitionTime"),
    *("ActualFrameDuration", "FrameReferenceTime", "DecayFactor"),
)
_PLAIN = re.compile(r"[0-9.+\-eE]{0,16}(\\[0-9.+\-eE]{0,16})*")
_DIRECTIONS = {"HF": ("102540008", "SCT", "headfirst"), "FF": ("102541007", "SCT", "feet-first")}
_POSTURES = {
    "S": ("40199007", "SCT", "supine"),
    "P": ("1240000", "SCT", "prone"),
    "DR": ("102535000", "SCT", "right lateral decubitus"),
    "DL": ("102536004", "SCT", "left lateral decubitus"),
}
Quantity = Literal["ki", "intercept", "metabolic rate", "ratio"]
_MAP_UNITS = {"ki": "MLMINML", "intercept": "MLML", "metabolic rate": "UMOLMINML", "ratio": "NONE"}
_FIRST_FRAMES_NUMBER, _FIRST_MAP_NUMBER = 8001, 9000
_LONGEST_COMMENTS = 2000


class Volume(Protocol):
    """A map with axes (slice, row, column), of which only a slice at a time is asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: int, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class _MapFrames(Frames):
    volume: Volume

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, *self.volume.shape)

    def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
        return self.volume[slice_index][rows, columns]


def write_frames(
    study: Study, folder: Path, *, description: str, derivation: str, comments: str = "", progress: Progress = silent
) -> list[str]:
    """Write the study's frames in Bq/ml, in series like their sources', and return the SeriesInstanceUIDs.

    Each image keeps its source's timing and decay reference, and its quantisation step where the values fit.
    `comments` open each image's ImageComments.
    """
    source = _source(study)
    rows = [source.slices[pass_number] for pass_number in study.pass_numbers]
    injection_s = to_seconds(source.injection)
    runs = [list(run) for _, run in groupby(range(len(rows)), lambda index: _series_key(rows[index][0]))]
    groups = [group for run in runs for group in split_for_image_index(run, study.grid.shape[0])]
    last_pass = partial(study.frames.image, len(rows) - 1)
    window_top = _window_top(last_pass, range(0, study.grid.shape[0], 16), study.grid.shape)

    series = []
    keeps_timing: dict[int, bool] = {}
    for series_number, group in enumerate(groups, _FIRST_FRAMES_NUMBER):
        first, pass_number = rows[group[0]][0], study.pass_numbers[group[0]]
        suffix = f" pass {pass_number}" if len(groups) > 1 else ""
        header = _header(study, pass_number, description[: 64 - len(suffix)] + suffix, derivation, comments, window_top)
        header.SeriesNumber, header.Units, header.DecayCorrection = series_number, "BQML", _clock(first).decay
        series.append(Series(header, group, float(_clock(first).series_s[first.index]), dynamic=len(group) > 1))
        same_injection = _clock(first).decay != "ADMIN" or agree(_clock(first).reference_s, injection_s, 1e-3)
        one_clock = all(one.clock is first.clock for index in group for one in rows[index])
        keeps_timing |= dict.fromkeys(group, _clock(first).as_stated and same_injection and one_clock)

    def inherit(pass_index: int, slice_index: int) -> Inherited:
        elements = _inherited([rows[pass_index][slice_index]], _PLACE + _TIMING * keeps_timing[pass_index])
        return Inherited(elements, source.steps_bq_ml[study.pass_numbers[pass_index]][slice_index])

    return write_series(study, folder, series, injection_s=injection_s, inherit=inherit, progress=progress)


def write_map(
    study: Study,
    volume: Volume,
    folder: Path,
    *,
    quantity: Quantity,
    description: str,
    derivation: str,
    comments: str = "",
    progress: Progress = silent,
) -> list[str]:
    """Write a map fitted to the study's passes, and return its SeriesInstanceUID in a list.

    Each slice's time is its fit window. All slices share one slope, since converters take tiny slopes for equal.
    """
    if volume.shape != study.grid.shape:
        raise ValueError(f"The map must have the study's shape {study.grid.shape}, and has {volume.shape}.")
    source = _source(study)
    rows = [source.slices[pass_number] for pass_number in study.pass_numbers]
    indices = range(volume.shape[0])
    window_top = _window_top(volume.__getitem__, indices[:: len(indices) // 64 + 1], volume.shape)
    header = _header(study, study.pass_numbers[0], description[:64], derivation, comments, window_top)
    header.SeriesNumber = _FIRST_MAP_NUMBER + zlib.crc32(f"{quantity} {description}".encode()) % 1000
    header.Units, header.DecayCorrection = _MAP_UNITS[quantity], "ADMIN"
    start_min = study.start_min.min(axis=0, keepdims=True)
    duration_min = (study.start_min + study.duration_min).max(axis=0) - start_min
    step = max(in_threads(lambda index: peak(volume[index]), indices)) / MAX_STORED
    return write_series(
        replace(study, frames=_MapFrames(volume), start_min=start_min, duration_min=duration_min, pass_numbers=(1,)),
        folder,
        [Series(header, [0], min(one.start_s for one in rows[0]), dynamic=False)],
        injection_s=to_seconds(source.injection),
        inherit=lambda _, index: Inherited(_inherited([row[index] for row in rows], _PLACE), step),
        progress=progress,
    )


def _source(study: Study) -> Source:
    if study.source is None:
        raise ValueError("Results need a study that was read from DICOM. `export_study` writes a simulated one.")
    return study.source


def _clock(one: Slice) -> Clock:
    assert one.clock, "A series without a clock is never part of a study."
    return one.clock


def _series_key(one: Slice) -> tuple[Clock, float]:
    return _clock(one), float(_clock(one).series_s[one.index])


def _inherited(sources: Sequence[Slice], keywords: Sequence[str]) -> dict[str, Value]:
    """The references to these images, and those attributes of the first that are valid as they stand."""
    tags = sources[0].image.tags
    elements: dict[str, Value] = {"SourceImageSequence": source_items(one.image for one in sources)}
    return elements | {keyword: tags[keyword] for keyword in keywords if _is_plain(tags[keyword])}


def _is_plain(value: str) -> bool:
    """Whether a date, time or decimal string has nothing foreign in it, and no value too long."""
    return bool(value and _PLAIN.fullmatch(value))


def _window_top(image: Callable[[int], Array], indices: range, shape: Sequence[int]) -> float:
    """The level below which 95% of these slices' sum lies. Neither air nor a few hot voxels move it."""
    pixels = shape[1] * shape[2]
    step = len(indices) * pixels // 1_000_000 | 1
    samples = (image(index).ravel()[-place * pixels % step :: step] for place, index in enumerate(indices))
    positive = np.sort(np.concatenate([sample[sample > 0] for sample in samples]))
    if not positive.size:
        return 1.0
    sums = np.cumsum(positive, dtype=np.float64)
    return float(positive[np.searchsorted(sums, 0.95 * sums[-1])])


def _coded_position(position: str) -> Dataset:
    """PatientPosition as the codes that take its place in classic PET."""
    if position[:2] not in _DIRECTIONS or position[2:] not in _POSTURES:
        return Dataset()
    recumbent = code("102538003", "SCT", "recumbent")
    recumbent.PatientOrientationModifierCodeSequence = [code(*_POSTURES[position[2:]])]
    return dataset(
        PatientOrientationCodeSequence=[recumbent],
        PatientGantryRelationshipCodeSequence=[code(*_DIRECTIONS[position[:2]])],
    )


def _tracer(study: Study, original: Dataset) -> Dataset:
    """The study's tracer, with the source's codes where they are whole and the user has named no other tracer."""
    stated = first_item(original, "RadiopharmaceuticalInformationSequence")
    tracer = dataset(Radiopharmaceutical="Fluorodeoxyglucose" if study.is_fdg else study.tracer.replace("\\", "/")[:64])
    for keyword in ("RadionuclideCodeSequence", "RadiopharmaceuticalCodeSequence"):
        item = first_item(stated, keyword)
        parts = [text(item, part) for part in ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")]
        if all(parts) and (keyword == "RadionuclideCodeSequence" or parts[2] in study.tracer):
            setattr(tracer, keyword, [code(*parts)])
    if dose_bq := _source(study).dose_bq:
        tracer.RadionuclideTotalDose = decimal(dose_bq)
    return tracer


def _header(
    study: Study, pass_number: int, description: str, derivation: str, comments: str, window_top: float
) -> Dataset:
    """A derived series in the source's study. Only listed attributes are copied, so nothing stale or private is."""
    source = _source(study)
    original, header = source.header(pass_number), Dataset()
    with quiet_pydicom():
        for keyword in _COPIED:
            with suppress(Exception):  # The attribute is absent or malformed.
                header.add(deepcopy(original[keyword]))
        header.decode()
        header.remove_private_tags()
        if not (description + derivation + comments + study.tracer).isascii():
            header.SpecificCharacterSet = "ISO_IR 192"
        header.update(equipment(original))
        sizes = {keyword: number(text(original, keyword)) for keyword in ("PatientSize", "SliceThickness")}
        sizes["PatientWeight"] = weight_kg(original)
        header.update(dataset(**{keyword: decimal(size) for keyword, size in sizes.items() if size > 0}))
        if text(original, "BodyPartExamined") == "WHOLEBODY":
            header.BodyPartExamined = "WHOLEBODY"
        if not header.get("PatientOrientationCodeSequence"):
            header.update(_coded_position(text(original, "PatientPosition")))
        header.CorrectedImage = terms(original, "CorrectedImage") or ["ATTN"]
        header.StudyInstanceUID, header.FrameOfReferenceUID = source.study_uid, source.frame_of_reference_uid
        header.ContentDate, header.ContentTime = date_and_time(to_seconds(datetime.now()))
        header.update(
            dataset(
                ImageType=["DERIVED", "PRIMARY"],
                SeriesDescription=description,
                DerivationDescription=derivation[:1024],
                ImageComments=f"{comments[:_LONGEST_COMMENTS]} For research use only.".strip(),
                RadiopharmaceuticalInformationSequence=[_tracer(study, original)],
                WindowCenter=decimal(window_top / 2),
                WindowWidth=decimal(window_top),
                VOILUTFunction="LINEAR_EXACT",
            )
        )
    return header
