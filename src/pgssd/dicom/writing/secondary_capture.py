"""A report's pages as Secondary Capture images, for an archive that takes no PDF."""

from contextlib import closing
from pathlib import Path
from threading import Lock

from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage
from pypdfium2 import PdfDocument

from pgssd.dicom.writing.documents import save_document
from pgssd.dicom.writing.encoding import new_uid
from pgssd.dicom.writing.output import dataset

_DOTS_PER_INCH, _POINTS_PER_INCH = 150, 72
_SERIES_BEFORE_THE_PDF = 9

_pdfium = Lock()
"""PDFium is not safe in threads."""


def write_pages(report: Dataset, folder: Path) -> None:
    """Write an Encapsulated PDF as one series with an image per page, under the same description."""
    series_uid, pdf = new_uid(), report.EncapsulatedDocument[: report.EncapsulatedDocumentLength]
    with _pdfium, closing(PdfDocument(pdf)) as pages:
        for number, page in enumerate(pages, 1):
            with closing(page.render(scale=_DOTS_PER_INCH / _POINTS_PER_INCH, rev_byteorder=True)) as bitmap:
                pixels = bitmap.to_numpy()[..., :3].copy()
            image = dataset(
                SOPClassUID=SecondaryCaptureImageStorage,
                SOPInstanceUID=new_uid(),
                SeriesInstanceUID=series_uid,
                SeriesNumber=report.SeriesNumber - _SERIES_BEFORE_THE_PDF,
                InstanceNumber=number,
                Modality="OT",
                ImageType=["DERIVED", "SECONDARY"],
                ConversionType="WSD",
                BurnedInAnnotation="YES",
                Laterality=None,
                PatientOrientation=None,
                ImageComments=report.DocumentTitle,
            )
            image.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
            save_document(image, report, folder, description=report.SeriesDescription)
