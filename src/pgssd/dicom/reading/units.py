"""From a scanner's units to Bq/ml."""

import math
from dataclasses import dataclass

from pydicom import Dataset

from pgssd.dicom.elements import number, text
from pgssd.dicom.reading.scan import Image
from pgssd.errors import Refusal

_ACTIVITY_FACTOR, _SUV_FACTOR = "Philips (7053,1009)", "Philips (7053,1000)"


@dataclass(frozen=True)
class Unit:
    """What rescaled values are multiplied by to give Bq/ml, and the tags behind that.

    SUV has the decay divided out, so it gives Bq/ml at the header's injection time, whatever DecayCorrection says.
    """

    factor: float
    is_suv: bool
    evidence: str


def unconvertible(image: Image, units: str) -> str | None:
    """Why an image with these Units gives no activity concentration."""
    if units in ("BQML", "GML", "CM2ML"):
        return None
    if units != "CNTS":
        return f"its Units are {units or 'not stated'}, not Bq/ml or SUV"
    if number(image.tags[_ACTIVITY_FACTOR]) > 0 or number(image.tags[_SUV_FACTOR]) > 0:
        return None
    return "its Units are CNTS, without the Philips scale factors (7053,1009) and (7053,1000)"


def find_unit(image: Image, dose_bq: float) -> Unit:
    units, suv_type, factor = text(image.header, "Units").upper(), text(image.header, "SUVType").upper(), 1.0
    evidence = f"Units (0054,1001) {units}"
    if units == "BQML":
        return Unit(1, False, evidence)
    if units == "CNTS":
        if (factor := number(image.tags[_ACTIVITY_FACTOR])) > 0:
            return Unit(factor, False, f"{evidence} with {_ACTIVITY_FACTOR}")
        factor, suv_type, evidence = number(image.tags[_SUV_FACTOR]), "BW", f"{evidence} with {_SUV_FACTOR}"
    suv_type = "BSA" if units == "CM2ML" else suv_type or "BW"
    factor *= dose_bq / _body_size(image.header, suv_type)
    if not factor > 0:
        raise Refusal(
            f"The images hold SUV of type {suv_type}, and the headers lack the dose, weight, height or formula that "
            "turns it back into Bq/ml. Export the study in Bq/ml, or with the patient's characteristics."
        )
    return Unit(factor, True, f"{evidence}, SUV type {suv_type}, with the dose and the patient's size")


def weight_kg(header: Dataset) -> float:
    """PatientWeight, which some exports state in grams, or NaN."""
    weight = number(text(header, "PatientWeight"))
    return weight / 1000 if weight >= 1000 else weight if weight > 0 else math.nan


def _body_size(header: Dataset, suv_type: str) -> float:
    """The grams, or for BSA the square centimetres, by which this type of SUV multiplies. PS3.16 has the formulas."""
    weight, height = weight_kg(header), number(text(header, "PatientSize"))
    height = height if height > 3 else height * 100 if height > 0 else math.nan
    if suv_type == "BSA":
        return 71.84 * weight**0.425 * height**0.725
    stoutness, mass_index = (weight / height) ** 2, weight / (height / 100) ** 2
    male, female = {
        "BW": (weight, weight),
        "LBM": (1.1 * weight - 120 * stoutness, 1.07 * weight - 148 * stoutness),
        "LBMJAMES128": (1.1 * weight - 128 * stoutness, 1.07 * weight - 148 * stoutness),
        "LBMJANMA": (9270 * weight / (6680 + 216 * mass_index), 9270 * weight / (8780 + 244 * mass_index)),
        "IBW": (48 + 1.06 * (height - 152), 45.5 + 0.91 * (height - 152)),
    }.get(suv_type, (math.nan, math.nan))
    unstated = male if male == female else math.nan
    return 1000 * {"M": male, "F": female, "O": (male + female) / 2}.get(text(header, "PatientSex").upper(), unstated)
