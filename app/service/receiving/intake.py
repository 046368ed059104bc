"""What becomes of each object that is received."""

import errno
import logging
import os
import shutil
from contextlib import suppress
from io import BytesIO

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import Tag
from pynetdicom.events import Event

from pgssd.app.service.identity import Identity
from pgssd.app.service.schedule import Schedule
from pgssd.app.service.spool import Spool
from pgssd.dicom.elements import text
from pgssd.dicom.provenance import is_own_result
from pgssd.dicom.reading.scan import PET_CLASSES

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000

_IDENTITY = ("StudyInstanceUID", "PatientID", "PatientName", "AccessionNumber")
_TAGS = [int(Tag(keyword)) for keyword in (*_IDENTITY, "SOPInstanceUID", "ContributingEquipmentSequence")]
_LAST_TAG = max(_TAGS)
_USUAL_RESERVE_BYTES = 10e9

logger = logging.getLogger(__name__)


class Intake:
    def __init__(self, spool: Spool, schedule: Schedule, reserve_gb: float | None) -> None:
        self._spool, self._schedule = spool, schedule
        usual = min(_USUAL_RESERVE_BYTES, shutil.disk_usage(spool.folder).total / 10)
        self._reserve_bytes = usual if reserve_gb is None else reserve_gb * 1e9
        self._refusing = spool.refusing.exists()

    def store(self, event: Event) -> int:
        """The status of a C-STORE. Success for a scanner's PET image means that it is on disk."""
        if event.request.AffectedSOPClassUID not in PET_CLASSES:
            return SUCCESS
        content = event.encoded_dataset()
        header = _read_start(content)
        identity, instance_uid = Identity(*(text(header, key) for key in _IDENTITY)), text(header, "SOPInstanceUID")
        if not (identity.study_uid and instance_uid):
            logger.warning("An image from %r is refused: it has no readable UIDs.", event.assoc.requestor.ae_title)
            return CANNOT_UNDERSTAND
        if is_own_result(header):
            return SUCCESS
        study = self._spool.study(identity.key)
        with self._schedule.lock:
            try:
                if shutil.disk_usage(self._spool.folder).free - len(content) < self._reserve_bytes:
                    raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)} beyond --reserve-gb")
                self._spool.store(identity, instance_uid, content)
            except OSError as error:
                self._note_refusal(error)
                return OUT_OF_RESOURCES
            else:
                self._note_refusal(None)
                if study not in self._schedule:
                    logger.info("Study %s is coming from %r.", study.key, event.assoc.requestor.ae_title)
            finally:  # a refused image also shows that the study is not yet whole
                self._schedule.hear(study)
        return SUCCESS

    def _note_refusal(self, error: OSError | None) -> None:
        if bool(error) == self._refusing:
            return
        self._refusing = bool(error)
        with suppress(OSError):
            if error:
                logger.error("Images are refused until the spool can take them: %s.", error.strerror)
                self._spool.refusing.touch()
            else:
                logger.info("Images are taken again.")
                self._spool.refusing.unlink()


def _read_start(content: bytes) -> Dataset:
    """The few elements that decide where an image goes, or none."""
    try:
        return read_partial(BytesIO(content), lambda tag, *_: int(tag) > _LAST_TAG, specific_tags=list(map(Tag, _TAGS)))
    except Exception:  # Damaged data can make the parser raise anything.
        return Dataset()
