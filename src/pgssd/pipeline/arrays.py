"""The whole job on arrays, without files."""

from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgssd.errors import Refusal
from pgssd.pipeline import stages
from pgssd.pipeline.job import Adapt, Display, Job, prepare_denoiser
from pgssd.pipeline.record import describe
from pgssd.pipeline.sequence import compute
from pgssd.settings import Settings, load_settings
from pgssd.study import Study
from pgssd.study.frames import Array, ArrayFrames
from pgssd.study.grid import Grid
from pgssd.study.limits import moving_couch_warnings, require_schedule, require_size, require_spacing
from pgssd.study.origin import Origin
from pgssd.study.tracers import FDG, nuclide_in, nuclide_with, tracer_name

_FOR_FILES = ("series", "injection_time", "slice_times", "decay_reference", "nifti", "parametric_map")
_DOSE_MBQ, _WEIGHT_KG, _HALF_LIFE_MIN = (0.1, 1e4), (0.01, 500.0), (0.5, 1e7)


class Analysis(NamedTuple):
    """The fitted passes after denoising, in Bq/ml; maps with axes (slice, row, column), Ki in ml/min/ml; the record."""

    frames: Array
    ki: Array
    ki_sd: Array
    ki_conventional: Array
    intercept: Array
    record: dict[str, Any]


def analyse(
    frames: ArrayLike,
    *,
    start_min: ArrayLike,
    duration_min: ArrayLike,
    spacing_mm: ArrayLike,
    plasma_min: ArrayLike | None = None,
    plasma_bq_ml: ArrayLike | None = None,
    half_life_min: float | None = None,
    dose_mbq: float | None = None,
    weight_kg: float | None = None,
    settings: Settings | None = None,
    adapt: Adapt | None = None,
    display: Display | None = None,
    **options: object,
) -> Analysis:
    """Denoise and fit an array, through the stages and checks of `pgssd run`. Read `record["verdict"]` first.

    `frames` has the axes (pass, slice, row, column) and is in Bq/ml, decay-corrected to injection. It is not changed.
    Slices run from feet to head, rows from front to back, and columns from the patient's right to left; `spacing_mm`
    is in that order. Times are minutes from injection, per pass or per pass and slice. Without plasma, the population
    curve is fitted to the aorta. `options` are fields of `Settings`, such as `t_star`, `denoiser` and `tracer`.

    >>> analyse(frames, start_min=[20, 30, 40, 50], duration_min=10, spacing_mm=(3, 2, 2), t_star=15).ki
    """
    settings = load_settings(None, (settings.model_dump(exclude_unset=True) if settings else {}) | options)
    if unusable := [name for name in _FOR_FILES if getattr(settings, name)]:
        raise Refusal(f"The setting {unusable[0]} is about files, and analyse reads and writes none. Leave it out.")
    if (plasma_min is None) != (plasma_bq_ml is None):
        raise Refusal("plasma_min and plasma_bq_ml go together. Give both, or neither.")
    samples = None if plasma_min is None or plasma_bq_ml is None else (plasma_min, plasma_bq_ml)
    study = _study(frames, start_min, duration_min, spacing_mm, settings.given_tracer or FDG, half_life_min)
    job = Job(settings, prepare_denoiser(settings, adapt), adapt, display, samples=samples)
    results = compute(job, stages.select(job, _with_dose(study, dose_mbq, weight_kg)))
    fit = results.fit
    maps = (fit.maps.ki_per_min, fit.uncertainty.ki_sd_per_min, fit.conventional.ki_per_min, fit.maps.intercept)
    ki, ki_sd, ki_conventional, intercept = (np.asarray(volume[:]) for volume in maps)
    return Analysis(fit.denoised.study.frames.block(), ki, ki_sd, ki_conventional, intercept, describe(job, results))


def _numbers(name: str, values: ArrayLike) -> NDArray[Any]:
    if np.ma.is_masked(values):
        raise Refusal(f"{name} has masked values. Fill them, as with .filled(0) for voxels outside the field of view.")
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        array = np.empty(0)
    if array.dtype.kind not in "iuf" or not array.size:
        raise Refusal(f"{name} is no array of real numbers. Give a NumPy array, or lists of equal length.")
    if not np.isfinite([array.min(), array.max()]).all():
        raise Refusal(f"{name} holds NaN or infinity. Replace them; a voxel outside the field of view is 0.")
    return array


