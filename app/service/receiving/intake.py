"""What becomes of each object that is received."""

import errno
import logging
import os
import shutil
import threading
from contextlib import suppress
from io import BytesIO

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import BaseTag, Tag
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_RELEASE

from pgssd.app.service import screening
from pgssd.app.service.identity import IDENTITY_KEYWORDS, Identity, digest, scan_mark
from pgssd.app.service.log import describe_fault
from pgssd.app.service.schedule import Schedule
from pgssd.app.service.spool import Spool, SpooledStudy
from pgssd.dicom.elements import text
from pgssd.dicom.provenance import is_own_result
from pgssd.dicom.reading.scan import PET_CLASSES

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000

_KEYWORDS = (*IDENTITY_KEYWORDS, *screening.KEYWORDS)
_TAGS: list[BaseTag | int] = [
    Tag(one) for one in (*_KEYWORDS, "SOPInstanceUID", "FrameOfReferenceUID", "ContributingEquipmentSequence")
]
_LAST_TAG = int(max(_TAGS))
_USUAL_RESERVE_BYTES = 10e9

logger = logging.getLogger(__name__)


class Intake:
    def __init__(self, spool: Spool, schedule: Schedule, reserve_gb: float | None) -> None:
        self._spool, self._schedule = spool, schedule
        usual = min(_USUAL_RESERVE_BYTES, shutil.disk_usage(spool.folder).total / 10)
        self._reserve_bytes = usual if reserve_gb is None else reserve_gb * 1e9
        self._refusing = spool.refusing.exists()
        self._by_scan = {mark.name: study for mark, study in spool.marked("scans", "*").items()}
        self._sending: dict[Association, dict[SpooledStudy, bool]] = {}
        """The studies that each association has brought, and whether it is still at them."""

    def store(self, event: Event) -> int:
        """The status of a C-STORE. Success for a scanner's PET image means that it is on disk."""
        if event.request.AffectedSOPClassUID not in PET_CLASSES:
            return SUCCESS
        content, association = event.encoded_dataset(), event.assoc
        header = _read_start(content)
        identity, instance_uid = Identity.of(header), text(header, "SOPInstanceUID")
        if not (identity.study_uid and instance_uid):
            logger.warning("An image from %r is refused: it has no readable UIDs.", association.requestor.ae_title)
            return CANNOT_UNDERSTAND
        if is_own_result(header):
            return SUCCESS
        scan = scan_mark(header)
        with self._schedule.lock:
            study = self._by_scan.setdefault(scan, self._spool.study(identity.key))
            self._follow(association, study)
            series, is_new = digest(text(header, "SeriesInstanceUID")), not study.image(identity, instance_uid).exists()
            self._schedule.transfers.receive(association, study, series, is_new=is_new)
            try:
                if shutil.disk_usage(self._spool.folder).free - len(content) < self._reserve_bytes:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                study.add_mark("scans", scan)
                name = self._spool.store(identity, instance_uid, content, study)
            except OSError as error:
                self._schedule.transfers.refuse(association, study)
                self._note_refusal(error)
                return OUT_OF_RESOURCES
            else:
                self._schedule.screening.note(study, name, header)
                self._note_refusal(None)
                if study not in self._schedule:
                    logger.info("Study %s is coming from %r.", study.key, association.requestor.ae_title)
            finally:  # a refused image also shows that the study is not yet whole
                self._schedule.hear(study)
        return SUCCESS

    def _follow(self, association: Association, study: SpooledStudy) -> None:
        """A sender that begins another study has finished those before it, unless it comes back to them."""
        if association not in self._sending:
            self._sending[association] = {}
            threading.Thread(target=self._await_end, args=[association], daemon=True).start()
        if study not in self._sending[association]:
            self._end_transfers(association, in_order=True)
        self._sending[association][study] = True

    def note_release(self, event: Event) -> None:
        """End an association's transfers before its release is confirmed, so that no kill can come between."""
        with self._schedule.lock:
            if isinstance(vars(event)["primitive"], A_RELEASE) and event.assoc in self._sending:
                self._end_transfers(event.assoc, in_order=True)

    def _await_end(self, association: Association) -> None:
        """pynetdicom has no event for every way in which an association ends, but its thread always does."""
        association.join()
        with self._schedule.lock:
            self._end_transfers(association, in_order=False)
            del self._sending[association]

    def _end_transfers(self, association: Association, *, in_order: bool) -> None:
        studies = self._sending[association]
        for study in [study for study, sending in studies.items() if sending]:
            studies[study] = False
            self._schedule.transfers.end(association, study, in_order=in_order)
            self._schedule.hear(study)
            if not in_order:
                logger.warning("The association that brought study %s broke off.", study.key)

    def _note_refusal(self, error: OSError | None) -> None:
        if bool(error) == self._refusing:
            return
        self._refusing = bool(error)
        with suppress(OSError):
            if error:
                logger.error("Images are refused until the spool can take them: %s.", describe_fault(error))
                self._spool.refusing.touch()
            else:
                logger.info("Images are taken again.")
                self._spool.refusing.unlink()


def _read_start(content: bytes) -> Dataset:
    """The few elements that decide where an image goes, or none."""
    try:
        return read_partial(BytesIO(content), lambda tag, *_: int(tag) > _LAST_TAG, specific_tags=_TAGS)
    except Exception:  # Damaged data can make the parser raise anything.
        return Dataset()
