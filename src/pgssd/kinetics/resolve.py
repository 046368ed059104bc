"""Choosing a study's input function: its blood samples, or else the population curve scaled to its aorta."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import AortaCurve, Points, centre_of, sample_aorta
from pgssd.kinetics.aorta.search import find_aorta
from pgssd.kinetics.blood.check import BloodCheck, check_magnitude
from pgssd.kinetics.blood.completion import Completed, complete
from pgssd.kinetics.blood.files import BloodSamples, file_sha256, find_blood, read_blood
from pgssd.kinetics.input_function import InputFunction
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.population import bolus_frames, scale_to_aorta, with_bolus
from pgssd.kinetics.template import SCALE_WINDOW_MIN, read_population
from pgssd.masks import read_mask
from pgssd.study import Study

_SLOWEST_FALL_PER_MIN = 0.003
_LONG_GAP_MIN = 30.0


@dataclass(frozen=True, eq=False)
class ResolvedInput:
    """An input function that covers every fitted frame, and the evidence for it.

    `record` is ready for JSON, and holds no path and no identifier. `aorta` covers all passes, and `bolus` the early
    frames; both are whole blood, which `record["plasma_to_blood"]` turns into plasma.
    """

    function: InputFunction
    description: str
    record: dict[str, Any]
    warnings: tuple[str, ...] = ()
    samples: BloodSamples | None = None
    aorta: AortaCurve | None = None
    bolus: AortaCurve | None = None


@dataclass(frozen=True, eq=False)
class _Aorta:
    """The aorta's curve in all passes, in the fitted ones and during the bolus."""

    whole: AortaCurve
    fitted: AortaCurve
    bolus: AortaCurve | None


def resolve_input(study: Study, fitted: Study, folder: Path | None, options: InputOptions) -> ResolvedInput:
    """The input function for the passes `fitted` of the undenoised `study`, which was read from `folder`."""
    path = options.aif or (find_blood(folder) if folder else None)
    end_min = float((fitted.start_min + fitted.duration_min).max())
    resolved = (
        _from_blood(path, study, fitted, end_min, options)
        if path
        else _from_population(study, fitted, end_min, options)
    )
    resolved.record.update(
        plasma_to_blood=options.plasma_to_blood,
        population_sha256=file_sha256(options.pbif) if options.pbif else None,
        aorta=resolved.aorta and _describe_aorta(resolved.aorta, options),
    )
    return resolved


def _from_blood(path: Path, study: Study, fitted: Study, end_min: float, options: InputOptions) -> ResolvedInput:
    guide = read_population(options.pbif, 0.0).function
    injection = study.source.injection if study.source else None
    try:
        samples = read_blood(path, options, injection=injection, half_life_min=study.half_life_min)
        curve = complete(samples, guide, end_min)
    except Refusal as refusal:
        raise Refusal(f"The blood file cannot be used. {refusal}") from refusal
    warnings = _completion_warnings("blood curve", curve, end_min)
    if lines := samples.incomplete_lines:
        warnings.append(
            f"Lines of the blood file without a time or a value are skipped: {len(lines)}, from line {lines[0]}."
        )

    aorta = _measure_aorta(study, fitted, options)
    check = BloodCheck.of(curve.function, aorta.fitted, options.plasma_to_blood) if aorta else None
    if aorta is None or check is None:
        if not options.skip_blood_check:
            check_magnitude(curve.function, fitted)
        warnings.append("The blood is unchecked: no aorta was found to compare it with. --aorta takes a mask.")
    elif not check.agrees:
        if not options.skip_blood_check:
            raise check.refusal(float(np.median(aorta.fitted.time_min)), study.half_life_min)
        warnings.append(f"The blood contradicts the aorta (ratio {check.level:.3g}), and is used as asked.")
    record = {
        "kind": "blood",
        "blood_sha256": samples.sha256,
        "samples": len(samples.time_min),
        "conversions": list(samples.conversions),
        "check": {"outcome": "agrees" if check.agrees else "overridden", **asdict(check)}
        if check
        else {"outcome": "unchecked"},
        **_completion_record(curve, end_min),
    }
    description = "blood samples" + (", completed from the population curve" if curve.sampled_from_min else "")
    curves = (aorta.whole, aorta.bolus) if aorta else ()
    return ResolvedInput(curve.function, description, record, tuple(warnings), samples, *curves)