def _number(name: str, value: object, limits: tuple[float, float]) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real | np.ndarray) or isinstance(value, bool) or np.asarray(value).ndim:
        raise Refusal(f"{name} is of the type {type(value).__name__}. Give one number, or leave it out.")
    number, (low, high) = float(_numbers(name, np.asarray(value))), limits
    if not low <= number <= high:
        raise Refusal(f"{name} is {number:g}, and must lie between {low:g} and {high:g}. Check its unit.")
    return number


def _times(name: str, values: ArrayLike, shape: tuple[int, ...], *, may_be_one: bool = False) -> NDArray[np.float64]:
    times = _numbers(name, values).astype(float)
    if times.shape not in (shape[:1], shape[:2]) and not (may_be_one and times.shape == ()):
        raise Refusal(
            f"{name} has the shape {times.shape}, and frames of the shape {shape} need {shape[:1]} or {shape[:2]}. "
            "Check that the axes of frames are (pass, slice, row, column): nibabel's come in the reverse order."
        )
    return np.broadcast_to(times[:, None] if times.ndim == 1 else times, shape[:2]).copy()


def _study(
    frames: ArrayLike,
    start: ArrayLike,
    duration: ArrayLike,
    spacing: ArrayLike,
    tracer: str,
    half_life_min: float | None,
) -> Study:
    activity_bq_ml, spacing_mm = _numbers("frames", frames), _numbers("spacing_mm", spacing).astype(float)
    if activity_bq_ml.ndim != 4:
        raise Refusal(f"frames has the shape {activity_bq_ml.shape}. Give it four axes: (pass, slice, row, column).")
    passes, slices, rows, columns = shape = activity_bq_ml.shape
    start_min, duration_min = (
        _times("start_min", start, shape),
        _times("duration_min", duration, shape, may_be_one=True),
    )
    require_size(passes, shape[1:])
    if spacing_mm.shape not in ((), (3,)):
        raise Refusal(f"spacing_mm has {spacing_mm.size} values. Give three: between slices, rows and columns.")
    slice_mm, row_mm, column_mm = np.broadcast_to(spacing_mm, 3).tolist()
    grid = Grid((slices, rows, columns), (slice_mm, row_mm, column_mm))
    require_spacing(grid.spacing_mm, "spacing_mm")
    half_life_min = _half_life_min(tracer, half_life_min)
    require_schedule(start_min, duration_min, half_life_min, "start_min and duration_min, which are in minutes")
    remedy = "Give start_min and duration_min per pass and slice."
    return Study(
        ArrayFrames(activity_bq_ml.astype(np.float32, copy=False)),
        grid,
        start_min,
        duration_min,
        tuple(range(1, passes + 1)),
        half_life_min=half_life_min,
        tracer=tracer_name(tracer),
        origin=Origin(warnings=tuple(moving_couch_warnings(grid, remedy)) * (np.ndim(start) == 1)),
    )


def _half_life_min(tracer: str, stated: float | None) -> float:
    nuclide, given = nuclide_in(tracer), _number("half_life_min", stated, _HALF_LIFE_MIN)
    if given is None:
        if nuclide:
            return nuclide.half_life_min
        raise Refusal('The tracer has a name without a nuclide. Give half_life_min, or a name like "68Ga-PSMA".')
    if nuclide and nuclide_with(given) != nuclide:
        raise Refusal(
            f"half_life_min is {given:g}, and the tracer's name means {nuclide}, with {nuclide.half_life_min:.4g} min. "
            "Give it in minutes or leave it out, or name the right tracer."
        )
    if not nuclide_with(given) and (meant := nuclide_with(given / 60)):
        raise Refusal(f"half_life_min is {given:g}, which is the half-life of {meant} in seconds. Give it in minutes.")
    return given


def _with_dose(study: Study, dose_mbq: float | None, weight_kg: float | None) -> Study:
    dose_mbq, weight_kg = _number("dose_mbq", dose_mbq, _DOSE_MBQ), _number("weight_kg", weight_kg, _WEIGHT_KG)
    dose_bq = dose_mbq and 1e6 * dose_mbq
    suv_per_bq_ml = dose_bq and weight_kg and 1000 * weight_kg / dose_bq
    return replace(study, suv_per_bq_ml=suv_per_bq_ml, origin=replace(study.origin, dose_bq=dose_bq))
