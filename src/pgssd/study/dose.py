"""Whether the stated dose and weight can be those of the patient in the images."""

from dataclasses import replace

import numpy as np

from pgssd.study.study import Study

_MOST_OF_THE_DOSE = 1.5
_MEAN_SUV = (0.03, 12.0)
"""Legs alone lie near 0.3 and a brain alone near 5. A dose in mCi that is read as MBq makes both 37 times as much."""


def dose_conflict(study: Study) -> str | None:
    """Why the images rule out the dose or the weight, if they do."""
    dose_bq, suv_per_bq_ml = study.origin.dose_bq, study.suv_per_bq_ml
    if not dose_bq or not (body := np.count_nonzero(study.survey.body)):
        return None
    total_bq = float(np.median(study.survey.mean_bq_ml)) * study.survey.body.size * study.grid.voxel_ml
    mean_suv = suv_per_bq_ml and suv_per_bq_ml * total_bq / (body * study.grid.voxel_ml)
    if total_bq > _MOST_OF_THE_DOSE * dose_bq:
        finding = f"The images hold {total_bq / 1e6:.3g} MBq, and the dose is stated as {dose_bq / 1e6:.3g} MBq"
    elif mean_suv and not _MEAN_SUV[0] < mean_suv < _MEAN_SUV[1]:
        finding = f"A dose of {dose_bq / 1e6:.3g} MBq and the stated weight give the body a mean SUV of {mean_suv:.2g}"
    else:
        return None
    return (
        f"{finding}, which cannot be, so there is no SUV. Check whether the dose was entered in mCi, and the units of "
        "the weight and the images. Ki needs neither dose nor weight."
    )


def without_dose(study: Study, reason: str) -> Study:
    """The study as if no dose were stated, so that no result passes a wrong one on."""
    return replace(
        study,
        suv_per_bq_ml=None,
        early_bed=study.early_bed and without_dose(study.early_bed, reason),
        source=study.source and replace(study.source, dose_bq=None),
        origin=replace(study.origin, dose_bq=None, warnings=(*study.origin.warnings, reason)),
    )