def _from_population(study: Study, fitted: Study, end_min: float, options: InputOptions) -> ResolvedInput:
    if options.blood_delay_s or options.blood_decay:
        raise Refusal("--blood-delay-s and --blood-decay describe a blood file, and there is none. Give it with --aif.")
    population = read_population(options.pbif, end_min)
    aorta = _measure_aorta(study, fitted, options)
    if aorta is None:
        raise Refusal(
            "There is no blood file, and the descending aorta was not found with confidence in the images. Give a "
            "mask of it with --aorta (NIfTI, DICOM SEG or RTSTRUCT), or blood samples with --aif."
        )
    warnings = _completion_warnings("population curve", population, end_min)
    wants_window = options.scale_window == "30-60"
    scaling = scale_to_aorta(population.function, aorta.whole, fitted.pass_numbers, window=wants_window)
    window = "{:g}-{:g} min".format(*SCALE_WINDOW_MIN) if scaling.in_window else "the fitted passes"
    if scaling.distrusted:
        warnings.append(f"The aorta is off its curve in unfitted passes {list(scaling.distrusted)}, which are ignored.")
    if wants_window and not scaling.in_window:
        warnings.append("The passes do not cover 30-60 min, so the population curve is scaled over the fitted passes.")

    scale = scaling.factor * options.plasma_to_blood
    function = population.function.scaled(scale)
    measured = with_bolus(function, aorta.bolus, options.plasma_to_blood) if aorta.bolus else None
    if measured is None and (aorta.bolus or study.early_bed):
        warnings.append("The early frames are not used: they miss the aorta or the bolus, or contradict the passes.")
    record = {
        "kind": "population",
        "scale": scale,
        "scale_window": window,
        "scale_passes": scaling.aorta.pass_numbers.tolist(),
        "measured_until_min": float(aorta.bolus.end_min[-1]) if measured and aorta.bolus else None,
        **_completion_record(population, end_min),
    }
    name = "site population curve" if options.pbif else "Feng population curve"
    description = f"{name} scaled to the aorta over {window}" + (", with the measured bolus" if measured else "")
    return ResolvedInput(measured or function, description, record, tuple(warnings), None, aorta.whole, aorta.bolus)


def _measure_aorta(study: Study, fitted: Study, options: InputOptions) -> _Aorta | None:
    points_mm = _mask_centre(options.aorta, study) if options.aorta else find_aorta(fitted)
    if points_mm is None or (whole := sample_aorta(study, points_mm)) is None:
        return None
    late = whole.select(np.isin(whole.pass_numbers, fitted.pass_numbers))
    if (empty := late.pass_numbers[late.blood_bq_ml <= 0]).size:
        raise Refusal(f"The aorta holds no activity in pass {empty[0]}. Check --aorta, or drop the pass with --passes.")
    trend, error = late.trend_per_min()
    if trend - 2 * error > -_SLOWEST_FALL_PER_MIN:
        if not options.aorta:
            return None
        raise Refusal(
            f"Activity in the --aorta mask changes by {trend:+.2%} a minute, and blood falls by about 1%. Check that "
            "the mask lies in the aorta on the PET images."
        )
    early = sample_aorta(study.early_bed, points_mm) if study.early_bed else whole
    return _Aorta(whole, late, bolus_frames(early) if early else None)


def _mask_centre(path: Path, study: Study) -> Points:
    try:
        return centre_of(read_mask(path, study, region="aorta"), study.grid)
    except Refusal as refusal:
        raise Refusal(f"The file given with --aorta cannot be used. {refusal}") from refusal


def _describe_aorta(aorta: AortaCurve, options: InputOptions) -> dict[str, Any]:
    return {
        "from": "mask" if options.aorta else "search",
        "centre_lps_mm": aorta.points_mm.mean(axis=0).round(1).tolist(),
        "length_mm": round(float(np.ptp(aorta.points_mm[:, 2])), 1),
        "voxels": len(aorta.points_mm),
        "time_min": aorta.time_min.round(3).tolist(),
        "blood_bq_ml": aorta.blood_bq_ml.round(1).tolist(),
    }


def _completion_record(curve: Completed, end_min: float) -> dict[str, float]:
    return {
        "completed_until_min": curve.sampled_from_min,
        "extrapolated_min": round(max(end_min - curve.sampled_until_min, 0.0), 3),
    }


def _completion_warnings(name: str, curve: Completed, end_min: float) -> list[str]:
    warnings = []
    if curve.sampled_from_min:
        warnings.append(
            f"The {name} misses the bolus: its first {curve.sampled_from_min:.3g} min are completed from the "
            "population model, scaled to its earliest samples."
        )
    if curve.longest_gap_min > _LONG_GAP_MIN:
        warnings.append(f"The {name} has a gap of {curve.longest_gap_min:.3g} min, bridged by the population model.")
    if end_min > curve.sampled_until_min + 0.01:
        warnings.append(f"The {name} is extrapolated from {curve.sampled_until_min:.4g} to {end_min:.4g} min.")
    return warnings
