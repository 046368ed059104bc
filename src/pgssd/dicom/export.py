"""A simulated study as a scanner would export it."""

from copy import deepcopy
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydicom import Dataset

from pgssd.dicom.times import date_and_time, to_seconds
from pgssd.dicom.writing.encoding import new_uid
from pgssd.dicom.writing.output import Series, dataset, decimal, split_for_image_index, write_series
from pgssd.runtime.progress import Progress, silent
from pgssd.study import Study

Layout = Literal["dynamic", "per_pass"]
Decay = Literal["START", "ADMIN", "NONE"]


def export_study(
    study: Study,
    folder: Path,
    *,
    layout: Layout = "dynamic",
    decay: Decay = "START",
    weight_kg: float = 75.0,
    dose_bq: float = 330e6,
    injection: datetime = datetime(2025, 1, 1, 10),
    progress: Progress = silent,
) -> list[str]:
    """Write a study and its early bed as classic PET, an image at a time, and return the SeriesInstanceUIDs.

    The passes form one dynamic series, or one series each. With START, each series is corrected to its own start.
    """
    injection_s = to_seconds(injection)
    header = _simulated_header(study, injection_s, decay, weight_kg, dose_bq)

    def write(part: Study, name: str, first_number: int, *, dynamic: bool, progress: Progress) -> list[str]:
        indices = range(len(part.pass_numbers))
        groups = split_for_image_index(indices, part.grid.shape[0]) if dynamic else [[index] for index in indices]
        series = []
        for number, group in enumerate(groups, first_number):
            own = deepcopy(header)
            own.SeriesNumber = number
            own.SeriesDescription = f"Simulated {name}" + ("" if dynamic else f" pass {part.pass_numbers[group[0]]}")
            series.append(Series(own, group, injection_s + float(part.start_min[group[0]].min()) * 60, dynamic))
        return write_series(part, folder, series, injection_s=injection_s, progress=progress)

    early = write(study.early_bed, "early bed", 1, dynamic=True, progress=silent) if study.early_bed else []
    return early + write(study, "whole body", 101, dynamic=layout == "dynamic", progress=progress)


def _simulated_header(study: Study, injection_s: float, decay: Decay, weight_kg: float, dose_bq: float) -> Dataset:
    date, time = date_and_time(injection_s)
    name = "Fluorodeoxyglucose" if study.is_fdg else study.tracer
    tracer = dataset(Radiopharmaceutical=name, RadionuclideTotalDose=decimal(dose_bq))
    return dataset(
        ImageType=["ORIGINAL", "PRIMARY"],
        PatientName="Simulated^Phantom",
        PatientID="SIMULATED",
        PatientSex="O",
        PatientWeight=decimal(weight_kg),
        StudyInstanceUID=new_uid(),
        StudyDate=date,
        StudyTime=time,
        StudyID="1",
        StudyDescription="Simulated dynamic whole-body PET",
        ImageComments="Simulated: no patient was scanned. For research use.",
        FrameOfReferenceUID=new_uid(),
        Manufacturer="pgssd",
        ManufacturerModelName="Simulator",
        BodyPartExamined="WHOLEBODY",
        Units="BQML",
        DecayCorrection=decay,
        CorrectedImage=["ATTN", "SCAT", "DTIM", "RAN", "NORM"],
        RadiopharmaceuticalInformationSequence=[tracer],
    )
