"""Results that are not images. Each takes its patient and study from an image that has been written."""

from datetime import datetime
from pathlib import Path

from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.uid import EncapsulatedPDFStorage, ExplicitVRLittleEndian

from pgssd.dicom.elements import quiet_pydicom
from pgssd.dicom.provenance import equipment
from pgssd.dicom.times import date_and_time, to_seconds
from pgssd.dicom.writer import PATIENT_AND_STUDY
from pgssd.dicom.writing.encoding import new_uid
from pgssd.dicom.writing.output import dataset

_PDF_SERIES_NUMBER = 7999


def first_image(folder: Path) -> Dataset:
    """The header of the first image that was written to a folder."""
    with quiet_pydicom():
        image = dcmread(min(folder.iterdir()), stop_before_pixels=True)
        image.decode()
    return image


def save_document(document: Dataset, image: Dataset, folder: Path, *, description: str) -> list[str]:
    """Write a document into the image's study, in UTF-8, and return its SeriesInstanceUID in a list."""
    with quiet_pydicom():
        document.update(Dataset({element.tag: element for element in image if element.keyword in PATIENT_AND_STUDY}))
        document.SpecificCharacterSet, document.StudyInstanceUID = "ISO_IR 192", image.StudyInstanceUID
        document.SeriesDescription = description[:64]
        document.update(equipment(image))
        document.ContentDate, document.ContentTime = date_and_time(to_seconds(datetime.now()))
        document.file_meta = FileMetaDataset(dataset(TransferSyntaxUID=ExplicitVRLittleEndian))
        folder.mkdir(exist_ok=True)
        name = f"{document.SeriesNumber}" + f"_{document.InstanceNumber:03}" * (document.InstanceNumber > 1)
        document.save_as(folder / f"{name}.dcm", enforce_file_format=True)
    return [str(document.SeriesInstanceUID)]


def write_pdf(pdf: bytes, image: Dataset, folder: Path, *, description: str) -> list[str]:
    """Write a report, which names the patient, as an Encapsulated PDF."""
    document = dataset(
        SOPClassUID=EncapsulatedPDFStorage,
        SOPInstanceUID=new_uid(),
        SeriesInstanceUID=new_uid(),
        SeriesNumber=_PDF_SERIES_NUMBER,
        InstanceNumber=1,
        Modality="DOC",
        ConversionType="WSD",
        AcquisitionDateTime=None,
        BurnedInAnnotation="YES",
        DocumentTitle=description,
        ConceptNameCodeSequence=[],
        MIMETypeOfEncapsulatedDocument="application/pdf",
        EncapsulatedDocument=pdf + b"\0" * (len(pdf) % 2),
        EncapsulatedDocumentLength=len(pdf),
    )
    return save_document(document, image, folder, description=description)
