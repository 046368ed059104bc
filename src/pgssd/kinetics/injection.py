"""Signs in FDG's images that the headers' time of injection is wrong.

Without blood or a scan of the bolus, nothing else would show it, and 15 min change Ki by about a sixth.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from pgssd.kinetics.aorta.curve import Points, RegionCurve, sample_points
from pgssd.kinetics.aorta.maps import TrunkMaps
from pgssd.kinetics.dose import after_an_hour, trusted_suv_per_bq_ml
from pgssd.kinetics.input_function import InputFunction
from pgssd.kinetics.population import PopulationModel
from pgssd.study import Study

_LEAST_SHIFT_MIN = 8.0
_EVIDENCE = 10.0
"""The fall in chi-square that counts. Chance gives it about once in a thousand."""

_HOT_OVER_BLOOD = 2.0
_MOST_SPOTS, _LEAST_CELLS, _MOST_CELLS = 10, 6, 2000
_BELOW_HEART_MM = 30.0
_LEAST_INTERCEPT_MIN = -2.0
_USUAL_SUV, _SUV_SPREAD = 2.0, 0.3
_PLASMA_SUV = (0.5, 4.5)
_REMEDY = "Check the time of injection, and give the true one with --injection-time."


def shape_failure(fitted: Study, model: PopulationModel, blood: RegionCurve, noise: float) -> str | None:
    """Blood falls ever more slowly, so the bend of its curve dates it. So does its level, given dose and weight."""
    suv_per_bq_ml = trusted_suv_per_bq_ml(fitted)

    def misfit(shift_min: float) -> float:
        fit = model.fit(replace(blood, start_min=blood.start_min - shift_min), noise=noise)
        if not suv_per_bq_ml:
            return fit.misfit
        times_min = blood.time_min - shift_min
        suv = after_an_hour(float(fit.function.at(times_min).mean()), times_min) * suv_per_bq_ml
        return fit.misfit + (np.log(suv * 2 ** (-shift_min / fitted.half_life_min) / _USUAL_SUV) / _SUV_SPREAD) ** 2

    shifts_min = np.arange(-30.0, min(blood.start_min.min() - 2, 120), 3)
    shifts_min = shifts_min[blood.end_min.max() - shifts_min <= model.curve.time_min[-1]]
    misfits = [misfit(each) for each in shifts_min]
    if not misfits or misfit(0) - min(misfits) < _EVIDENCE:
        return None
    if abs(shift_min := float(shifts_min[np.argmin(misfits)])) < _LEAST_SHIFT_MIN:
        return None
    return (
        f"The blood in the images looks as if the injection had been roughly {abs(shift_min):.0f} min "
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

    This looks at the bright spots from `chest_mm` upwards, where there is no urine. One spot alone may be saliva, so
    it takes two, or the greatest.
    """
    above = maps.middles_mm[:, 2] > chest_mm[:, 2].mean() - _BELOW_HEART_MM
    level = function.at(fitted.middle_min).mean() / maps.unit.at(fitted.middle_min).mean()
    spots, _ = ndimage.label((maps.smooth(maps.mean, 3, 3) > _HOT_OVER_BLOOD * level) & above[:, None, None])
    cells = np.argwhere(spots)
    numbers = spots[*cells.T]
    sizes, negative = np.bincount(numbers, minlength=1), []
    for number in np.argsort(-sizes)[: min(_MOST_SPOTS, np.count_nonzero(sizes >= _LEAST_CELLS))]:
        own = cells[numbers == number]
        tissue = sample_points(fitted, maps.grid.position_mm(own[:: len(own) // _MOST_CELLS + 1]))
        negative.append(tissue is not None and _has_negative_intercept(tissue, function))
    if sum(negative) < 2 and not any(negative[:1]):
        return None
    return (
        "The brightest tissue has a negative Patlak intercept, which means that the injection was later than the "
        f"headers say. {_REMEDY}"
    )


def _has_negative_intercept(tissue: RegionCurve, function: InputFunction) -> bool:
    means = function.frame_means(tissue.start_min, tissue.duration_min)
    design = np.column_stack([part @ tissue.shares for part in means])
    solver, freedom = np.linalg.pinv(design), len(design) - 2
    ki, intercept = parameters = solver @ tissue.activity_bq_ml
    noise = np.linalg.norm(tissue.activity_bq_ml - design @ parameters) / np.sqrt(freedom)
    highest = intercept + special.stdtrit(freedom, 0.99) * noise * np.linalg.norm(solver[1])
    return bool(ki > 0 and highest < _LEAST_INTERCEPT_MIN * ki)
