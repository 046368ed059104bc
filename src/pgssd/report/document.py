"""The report's pages, in order, with their headers."""

import io
from typing import Any

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from pydicom import Dataset

from pgssd import RESEARCH_USE, __version__
from pgssd.dicom.elements import text
from pgssd.pipeline.stages import Results
from pgssd.report.details import detail_pages
from pgssd.report.first_page import first_page
from pgssd.report.page import GREY, HEIGHT, LEFT, RIGHT, STYLE, Page, legible, shorten
from pgssd.report.region_pages import plot_page, table_pages
from pgssd.settings import Settings

_TITLE_MM, _TITLE_PT = 105.0, 12.0


def render(settings: Settings, results: Results, record: dict[str, Any], image: Dataset | None) -> bytes:
    """The report as PDF. `image` is the header of any DICOM image of the results, which names the patient."""
    denoised, pdf = results.fit.denoised, io.BytesIO()
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # A user's own style must not change the report.
        matplotlib.rcParams.update(STYLE)
        title = f"Dynamic {denoised.study.tracer} PET: Patlak analysis"
        path = denoised.study.origin.path
        subject = _patient(image) if image is not None else shorten(path.name if path else "", RIGHT - LEFT)
        pages = [first_page(results.fit, record)]
        if results.regions:
            pages.append(plot_page(results.regions, denoised=denoised.changed))
            pages += table_pages(results.regions, settings, denoised.study.pass_numbers[-1], denoised=denoised.changed)
        pages += detail_pages(results, record)
        with PdfPages(pdf, metadata={"Title": title, "Subject": RESEARCH_USE, "Creator": "pgssd"}) as file:
            for number, page in enumerate(pages, 1):
                _frame(page, title, subject, record["created"], f"Page {number} of {len(pages)}")
                file.savefig(page.figure)
    return pdf.getvalue()


def _patient(image: Dataset) -> str:
    name, date = " ".join(text(image, "PatientName").replace("^", " ").split()), text(image, "StudyDate")
    facts = (
        ("Patient", name, 58),
        ("ID", text(image, "PatientID"), 52),
        ("Study", date and f"{date[:4]}-{date[4:6]}-{date[6:8]}", 24),
        ("Accession", text(image, "AccessionNumber"), 42),
    )
    return "    ".join(shorten(f"{label}: {value}", width) for label, value, width in facts if value)


def _title_pt(title: str) -> float:
    """A long name gets smaller type, since its end may be what tells PSMA-11 from PSMA-1007."""
    font = FontProperties(size=_TITLE_PT, weight="bold")
    width_pt, _, _ = text_to_path.get_text_width_height_descent(legible(title), font, ismath=False)
    return _TITLE_PT * min(_TITLE_MM * 72 / 25.4 / float(width_pt), 1)


def _frame(page: Page, title: str, subject: str, created: str, place: str) -> None:
    page.text(LEFT, 14, title, size=_title_pt(title), weight="bold")
    page.text(RIGHT, 14, RESEARCH_USE, ha="right", weight="bold")
    page.text(LEFT, 19.5, subject)
    page.fill(LEFT, 21.5, RIGHT - LEFT, 0.2, GREY)
    page.text(LEFT, HEIGHT - 7, f"pgssd {__version__}, {created[:16].replace('T', ' ')} UTC", color=GREY)
    page.text(RIGHT, HEIGHT - 7, place, ha="right", color=GREY)
