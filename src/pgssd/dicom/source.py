"""What a study remembers of its files, so that results can be written beside them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydicom import Dataset
from pydicom.uid import generate_uid

from pgssd.dicom.elements import text
from pgssd.dicom.reading.changes import Snapshot
from pgssd.dicom.reading.stacks import Slice, distinct_headers
from pgssd.study.origin import Origin

_BIDS_FIELDS = {
    "Manufacturer": "Manufacturer",
    "ManufacturersModelName": "ManufacturerModelName",
    "ReconMethodName": "ReconstructionMethod",
    "AttenuationCorrection": "AttenuationCorrectionMethod",
    "ReconFilterType": "ConvolutionKernel",
}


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
    snapshot: Snapshot

    def header(self, pass_number: int) -> Dataset:
        return self.slices[pass_number][0].image.header

    def origin(self, warnings: tuple[str, ...]) -> Origin:
        """The same, as far as a study of any format has it."""
        header = self.header(min(self.slices))
        instances = sorted({one.image.tags["SOPInstanceUID"] for row in self.slices.values() for one in row})
        return Origin(
            "DICOM",
            patient=text(header, "PatientID"),
            injection=self.injection,
            dose_bq=self.dose_bq,
            notes=self.notes,
            warnings=warnings,
            identity={
                "study_uid": self.study_uid,
                "series_uids": list(self.series_uids),
                "instance_uids_sha256": hashlib.sha256("\n".join(instances).encode()).hexdigest(),
            },
            scanner={field: value for field, keyword in _BIDS_FIELDS.items() if (value := text(header, keyword))},
        )

    @property
    def study_uid(self) -> str:
        return self._uid("StudyInstanceUID")

    @property
    def frame_of_reference_uid(self) -> str:
        return self._uid("FrameOfReferenceUID")

    @property
    def series_uids(self) -> tuple[str, ...]:
        headers = distinct_headers(one.image for row in self.slices.values() for one in row)
        return tuple(dict.fromkeys(text(header, "SeriesInstanceUID") for header in headers))

    def _uid(self, keyword: str) -> str:
        """Where the source lacks a UID, all its results get the same new one."""
        stated = max(text(self.header(number), keyword) for number in self.slices)
        return stated or generate_uid(entropy_srcs=[keyword, *self.series_uids])
