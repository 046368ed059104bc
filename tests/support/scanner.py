"""One phantom, as different scanners export it. The headers are built without the product's writer."""

from copy import deepcopy
from datetime import datetime, timedelta

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reader import read_study
from pgssd.errors import Refusal
from pgssd.kinetics.input_function import feng
from pgssd.kinetics.patlak import Patlak, fit_maps

SHAPE = (8, 5, 6)
SPACING_MM = (5.0, 3.0, 2.0)
ORIGIN_MM = np.array([-20.0, -10.0, -112.4])
AXIAL = (1, 0, 0, 0, 1, 0)
INJECTION = datetime(2024, 3, 5, 10, 30)
HALF_LIFE_S, DOSE_BQ, WEIGHT_KG = 6586.2, 250e6, 70.0
PASS_STARTS_MIN = (20, 26, 35, 50, 70)
STUDY_UID, FRAME_UID = uid.generate_uid(), uid.generate_uid()
PATIENT = {"PatientName": "Quillfeather^Ottoline", "PatientID": "MRN-7731904", "PatientBirthDate": "19470311"}

PLASMA = feng().scaled(400)
# Low Ki under a large intercept is like the liver, where a wrong slice time shows most.
KI = np.random.default_rng(0).uniform(0.003, 0.03, SHAPE)
INTERCEPT = np.random.default_rng(1).uniform(0.3, 0.9, SHAPE)
_RATE = np.log(2) / HALF_LIFE_S


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def schedule(motion="continuous", starts_min=PASS_STARTS_MIN):
    """The start and duration in seconds of each pass and slice."""
    index = np.arange(SHAPE[0])
    offset_s, duration_s = {
        "continuous": (index * 30.0, 40.0 + index),
        "beds": (index // 2 * 70.0, 65.0),
        "still": (index * 0.0, 300.0),
        "both ways": (index * 30.0, 40.0),
    }[motion]
    start_s = np.add.outer(np.multiply(starts_min, 60.0), offset_s)
    if motion == "both ways":
        start_s[1::2] = start_s[1::2, ::-1]
    return start_s, np.broadcast_to(duration_s, start_s.shape)


def activity(start_s, duration_s, slices=slice(None)):
    integral, plasma = (mean[..., None, None] for mean in PLASMA.frame_means(start_s / 60, duration_s / 60))
    return KI[slices] * integral + INTERCEPT[slices] * plasma


def scan(
    *,
    motion="continuous",
    starts_min=PASS_STARTS_MIN,
    per_pass=False,
    decay="START",
    marks="mean",
    follows_bed=True,
    factors=True,
    units="BQML",
    orientation=AXIAL,
    injection=INJECTION,
    number=10,
    times=None,
    slices=slice(None),
    **elements,
):
    """The images, by pass and then by slice. `marks` is what FrameReferenceTime marks in a frame."""
    start_s, duration_s = times or schedule(motion, starts_min)
    values = activity(start_s, duration_s, slices)
    normal = np.cross(orientation[:3], orientation[3:])
    mean_offset_s = np.log(_RATE * duration_s / (1 - np.exp(-_RATE * duration_s))) / _RATE
    marked_s = start_s + {"mean": mean_offset_s, "middle": duration_s / 2, "start": 0}[marks]
    series_uids = [uid.generate_uid() for _ in start_s]
    images = []
    for (p, z), begin_s in np.ndenumerate(start_s):
        series = p if per_pass else 0
        series_s, mean_s = start_s[series].min(), begin_s + mean_offset_s[p, z]
        reference_s = {"START": series_s, "ADMIN": 0, "NONE": mean_s}[decay]
        image = _blank(injection)
        stamp(image, "Series", injection + timedelta(seconds=series_s))
        stamp(image, "Acquisition", injection + timedelta(seconds=begin_s if follows_bed else start_s[p].min()))
        position = ORIGIN_MM + normal * SPACING_MM[0] * range(SHAPE[0])[slices][z]
        image.update(
            item(
                SeriesInstanceUID=series_uids[series],
                SeriesNumber=number + series,
                SeriesDescription=f"WB pass {p + 1}" if per_pass else "WB dynamic",
                SeriesType=["WHOLE BODY" if per_pass else "DYNAMIC", "IMAGE"],
                NumberOfSlices=start_s.shape[1],
                InstanceNumber=start_s.size - len(images),
                ImagePositionPatient=[f"{value:.4f}" for value in position],
                ImageOrientationPatient=[f"{value:.6f}" for value in orientation],
                ActualFrameDuration=round(duration_s[p, z] * 1000),
                FrameReferenceTime=f"{(marked_s[p, z] - series_s) * 1000:.1f}",
                DecayCorrection=decay,
                CorrectedImage=["ATTN", "SCAT", *["DECY"] * (decay != "NONE")],
            )
        )
        if decay != "NONE":
            image.DecayFactor = f"{np.exp(_RATE * (mean_s - reference_s)) if factors else 1:.5f}"
        _store(image, values[p, z], np.exp(-_RATE * reference_s), units)
        image.update(elements)
        images.append(image)
    return images


def early_bed(**options):
    """Six frames over the bolus, of slices 3 to 5."""
    start_s = np.repeat([[0.0], [5], [10], [20], [60], [180]], 3, axis=1)
    times = start_s, np.diff(start_s, axis=0, append=360)
    return scan(times=times, slices=slice(3, 6), **{"number": 2, "SeriesDescription": "Heart", **options})


def stamp(image, prefix, moment):
    image.update({f"{prefix}Date": f"{moment:%Y%m%d}", f"{prefix}Time": f"{moment:%H%M%S.%f}"})


def moment(image, prefix):
    return datetime.strptime(image[f"{prefix}Date"].value + image[f"{prefix}Time"].value, "%Y%m%d%H%M%S.%f")


def shift(images, prefix, seconds):
    for image in images:
        stamp(image, prefix, moment(image, prefix) + timedelta(seconds=seconds))


def tracer(image):
    return image.RadiopharmaceuticalInformationSequence[0]


def of_pass(images, number):
    return images[(number - 1) * SHAPE[0] : number * SHAPE[0]]


def _blank(injection):
    image = item(
        **PATIENT,
        SOPClassUID=uid.PositronEmissionTomographyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=STUDY_UID,
        FrameOfReferenceUID=FRAME_UID,
        Modality="PT",
        Manufacturer="SIEMENS",
        ImageType=["ORIGINAL", "PRIMARY"],
        PatientWeight=WEIGHT_KG,
        PatientPosition="HFS",
        PixelSpacing=list(SPACING_MM[1:]),
        SliceThickness=SPACING_MM[0],
        RescaleIntercept=0,
        RadiopharmaceuticalInformationSequence=[
            item(
                Radiopharmaceutical="Fluorodeoxyglucose",
                RadiopharmaceuticalStartTime=f"{injection:%H%M%S}",
                RadiopharmaceuticalStartDateTime=f"{injection:%Y%m%d%H%M%S}",
                RadionuclideTotalDose=DOSE_BQ,
                RadionuclideHalfLife=HALF_LIFE_S,
            )
        ],
    )
    image.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    return image


def _store(image, values_bq_ml, remaining, units):
    values = values_bq_ml * (WEIGHT_KG * 1000 / DOSE_BQ if units in ("GML", "Philips SUV") else remaining)
    slope = f"{values.max() / 32000:.7g}"
    image.set_pixel_data(np.rint(values / float(slope)).astype(np.int16), "MONOCHROME2", 16)
    image.Units, image.RescaleSlope = units if "Philips" not in units else "CNTS", slope
    if "Philips" in units:
        image.RescaleSlope = 1
        image.add_new(0x70530010, "LO", "Philips PET Private Group")
        image.add_new(0x70531000, "DS", slope if units == "Philips SUV" else "0")
        image.add_new(0x70531009, "DS", "0" if units == "Philips SUV" else slope)


def enhanced(images):
    """The images of one series as an Enhanced PET object, with its frames in reverse order."""
    first = images[0]
    result = item(
        **{keyword: first[keyword].value for keyword in (*PATIENT, "PatientWeight", "Modality", "Manufacturer")},
        **{f"Series{part}": first[f"Series{part}"].value for part in ("InstanceUID", "Number", "Date", "Time")},
        SOPClassUID=uid.EnhancedPETImageStorage,
        StudyInstanceUID=STUDY_UID,
        FrameOfReferenceUID=FRAME_UID,
        ImageType=["ORIGINAL", "PRIMARY", "DYNAMIC", "NONE"],
        AttenuationCorrected="YES",
        DecayCorrected="YES",
        DecayCorrectionDateTime=first.SeriesDate + first.SeriesTime
        if first.DecayCorrection == "START"
        else tracer(first).RadiopharmaceuticalStartDateTime,
        RadiopharmaceuticalInformationSequence=[
            item(
                RadiopharmaceuticalCodeSequence=[item(CodeValue="35321007", CodingSchemeDesignator="SCT")],
                RadiopharmaceuticalStartDateTime=tracer(first).RadiopharmaceuticalStartDateTime,
                RadionuclideTotalDose=DOSE_BQ / 1e6,
                RadionuclideHalfLife=HALF_LIFE_S,
            )
        ],
        SharedFunctionalGroupsSequence=[
            item(
                PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing, SliceThickness=first.SliceThickness)],
                PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
            )
        ],
        PerFrameFunctionalGroupsSequence=[_functional_groups(image) for image in images[::-1]],
    )
    result.file_meta = deepcopy(first.file_meta)
    result.set_pixel_data(np.stack([image.pixel_array for image in images[::-1]]), "MONOCHROME2", 16)
    return result


