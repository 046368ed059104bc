"""Ki as a DICOM Parametric Map: one object, in float32, without the quantisation of classic PET."""

from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from highdicom import VOILUTTransformation
from highdicom.pm import ParametricMap, RealWorldValueMapping
from pydicom import Dataset, dcmread
from pydicom.sr.coding import Code

from pgssd import __version__
from pgssd.dicom.writing.documents import first_image, save_document
from pgssd.dicom.writing.encoding import new_uid
from pgssd.dicom.writing.output import dataset
from pgssd.study.frames import Array

_SERIES_NUMBER = 7997
_PLACE = (
    *("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID", "FrameOfReferenceUID"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"),
)
_PATIENT = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
_AS_IN_CLASSIC = (
    *("Modality", "Rows", "Columns", "DerivationDescription", "ImageComments"),
    *("BodyPartExamined", "Laterality", "PositionReferenceIndicator"),
)


def write_parametric_map(ki_per_min: Array, classic: Path, folder: Path, *, description: str) -> list[str]:
    """Write Ki with the places and labels of its classic series, and return the SeriesInstanceUID in a list.

    highdicom would hold two more copies of the map. So it gets one pixel per slice, the slice's index, and the slices
    then follow from disk in the order into which it has sorted those.
    """
    image = first_image(classic)
    document = ParametricMap(
        [_place(path) for path in sorted(classic.iterdir())],
        np.arange(len(ki_per_min), dtype=np.float32).reshape(-1, 1, 1),
        series_instance_uid=new_uid(),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=new_uid(),
        instance_number=1,
        manufacturer="pgssd",
        manufacturer_model_name="pgssd",
        software_versions=__version__,
        device_serial_number="none",
        contains_recognizable_visual_features=True,  # a whole-body image shows the face
        real_world_value_mappings=[
            RealWorldValueMapping(
                "Ki",
                "Patlak net influx rate Ki",
                Code("ml/min/ml", "UCUM", "ml/min/ml"),
                (float(ki_per_min.min()), float(ki_per_min.max())),
            )
        ],
        voi_lut_transformations=[
            VOILUTTransformation(float(image.WindowCenter), float(image.WindowWidth), voi_lut_function="LINEAR_EXACT")
        ],
        content_label="KI",
        content_description=description,
    )
    document.update(Dataset({element.tag: element for element in image if element.keyword in _AS_IN_CLASSIC}))
    with TemporaryFile(dir=folder.parent) as pixels:
        for index in np.frombuffer(document.FloatPixelData, np.float32).astype(int):
            pixels.write(ki_per_min[index].astype("<f4").tobytes())
        pixels.seek(0)
        document.FloatPixelData = pixels
        return save_document(document, image, folder, description=description)


def _place(path: Path) -> Dataset:
    """An image as one pixel of no patient, since highdicom refuses a malformed name, sex or date."""
    place = dcmread(path, specific_tags=list(_PLACE))
    place.update(dataset(**dict.fromkeys(_PATIENT), Rows=1, Columns=1))
    return place
