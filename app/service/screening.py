"""Telling from the headers, without a job, that a study is plainly not dynamic."""

import math
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

from pydicom import Dataset, dcmread
from pydicom.uid import PositronEmissionTomographyImageStorage

from pgssd.app.service.spool import SpooledStudy
from pgssd.dicom.elements import number, numbers, terms, text
from pgssd.dicom.reading.enhanced import classic_frames
from pgssd.dicom.times import parse_time

KEYWORDS = (
    *("SOPClassUID", "SeriesInstanceUID", "SeriesType", "NumberOfTimeSlices", "ImagePositionPatient"),
    *("SeriesTime", "AcquisitionTime", "FrameReferenceTime"),
)
STATIC = ("static", "It is not dynamic, so nothing is sent. More images, or a folder in the inbox, reopen it.")

_APART_S = 30.0
_TIMES_AT_A_POSITION = 3
"""An early and a delayed static scan make two. Reconstructions, gates and projections of one scan share a time."""

_SERIES_IN_A_ROW = 6


@dataclass
class _Times:
    """When the images `names` were acquired. Either of two clocks may be the one that a scanner keeps."""

    names: set[str] = field(default_factory=set)
    dynamic: bool = False
    at_position: dict[Hashable, list[float]] = field(default_factory=lambda: defaultdict(list))
    of_series: dict[str, float] = field(default_factory=dict)

    def add(self, header: Dataset) -> None:
        series, corner = text(header, "SeriesInstanceUID"), numbers(text(header, "ImagePositionPatient"), 3)
        position = tuple(round(mm) for mm in corner if math.isfinite(mm))
        series_s, start_s = (parse_time("", text(header, keyword)) for keyword in ("SeriesTime", "AcquisitionTime"))
        reference_s = series_s + number(text(header, "FrameReferenceTime"), 0) / 1000
        self.dynamic |= "DYNAMIC" in terms(header, "SeriesType") and number(text(header, "NumberOfTimeSlices")) > 1
        self.of_series[series] = min(reference_s, self.of_series.get(series, math.inf))
        for key, seconds in (
            (position, reference_s if math.isnan(start_s) else start_s),
            ((series, position), reference_s),
        ):
            if _is_new(seconds, times := self.at_position[key]):
                times.append(seconds)
                self.dynamic |= len(times) >= _TIMES_AT_A_POSITION

    @property
    def static(self) -> bool:
        """Passes whose grids or acquisition times are spoilt still show as many series in a row."""
        starts: list[float] = []
        for seconds in sorted(self.of_series.values()):
            starts += [seconds] * _is_new(seconds, starts[-1:])
        return not self.dynamic and len(starts) < _SERIES_IN_A_ROW


def _is_new(seconds: float, times: list[float]) -> bool:
    """An unknown time may be a new one."""
    return not any(abs(seconds - other) < _APART_S for other in times)


class Screening:
    """Headers are counted as they arrive. Only those that came before a restart, or have frames, are read from disk."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._times: dict[SpooledStudy, _Times] = defaultdict(_Times)

    def note(self, study: SpooledStudy, name: str, header: Dataset) -> None:
        """`header` has at least the `KEYWORDS` of the image that is stored as `name`."""
        with self._lock:
            if not (times := self._times[study]).dynamic and _is_classic(header):
                times.names.add(name)
                times.add(header)

    def is_static(self, study: SpooledStudy) -> bool:
        if is_listed(study):
            return True
        with self._lock:
            times = self._times[study]
        for name in () if times.dynamic else study.image_names:
            if name not in times.names and not times.dynamic:
                frames = _frames(study, name)
                with self._lock:
                    times.names.add(name)
                    times.dynamic |= not frames
                    for frame in frames:
                        times.add(frame)
        with self._lock:
            return times.static

    def forget(self, study: SpooledStudy) -> None:
        with self._lock:
            self._times.pop(study, None)


def is_listed(study: SpooledStudy) -> bool:
    """Whether the study has been found static, and nothing has come for it since."""
    return (study.activity or ("",))[0] == STATIC[0]


def _is_classic(header: Dataset) -> bool:
    return text(header, "SOPClassUID") == PositronEmissionTomographyImageStorage


def _frames(study: SpooledStudy, name: str) -> list[Dataset]:
    """None, if the file is damaged. The reader then says so."""
    with suppress(Exception):
        header = dcmread(study.images / name, stop_before_pixels=True)
        return [header] if _is_classic(header) else list(classic_frames(header))
    return []
