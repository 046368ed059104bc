"""What the dose and the weight say about the level of the blood."""

import numpy as np

from pgssd.kinetics.input_function import Times, feng
from pgssd.study import Study

FDG_PLASMA_SUV = (0.5, 6.5)
"""After an hour it is near 2. These limits leave room for small children, obesity and kidney failure."""

_BODY_SUV = (0.1, 10.0)


def body_bq_ml(study: Study) -> float | None:
    """The mean activity in the body, if there is a body."""
    survey = study.survey
    return float(survey.mean_bq_ml.mean() / survey.body.mean()) if survey.body.any() else None


def trusted_suv_per_bq_ml(study: Study) -> float | None:
    """Weight over dose, unless the images themselves show that one of the two is wrong."""
    body_suv = (body_bq_ml(study) or 0) * (study.suv_per_bq_ml or 0)
    return study.suv_per_bq_ml if _BODY_SUV[0] < body_suv < _BODY_SUV[1] else None


def after_an_hour(plasma_bq_ml: float, time_min: Times) -> float:
    """What FDG's mean over these times becomes at 60 min, by the Feng curve."""
    model = feng(end_min=max(float(time_min.max()), 60))
    return plasma_bq_ml * float(model.at(60) / np.mean(model.at(time_min)))
