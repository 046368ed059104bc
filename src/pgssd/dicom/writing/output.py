"""Classic PET series from a study: what results and simulated exports have in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import PositronEmissionTomographyImageStorage

from pgssd.dicom.elements import quiet_pydicom
from pgssd.dicom.times import date_and_time, decay_factor, mean_activity_offset
from pgssd.dicom.writing.encoding import Encoder, Value, new_uid
from pgssd.runtime.progress import Progress
from pgssd.runtime.threads import in_threads
from pgssd.study import Study
from pgssd.study.frames import Array

MAX_STORED = 32767
MAX_IMAGE_INDEX = 65535

_REQUIRED_EVEN_IF_EMPTY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("ReferringPhysicianName", "AccessionNumber", "Manufacturer", "PositionReferenceIndicator", "CollimatorType"),
    *("PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence"),
)


def dataset(**elements: Any) -> Dataset:
    result = Dataset()
    for keyword, value in elements.items():
        setattr(result, keyword, value)
    return result


def code(value: str, scheme: str, meaning: str) -> Dataset:
    return dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def decimal(*values: float) -> str:
    """Decimal strings of at most 16 characters each."""
    return "\\".join(f"{value:.9g}" for value in values)


@dataclass(frozen=True)
class Series:
    """A series to write. `header` names it and holds its patient, study, tracer, Units and DecayCorrection.

    With DecayCorrection START, `series_s` is the decay reference.
    """

    header: Dataset
    pass_indices: Sequence[int]
    series_s: float
    dynamic: bool


@dataclass(frozen=True)
class Inherited:
    """What an image takes from elsewhere: elements, and a step that is kept where the values fit 16 bits with it."""

    elements: Mapping[str, Value] = field(default_factory=dict)
    step: float = 0.0


def split_for_image_index(pass_indices: Sequence[int], slices: int) -> Iterator[Sequence[int]]:
    """ImageIndex has 16 bits, so a very long study takes several series."""
    size = MAX_IMAGE_INDEX // slices
    return (pass_indices[first : first + size] for first in range(0, len(pass_indices), size))


def write_series(
    study: Study,
    folder: Path,
    series: Sequence[Series],
    *,
    injection_s: float,
    inherit: Callable[[int, int], Inherited] = lambda pass_index, slice_index: Inherited(),
    progress: Progress,
) -> list[str]:
    """Write every image, all passes of a slice together, and return the SeriesInstanceUIDs."""
    folder.mkdir(parents=True, exist_ok=True)
    with quiet_pydicom():
        writers = [_SeriesWriter(study, folder, one, injection_s) for one in series]
    positions_mm = study.grid.position_mm(np.outer(np.arange(study.grid.shape[0], dtype=float), (1, 0, 0)))

    def write(slice_index: int) -> None:
        position = decimal(*positions_mm[slice_index])
        for writer in writers:
            for time_index, pass_index in enumerate(writer.series.pass_indices):
                writer.write(time_index, slice_index, position, inherit(pass_index, slice_index))

    in_threads(write, range(study.grid.shape[0]), progress)
    return [writer.uid for writer in writers]


class _SeriesWriter:
    def __init__(self, study: Study, folder: Path, series: Series, injection_s: float) -> None:
        self.study, self.folder, self.series, self.uid = study, folder, series, new_uid()
        self.number, self.decay = int(series.header.SeriesNumber), series.header.DecayCorrection
        self.encoder = Encoder(self._header(injection_s))
        half_life_s = study.half_life_min * 60
        self.start_s, self.duration_s = injection_s + study.start_min * 60, study.duration_min * 60
        self.mean_s = self.start_s + mean_activity_offset(self.duration_s, half_life_s)
        reference_s = {"START": series.series_s, "ADMIN": injection_s, "NONE": self.mean_s}[self.decay]
        self.decay_factor = decay_factor(self.mean_s - reference_s, half_life_s)
        self.scale = np.broadcast_to(decay_factor(injection_s - reference_s, half_life_s), self.start_s.shape)

    def _header(self, injection_s: float) -> Dataset:
        grid, header = self.study.grid, dataset(**dict.fromkeys(_REQUIRED_EVEN_IF_EMPTY))
        header.update(deepcopy(self.series.header))
        header.SOPClassUID, header.Modality = PositronEmissionTomographyImageStorage, "PT"
        header.SeriesInstanceUID = self.uid
        header.SeriesDate, header.SeriesTime = date_and_time(self.series.series_s)
        header.SeriesType = ["DYNAMIC" if self.series.dynamic else "WHOLE BODY", "IMAGE"]
        if self.series.dynamic:
            header.NumberOfTimeSlices = len(self.series.pass_indices)
        if header.get("BodyPartExamined") != "WHOLEBODY":
            header.Laterality = None
        header.CountsSource = "EMISSION"
        corrections = [name for name in header.CorrectedImage if name != "DECY"]
        header.CorrectedImage = corrections if self.decay == "NONE" else ["DECY", *corrections]
        tracer = header.RadiopharmaceuticalInformationSequence[0]
        date, time = date_and_time(injection_s)
        tracer.RadiopharmaceuticalStartTime, tracer.RadiopharmaceuticalStartDateTime = time, date + time
        tracer.RadionuclideHalfLife = decimal(self.study.half_life_min * 60)
        if self.study.is_fdg:
            tracer.RadionuclideCodeSequence = [code("77004003", "SCT", "^18^Fluorine")]
            tracer.RadiopharmaceuticalCodeSequence = [code("35321007", "SCT", "Fluorodeoxyglucose F^18^")]
        else:
            tracer.setdefault("RadionuclideCodeSequence", [])
        header.NumberOfSlices, header.Rows, header.Columns = grid.shape
        header.SliceThickness = header.get("SliceThickness") or decimal(grid.spacing_mm[0])
        header.PixelSpacing = decimal(*grid.spacing_mm[1:])
        header.ImageOrientationPatient = decimal(*grid.orientation)
        header.SamplesPerPixel, header.PhotometricInterpretation = 1, "MONOCHROME2"
        header.BitsAllocated, header.BitsStored, header.HighBit, header.PixelRepresentation = 16, 16, 15, 1
        header.RescaleIntercept = "0"
        return header

    def write(self, time_index: int, slice_index: int, position: str, inherited: Inherited) -> None:
        index = self.series.pass_indices[time_index], slice_index
        slope, pixels = _quantise(self.study.frames.image(*index), float(self.scale[index]), inherited.step)
        date, time = date_and_time(self.start_s[index])
        image_index = time_index * self.study.grid.shape[0] + slice_index + 1
        elements: dict[str, Value] = {
            "InstanceNumber": str(image_index),
            "ImageIndex": image_index,
            "ImagePositionPatient": position,
            "AcquisitionDate": date,
            "AcquisitionTime": time,
            "ActualFrameDuration": str(round(self.duration_s[index] * 1000)),
            "FrameReferenceTime": decimal((self.mean_s[index] - self.series.series_s) * 1000),
            "DecayFactor": decimal(self.decay_factor[index]),
            "RescaleSlope": slope,
            "PixelData": pixels,
            **inherited.elements,
        }
        if self.decay == "NONE":
            del elements["DecayFactor"]
        name = f"{self.number:04}_{self.study.pass_numbers[index[0]]:03}_{slice_index + 1:04}.dcm"
        self.encoder.write(self.folder / name, elements)


def peak(image: Array) -> float:
    """The largest magnitude."""
    return max(float(image.max()), -float(image.min()))


def _quantise(image: Array, scale: float, step: float) -> tuple[str, memoryview]:
    """The RescaleSlope and the pixels that store `image` x `scale`."""
    top = peak(image)
    if not np.isfinite(top):
        raise ValueError("An image to be written holds NaN or infinity.")
    if top >= step * (MAX_STORED + 0.4):
        step = max(top / MAX_STORED, 1e-12)
    slope = decimal(step * scale)
    if float(slope).is_integer():
        # ITK reads a whole series as integers if its first slope is one.
        slope = decimal(float(slope) * (1 + 2e-8))
    stored = image * np.float32(scale / float(slope))
    return slope, np.rint(stored, out=stored).astype("<i2", order="C").data.cast("B")
