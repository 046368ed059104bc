"""Whose study an image belongs to."""

import hashlib
import json
from dataclasses import dataclass

from pydicom import Dataset

from pgssd.dicom.elements import text

IDENTITY_KEYWORDS = ("StudyInstanceUID", "PatientID", "PatientName", "AccessionNumber")


def digest(*parts: object) -> str:
    """A name for some values that is safe in a path and in a log."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Identity:
    study_uid: str
    patient_id: str
    patient_name: str
    accession: str

    @classmethod
    def of(cls, header: Dataset) -> "Identity":
        return cls(*(text(header, keyword) for keyword in IDENTITY_KEYWORDS))

    @property
    def key(self) -> str:
        """Patients who share a StudyInstanceUID have different keys. Archives differ in a name's case and padding."""
        name = self.patient_name.split("=")[0] or self.patient_name
        return digest(self.study_uid, self.patient_id, name.replace("^", " ").casefold().split())[:16]


def scan_mark(header: Dataset) -> str:
    """Names an image's time on the couch, and after a hyphen the patient by ID: a name can be respelt in mid-study."""
    identity = Identity.of(header)
    scan = digest(identity.study_uid, text(header, "FrameOfReferenceUID"))
    return f"{scan}-{digest(identity.study_uid, identity.patient_id or identity.key)}"
