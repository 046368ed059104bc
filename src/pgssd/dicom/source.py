"""What a study remembers of its files, so that results can be written beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydicom import Dataset

from pgssd.dicom.elements import text
from pgssd.dicom.stacks import Slice, distinct_headers


@dataclass(frozen=True, eq=False)
class Source:
    """The images of each pass, by the pass's number and then by slice.

    `steps_bq_ml` is what one stored unit of each image is worth in the study's frames. `notes` are the assumptions made
    in reading, without patient identifiers.
    """

    slices: Mapping[int, Sequence[Slice]]
    steps_bq_ml: Mapping[int, Sequence[float]]
    injection: datetime
    dose_bq: float | None
    notes: tuple[str, ...]

    def header(self, pass_number: int) -> Dataset:
        return self.slices[pass_number][0].image.header

    @property
    def study_uid(self) -> str:
        return text(self.header(min(self.slices)), "StudyInstanceUID")

    @property
    def frame_of_reference_uid(self) -> str:
        return max(text(self.header(number), "FrameOfReferenceUID") for number in self.slices)

    @property
    def series_uids(self) -> tuple[str, ...]:
        headers = distinct_headers(one.image for row in self.slices.values() for one in row)
        return tuple(dict.fromkeys(text(header, "SeriesInstanceUID") for header in headers))