def _functional_groups(image):
    marked = moment(image, "Series") + timedelta(milliseconds=float(image.FrameReferenceTime))
    content = item(
        FrameAcquisitionDateTime=image.AcquisitionDate + image.AcquisitionTime,
        FrameReferenceDateTime=f"{marked:%Y%m%d%H%M%S.%f}",
        FrameAcquisitionDuration=float(image.ActualFrameDuration),
    )
    mapping = item(
        RealWorldValueSlope=float(image.RescaleSlope),
        RealWorldValueIntercept=0.0,
        MeasurementUnitsCodeSequence=[item(CodeValue={"BQML": "Bq/ml", "GML": "g/ml{SUVbw}"}[image.Units])],
    )
    return item(
        FrameContentSequence=[content],
        PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
        PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=0, RescaleType="US")],
        RealWorldValueMappingSequence=[mapping],
        PETFrameCorrectionFactorsSequence=[item(DecayFactor=image.DecayFactor)],
    )


def save(images, folder):
    """Write the images under names that say nothing of their order, and return the paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / uid.generate_uid(prefix=None)[-12:] for _ in images]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def read(images, folder, **options):
    save(images, folder)
    return read_study(folder, ReadOptions(**options))


def assert_right_ki(study):
    ki = fit_maps(study.frames, Patlak.for_study(study, PLASMA)).ki_per_min
    np.testing.assert_allclose(ki, KI, rtol=0.005)


def assert_refused(images, folder, pattern, **options):
    with pytest.raises(Refusal, match=pattern) as caught:
        read(images, folder, **options)
    assert not any(part in str(caught.value) for part in ("Quillfeather", "7731904", "1947", "2024", str(folder)))
