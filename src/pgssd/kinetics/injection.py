"""Signs in FDG's images that the headers' time of injection is wrong.

Without blood or a scan of the bolus, nothing else would show it, and 15 min change Ki by about a sixth.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from pgssd.kinetics.aorta.curve import Points, RegionCurve, sample_points
from pgssd.kinetics.aorta.maps import TrunkMaps
from pgssd.kinetics.dose import after_an_hour, trusted_suv_per_bq_ml
from pgssd.kinetics.input_function import InputFunction
from pgssd.kinetics.population import PopulationModel
from pgssd.study import Study

_LEAST_SHIFT_MIN = 8.0
_EVIDENCE = 10.0
"""The fall in chi-square that counts. Chance gives it about once in a thousand."""

_HOT_OVER_BLOOD = 2.5
_BELOW_HEART_MM = 30.0
_LEAST_INTERCEPT_MIN = -4.0
_PLASMA_SUV = (0.5, 4.5)
_REMEDY = "Check the time of injection, and give the true one with --injection-time."


def shape_failure(model: PopulationModel, blood: RegionCurve, noise: float) -> str | None:
    """Blood falls ever more slowly, so the bend of its curve dates it."""
    stated = model.fit(blood, noise=noise).misfit
    shifts_min = np.arange(-30.0, min(blood.start_min.min() - 2, 120), 2)
    shifts_min = shifts_min[blood.end_min.max() - shifts_min <= model.curve.time_min[-1]]
    misfits = [model.fit(replace(blood, start_min=blood.start_min - each), noise=noise).misfit for each in shifts_min]
    if not misfits or stated - min(misfits) < _EVIDENCE:
        return None
    if abs(shift_min := float(shifts_min[np.argmin(misfits)])) < _LEAST_SHIFT_MIN:
        return None
    return (
        f"The blood in the images falls as if the injection had been roughly {abs(shift_min):.0f} min "
        f"{'later' if shift_min > 0 else 'earlier'} than the headers say. {_REMEDY}"
    )


def dose_failure(fitted: Study, function: InputFunction) -> str | None:
    """An injection that is dated an hour early nearly triples the blood's apparent SUV at 60 min."""
    suv = after_an_hour(float(function.at(fitted.middle_min).mean()), fitted.middle_min)
    suv *= trusted_suv_per_bq_ml(fitted) or 0
    if not suv or _PLASMA_SUV[0] < suv < _PLASMA_SUV[1]:
        return None
    return (
        f"By the dose and the weight, the blood in the images has a plasma SUV of {suv:.2g} after an hour, and about 2 "
        f"is usual. Check those two, and the aorta in the report. {_REMEDY}"
    )


def uptake_failure(fitted: Study, maps: TrunkMaps, chest_mm: Points, function: InputFunction) -> str | None:
    """Tissue cannot have trapped FDG before the injection, so its Patlak line cannot cross zero after the origin.

    This looks at the brightest tissue from `chest_mm` upwards, where there is no urine.
    """
    above = maps.middles_mm[:, 2] > chest_mm[:, 2].mean() - _BELOW_HEART_MM
    level = function.at(fitted.middle_min).mean() / maps.unit.at(fitted.middle_min).mean()
    hot = (maps.smooth(maps.mean, 3, 3) > _HOT_OVER_BLOOD * level) & above[:, None, None]
    # With a margin, slow motion takes no activity in or out.
    cells = np.argwhere(ndimage.binary_dilation(hot, np.ones((3, 3, 3), bool)))
    tissue = sample_points(fitted, maps.grid.position_mm(cells)) if len(cells) else None
    if tissue is None:
        return None
    design = np.column_stack(
        [part @ tissue.shares for part in function.frame_means(tissue.start_min, tissue.duration_min)]
    )
    solver = np.linalg.pinv(design)
    ki, intercept = parameters = solver @ tissue.activity_bq_ml
    noise = np.linalg.norm(tissue.activity_bq_ml - design @ parameters) / np.sqrt(len(design) - 2)
    if ki <= 0 or (intercept + 3 * noise * np.linalg.norm(solver[1])) / ki > _LEAST_INTERCEPT_MIN:
        return None
    return (
        f"The brightest tissue has a Patlak intercept of {intercept:.2f}, and a negative one means that the injection "
        f"was later than the headers say. {_REMEDY}"
    )
