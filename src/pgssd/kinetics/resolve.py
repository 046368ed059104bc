"""Choosing a study's input function: its blood samples, or else the population curve scaled to its aorta."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import AortaCurve, Points, centre_of, sample_aorta
from pgssd.kinetics.aorta.search import find_aorta
from pgssd.kinetics.blood.check import BloodCheck, check_magnitude
from pgssd.kinetics.blood.completion import Completed, complete
from pgssd.kinetics.blood.files import file_sha256, find_blood_files, read_blood
from pgssd.kinetics.blood.samples import BloodSamples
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
    frames; both are converted from whole blood to the unchanged tracer in plasma.
    """

    function: InputFunction
    description: str
    record: dict[str, Any]
    warnings: tuple[str, ...] = ()
    samples: BloodSamples | None = None
    aorta: AortaCurve | None = None
    bolus: AortaCurve | None = None
    failures: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Aorta:
    """The aorta's curve in all passes, in the fitted ones and during the bolus."""

    whole: AortaCurve
    fitted: AortaCurve
    bolus: AortaCurve | None


def resolve_input(
    study: Study,
    fitted: Study,
    path: Path | None,
    options: InputOptions,
    *,
    samples: tuple[ArrayLike, ArrayLike] | None = None,
) -> ResolvedInput:
    """The input function for the passes `fitted` of the undenoised `study`.

    Blood comes from `samples` (minutes from injection, and plasma in Bq/ml at injection), or from `options.aif`, or
    from `path`: the folder or the PET-BIDS image from which the study was read.
    """
    end_min = float((fitted.start_min + fitted.duration_min).max())
    guide = read_population(options.pbif, 0.0, study.tracer).function if options.pbif or study.is_fdg else None
    try:
        blood = _given_samples(samples, options) if samples else _read_samples(study, path, options)
        curve = blood and complete(blood, guide, end_min)
    except Refusal as refusal:
        raise Refusal(f"The blood {'samples' if samples else 'file'} cannot be used. {refusal}") from refusal
    resolved = (
        _from_blood(curve, study, fitted, end_min, options)
        if curve
        else _from_population(study, fitted, end_min, options)
    )
    resolved.record.update(
        plasma_to_blood=options.assumed_plasma_to_blood(study.is_fdg),
        population_sha256=file_sha256(options.pbif) if options.pbif else None,
        aorta=resolved.aorta and _describe_aorta(resolved.aorta, options),
    )
    return resolved


def _given_samples(samples: tuple[ArrayLike, ArrayLike], options: InputOptions) -> BloodSamples:
    if options.aif or options.blood_delay_s or options.blood_decay == "uncorrected":
        raise Refusal(
            "They are given as arrays, and aif, blood_delay_s and blood_decay describe a file. Leave those out, and "
            "give minutes from injection and activity corrected to injection."
        )
    return BloodSamples.from_arrays(*samples)


def _read_samples(study: Study, path: Path | None, options: InputOptions) -> BloodSamples | None:
    image = next((file for file in (study.origin.path, path) if file and file.is_file()), None)
    files = [options.aif] if options.aif else find_blood_files(path, image=image, but=[options.pbif]) if path else []
    if not files:
        return None
    return read_blood(
        files,
        options,
        injection=study.origin.injection,
        image=image,
        half_life_min=study.half_life_min,
        is_fdg=study.is_fdg,
    )


def _from_blood(curve: Completed, study: Study, fitted: Study, end_min: float, options: InputOptions) -> ResolvedInput:
    samples = curve.samples
    warnings = _completion_warnings("blood curve", curve, end_min)
    if lines := samples.incomplete_lines:
        warnings.append(
            f"Lines of the blood file with an unreadable time or value are skipped: {len(lines)}, from line {lines[0]}."
        )
    aorta = _measure_aorta(study, fitted, options, samples)
    check = BloodCheck.of(curve.function, aorta.fitted) if aorta else None
    if aorta is None or check is None:
        if not options.skip_blood_check:
            check_magnitude(curve, fitted)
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
    population = read_population(options.pbif, end_min, study.tracer)
    aorta = _measure_aorta(study, fitted, options, population.samples)
    if aorta is None and not study.is_fdg:
        raise Refusal(
            "The template must be scaled to the aorta, and the search for it knows only FDG. Give a mask of it with "
            "--aorta (NIfTI, DICOM SEG or RTSTRUCT), or blood samples with --aif."
        )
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

    scale = scaling.factor
    function = population.function.scaled(scale)
    measured = with_bolus(function, aorta.bolus) if aorta.bolus else None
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


def _measure_aorta(study: Study, fitted: Study, options: InputOptions, samples: BloodSamples) -> _Aorta | None:
    def as_input(curve: AortaCurve) -> AortaCurve:
        factors = samples.input_to_blood(curve.time_min, options.assumed_plasma_to_blood(study.is_fdg))
        if factors is None:
            raise Refusal(
                "The aorta holds whole blood, and the default ratio of plasma to blood is FDG's. Give this tracer's "
                "with --plasma-to-blood."
            )
        return curve.scaled(factors)

    if not (options.aorta or study.is_fdg):
        return None
    points_mm = _mask_centre(options.aorta, study) if options.aorta else find_aorta(fitted)
    if points_mm is None or (whole := sample_aorta(study, points_mm)) is None:
        return None
    late = whole.select(np.isin(whole.pass_numbers, fitted.pass_numbers))
    if (empty := late.pass_numbers[late.blood_bq_ml <= 0]).size:
        raise Refusal(f"The aorta holds no activity in pass {empty[0]}. Check --aorta, or drop the pass with --passes.")
    trend, error = late.trend_per_min()
    if study.is_fdg and trend - 2 * error > -_SLOWEST_FALL_PER_MIN:
        if not options.aorta:
            return None
        raise Refusal(
            f"Activity in the --aorta mask changes by {trend:+.2%} a minute, and blood falls by about 1%. Check that "
            "the mask lies in the aorta on the PET images."
        )
    early = sample_aorta(study.early_bed, points_mm) if study.early_bed else whole
    bolus = bolus_frames(early) if early else None
    return _Aorta(as_input(whole), as_input(late), bolus and as_input(bolus))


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
