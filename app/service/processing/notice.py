"""A page for the PACS that says why a study has no result."""

import io
import shutil
from datetime import UTC, datetime
from pathlib import Path

import matplotlib
from pydicom import Dataset

from pgssd import RESEARCH_USE, __version__
from pgssd.app.service.spool import SpooledStudy
from pgssd.dicom.writing.documents import first_image, write_pdf
from pgssd.dicom.writing.output import dataset
from pgssd.own_settings import OWN_SETTINGS
from pgssd.report.page import GREY, LEFT, LINE, RIGHT, STYLE, TOP, Page, wrap

_REQUIRED_EVEN_IF_EMPTY = (
    *("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "ReferringPhysicianName"),
)
_LONGEST_REASON = 4000
_ADVICE = (
    "The service tries again when images of this study come, or when its folder in the inbox changes. An option "
    f"named above goes into the {OWN_SETTINGS} in that folder. A later result makes this notice void."
)


def write_notice(study: SpooledStudy, reason: str, number: int, folder: Path) -> None:
    identity, description = study.identity, f"pgssd notice {number}: no result (research use)"
    header = dataset(
        **dict.fromkeys(_REQUIRED_EVEN_IF_EMPTY),
        StudyInstanceUID=identity.study_uid,
        PatientID=identity.patient_id,
        PatientName=identity.patient_name,
        AccessionNumber=identity.accession,
    )
    pdf = _render(study, reason)
    try:
        write_pdf(pdf, Dataset({**header, **first_image(study.images)}), folder, description=description)
    except Exception:  # The header may be the very thing that is damaged, and the parser can then raise anything.
        shutil.rmtree(folder, ignore_errors=True)
        write_pdf(pdf, header, folder, description=description)


def _render(study: SpooledStudy, reason: str) -> bytes:
    identity, pdf = study.identity, io.BytesIO()
    sections = {
        "Study": f"Patient: {identity.patient_name.replace('^', ' ')}    ID: {identity.patient_id}    "
        f"Accession: {identity.accession}    Key in the service's status: {study.key}",
        "Why there is no result": reason,
        "What happens next": _ADVICE,
    }
    with matplotlib.rc_context(STYLE):
        page, y = Page(), TOP
        page.text(LEFT, 14, "Dynamic PET: no Patlak result", size=12, weight="bold")
        page.text(RIGHT, 14, RESEARCH_USE, ha="right", weight="bold")
        for heading, text in sections.items():
            page.heading(LEFT, y, heading)
            y = page.lines(LEFT, y + 1.5 * LINE, wrap(text[:_LONGEST_REASON], RIGHT - LEFT)) + LINE
        page.text(LEFT, y, f"pgssd {__version__}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC", color=GREY)
        page.figure.savefig(pdf, format="pdf", metadata={"Title": "No Patlak result", "Subject": reason})
    return pdf.getvalue()
