"""The frames of an Enhanced or Legacy Converted Enhanced PET object, each restated as a classic image."""

import math
from collections.abc import Iterator

from pydicom import Dataset
from pydicom.tag import BaseTag

from pgssd.dicom.elements import Element, first_item, number, text
from pgssd.dicom.times import date_and_time, nearest_day, parse_date_time, parse_time

_CORRECTIONS = {
    "DecayCorrected": "DECY",
    "AttenuationCorrected": "ATTN",
    "ScatterCorrected": "SCAT",
    "DeadTimeCorrected": "DTIM",
    "RandomsCorrected": "RAN",
    "DetectorNormalizationCorrection": "NORM",
}
_UNITS = {
    "bq/ml": ("BQML", ""),
    "g/ml{suvbw}": ("GML", "BW"),
    "g/ml{suvlbm}": ("GML", "LBM"),
    "g/ml{suvlbm(james128)}": ("GML", "LBMJAMES128"),
    "g/ml{suvlbm(janma)}": ("GML", "LBMJANMA"),
    "g/ml{suvibw}": ("GML", "IBW"),
    "cm2/ml{suvbsa}": ("CM2ML", "BSA"),
}
_FUNCTIONAL_GROUPS = 0x5200


def classic_frames(dataset: Dataset) -> Iterator[Dataset]:
    shared = {tag: element for tag, element in dataset.items() if tag.group != _FUNCTIONAL_GROUPS}
    shared |= _contents(first_item(dataset, "SharedFunctionalGroupsSequence"))
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        frame = Dataset(shared | _contents(groups))
        _restate_times(frame)
        _restate_values(frame)
        yield frame


def _contents(groups: Dataset) -> dict[BaseTag, Element]:
    """The attributes inside an item's functional groups."""
    macros = [macro.value[0] for macro in groups if macro.VR == "SQ" and macro.value and not macro.is_private]
    return {tag: element for macro in macros for tag, element in macro.items()}


def _replace(frame: Dataset, **values: object) -> None:
    """Frames share their elements, so a value is never changed in place."""
    for keyword, value in values.items():
        frame.pop(keyword, None)
        setattr(frame, keyword, value)


def _restate_times(frame: Dataset) -> None:
    zone = text(frame, "TimezoneOffsetFromUTC")
    if not math.isnan(start_s := parse_date_time(text(frame, "FrameAcquisitionDateTime"), zone)):
        date, time = date_and_time(start_s)
        _replace(frame, AcquisitionDate=date, AcquisitionTime=time)
    if duration_ms := number(text(frame, "FrameAcquisitionDuration"), 0):
        _replace(frame, ActualFrameDuration=round(duration_ms))
    series_s = parse_time(text(frame, "SeriesDate"), text(frame, "SeriesTime"))
    elapsed_s = nearest_day(parse_date_time(text(frame, "FrameReferenceDateTime"), zone) - series_s, 0)
    if "FrameReferenceTime" not in frame and not math.isnan(elapsed_s):
        frame.FrameReferenceTime = f"{elapsed_s * 1000:.1f}"


def _restate_values(frame: Dataset) -> None:
    if corrected := text(frame, "DecayCorrected"):
        corrections = [term for keyword, term in _CORRECTIONS.items() if text(frame, keyword) == "YES"]
        _replace(frame, CorrectedImage=corrections, DecayCorrection="START" if corrected == "YES" else "NONE")
    unit = text(first_item(frame, "MeasurementUnitsCodeSequence"), "CodeValue")
    if unit.lower() in _UNITS and "RealWorldValueSlope" in frame:
        units, suv_type = _UNITS[unit.lower()]
        slope, intercept = (f"{frame.get(f'RealWorldValue{part}', 0):.9g}" for part in ("Slope", "Intercept"))
        _replace(frame, Units=units, SUVType=suv_type, RescaleSlope=slope, RescaleIntercept=intercept)
    elif "Units" not in frame:
        frame.Units = unit or text(frame, "RescaleType")
