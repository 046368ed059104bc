"""A noise-free study in closed form, written with pydicom alone, so that it shares no mistake with the product.

The couch moves up and down by turns. Each pass is a series corrected for decay to its own start, and each image has
its own time and slope.
"""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, PositronEmissionTomographyImageStorage, generate_uid

SHAPE = (24, 28, 32)
SPACING_MM = 4.0
PASS_STARTS_MIN = (8, 14, 20, 30, 40, 52, 64, 80)
PASS_MIN, DWELL_MIN = 5.0, 0.75
PATIENT = {"PatientName": "Quillfeather^Ottoline", "PatientID": "MRN-7731904", "PatientBirthDate": "19470311"}
SERIES = ("denoised", "ki", "intercept", "ki_conventional", "ki_sd", "fit_error", "report_dicom")
"""The folders that a job writes by default."""

BODY, LIVER, LESION, FAINT_LESION = (
    np.s_[:, 4:24, 4:28],
    np.s_[1:9, 6:14, 6:15],
    np.s_[18:22, 16:20, 20:24],
    np.s_[11:14, 8:11, 21:24],
)
KI, INTERCEPT = np.zeros(SHAPE), np.zeros(SHAPE)
for _region, _ki, _intercept in (
    (BODY, 0.001, 0.15),
    (LIVER, 0.003, 0.8),
    (LESION, 0.03, 0.4),
    (FAINT_LESION, 0.01, 0.3),
):
    KI[_region], INTERCEPT[_region] = _ki, _intercept

_INJECTION = datetime(2024, 3, 5, 10, 30)
_DECAY_PER_MIN = np.log(2) / 109.77
_AMPLITUDES_BQ_ML = np.array([-141_000, 120_000, 11_000, 10_000])
_RATES_PER_MIN = np.array([6.0, 2.0, 0.13, 0.011])


def plasma_bq_ml(time_min):
    return np.exp(-np.multiply.outer(time_min, _RATES_PER_MIN)) @ _AMPLITUDES_BQ_ML


def _integral(time_min):
    return -np.expm1(-np.multiply.outer(time_min, _RATES_PER_MIN)) @ (_AMPLITUDES_BQ_ML / _RATES_PER_MIN)


def write_study(folder: Path) -> Path:
    folder.mkdir(parents=True)
    times = np.concatenate([np.arange(0, 3, 0.05), np.arange(3, 20, 0.5), np.arange(20, 91, 2.0)])
    rows = "".join(f"{time:.2f},{plasma_bq_ml(time) / 1000:.5f}\n" for time in times)
    (folder / "blood.csv").write_text("time (min),plasma (kBq/mL)\n" + rows)

    study_uid, frame_uid = generate_uid(), generate_uid()
    for number, pass_start in enumerate(PASS_STARTS_MIN, 1):
        series_uid = generate_uid()
        starts = pass_start + np.linspace(0, PASS_MIN - DWELL_MIN, SHAPE[0])[:: 1 if number % 2 else -1]
        for index, start in enumerate(starts):
            instants = start + DWELL_MIN * (np.arange(50) + 0.5) / 50
            decay = np.exp(-_DECAY_PER_MIN * (instants - pass_start))
            trapped, free = (np.average(curve(instants), weights=decay) for curve in (_integral, plasma_bq_ml))
            activity = (KI[index] * trapped + INTERCEPT[index] * free) * np.exp(-_DECAY_PER_MIN * pass_start)
            image = _image(activity, index, pass_start, start)
            image.StudyInstanceUID, image.FrameOfReferenceUID = study_uid, frame_uid
            image.SeriesInstanceUID, image.SeriesNumber = series_uid, number
            image.DecayFactor = f"{1 / decay.mean():.6f}"
            image.save_as(folder / f"{image.SOPInstanceUID}.dcm", enforce_file_format=True)
    return folder


def _image(activity, index, pass_start_min, start_min):
    def clock(minutes):
        return (_INJECTION + timedelta(minutes=float(minutes))).strftime("%H%M%S.%f")

    image, tracer = pydicom.Dataset(), pydicom.Dataset()
    image.file_meta = pydicom.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    slope = f"{activity.max() / 32000:.6g}"
    image.set_pixel_data(np.rint(activity / float(slope)).astype(np.int16), "MONOCHROME2", 16)
    tracer.update(
        {
            "Radiopharmaceutical": "Fluorodeoxyglucose",
            "RadiopharmaceuticalStartDateTime": _INJECTION.strftime("%Y%m%d%H%M%S"),
            "RadionuclideTotalDose": 250_000_000,
            "RadionuclideHalfLife": 6586.2,
        }
    )
    image.update(
        {
            **PATIENT,
            **dict.fromkeys(("StudyDate", "SeriesDate", "AcquisitionDate"), _INJECTION.strftime("%Y%m%d")),
            "SOPClassUID": PositronEmissionTomographyImageStorage,
            "Modality": "PT",
            "Manufacturer": "SIEMENS",
            "ImageType": ["ORIGINAL", "PRIMARY"],
            "SeriesType": ["WHOLE BODY", "IMAGE"],
            "PatientWeight": 70,
            "StudyTime": clock(0),
            "SeriesTime": clock(pass_start_min),
            "AcquisitionTime": clock(start_min),
            "ActualFrameDuration": round(DWELL_MIN * 60_000),
            "FrameReferenceTime": round((start_min + DWELL_MIN / 2 - pass_start_min) * 60_000),
            "RadiopharmaceuticalInformationSequence": [tracer],
            "Units": "BQML",
            "CountsSource": "EMISSION",
            "DecayCorrection": "START",
            "CorrectedImage": ["DECY", "ATTN", "SCAT"],
            "NumberOfSlices": SHAPE[0],
            "ImageIndex": index + 1,
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "ImagePositionPatient": [-60, -50, -200 + index * SPACING_MM],
            "PixelSpacing": [SPACING_MM, SPACING_MM],
            "SliceThickness": SPACING_MM,
            "RescaleSlope": slope,
            "RescaleIntercept": 0,
        }
    )
    return image


def read_series(folder: Path) -> list[pydicom.Dataset]:
    """The images in a folder, by position and then by time."""
    images = map(pydicom.dcmread, folder.rglob("*.dcm"))
    return sorted(images, key=lambda image: (float(image.ImagePositionPatient[2]), image.AcquisitionTime))


def read_header(folder: Path) -> pydicom.Dataset:
    """One of the objects in a folder."""
    return pydicom.dcmread(min(folder.glob("*.dcm")))


def read_values(folder: Path) -> np.ndarray:
    return np.stack([image.pixel_array * float(image.RescaleSlope) for image in read_series(folder)])
