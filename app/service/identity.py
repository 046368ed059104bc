"""Whose study an image belongs to."""

import hashlib
import json
from dataclasses import dataclass


def digest(*parts: object) -> str:
    """A name for some values that is safe in a path and in a log."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Identity:
    study_uid: str
    patient_id: str
    patient_name: str
    accession: str

    @property
    def key(self) -> str:
        """Patients who share a StudyInstanceUID have different keys. Archives differ in a name's case and padding."""
        name = self.patient_name.split("=")[0] or self.patient_name
        return digest(self.study_uid, self.patient_id, name.replace("^", " ").casefold().split())[:16]
