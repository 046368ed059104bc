"""The regions as a DICOM measurement report (TID 1500)."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from pgssd import __version__
from pgssd.dicom.writing.documents import save_document
from pgssd.dicom.writing.encoding import new_uid
from pgssd.dicom.writing.output import dataset
from pgssd.regions.measurement import Measured, Values
from pgssd.settings import Settings

_SCHEME = "99PGSSD"
"""DICOM has no codes for Patlak analysis."""

_KI = Code("KI", _SCHEME, "Patlak net influx rate Ki")
_INTERCEPT = Code("INTERCEPT", _SCHEME, "Patlak intercept")
_METABOLIC_RATE = Code("MRGLU", _SCHEME, "Metabolic rate of glucose")
_GLUCOSE = Code("GLUCOSE", _SCHEME, "Plasma glucose")
_LUMPED_CONSTANT = Code("LC", _SCHEME, "Lumped constant")
_STANDARD_ERROR = Code("SE", _SCHEME, "Standard error of the mean")
_DENOISED = Code("DENOISED", _SCHEME, "Denoised")
_CONVENTIONAL = Code("CONVENTIONAL", _SCHEME, "Conventional, not denoised")
_SERIES_NUMBER = 7998


def write_measurements(
    regions: Sequence[Measured],
    image: Dataset,
    folder: Path,
    settings: Settings,
    *,
    denoised: bool,
    description: str,
    derivation: str,
) -> list[str]:
    """Write a group per region, placed by its centre in the series of `image`, and return the SeriesInstanceUID."""
    groups = [
        sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(new_uid(), measured.region.name),
            referenced_volume_surface=sr.VolumeSurface(
                "POINT",
                measured.centre_mm[None],
                image.FrameOfReferenceUID,
                source_series=sr.SourceSeriesForSegmentation(image.SeriesInstanceUID),
            ),
            geometric_purpose=codes.DCM.Center,
            algorithm_id=sr.AlgorithmIdentification("pgssd", __version__, [derivation]),
            measurements=list(_measurements(measured, settings, denoised)),
        )
        for measured in regions
    ]
    device = sr.DeviceObserverIdentifyingAttributes(generate_uid(entropy_srcs=["pgssd"]), "pgssd")
    context = sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))
    # highdicom refuses a malformed name, sex or date, so the patient is added afterwards.
    blanks = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate")
    uids = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
    evidence = dataset(**dict.fromkeys((*blanks, "StudyTime")), **{keyword: image[keyword].value for keyword in uids})
    document = sr.Comprehensive3DSR(
        evidence=[evidence],
        content=sr.MeasurementReport(context, codes.LN.PETUnspecifiedBodyRegion, groups)[0],
        series_instance_uid=new_uid(),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=new_uid(),
        instance_number=1,
        is_complete=True,
    )
    document.CodingSchemeIdentificationSequence = [dataset(CodingSchemeDesignator=_SCHEME, CodingSchemeName="pgssd")]
    return save_document(document, image, folder, description=description)


def _unit(ucum: str) -> Code:
    return Code(ucum, "UCUM", ucum)


def _measurements(measured: Measured, settings: Settings, denoised: bool) -> Iterator[sr.Measurement]:
    yield sr.Measurement(codes.SCT.Volume, measured.volume_ml, _unit("ml"))
    if denoised:
        yield from _statistics(measured.denoised, _DENOISED)
    yield from _statistics(measured.conventional, _CONVENTIONAL)
    if settings.glucose:
        yield sr.Measurement(_GLUCOSE, settings.glucose, _unit("mmol/l"))
        yield sr.Measurement(_LUMPED_CONSTANT, settings.lumped_constant, codes.UCUM.NoUnits)


def _statistics(values: Values, method: Code) -> Iterator[sr.Measurement]:
    suv, per_min = codes.UCUM.StandardizedUptakeValueBodyWeight, _unit("ml/min/ml")
    for name, derivation, value, unit in (
        (codes.DCM.Suvbw, codes.SCT.Mean, values.suv_mean, suv),
        (codes.DCM.Suvbw, codes.SCT.Maximum, values.suv_max, suv),
        (_KI, codes.SCT.Mean, values.ki_mean_per_min, per_min),
        (_KI, _STANDARD_ERROR, values.ki_se_per_min, per_min),
        (_KI, codes.DCM.PeakValueWithinROI, values.ki_peak_per_min, per_min),
        (_KI, codes.SCT.Maximum, values.ki_max_per_min, per_min),
        (_INTERCEPT, codes.SCT.Mean, values.intercept_mean, _unit("ml/ml")),
        (_METABOLIC_RATE, codes.SCT.Mean, values.mrglu_umol_min_100ml, _unit("umol/min/dl")),
    ):
        if value is not None:
            yield sr.Measurement(name, value, unit, derivation=derivation, method=method)
