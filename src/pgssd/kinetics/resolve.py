"""Choosing a study's input function: its blood samples, or else the population curve fitted to its images."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import RegionCurve
from pgssd.kinetics.aorta.maps import TrunkMaps, trunk_maps
from pgssd.kinetics.aorta.measurement import ImageBlood, measure_blood
from pgssd.kinetics.blood.check import BloodCheck, check_magnitude
from pgssd.kinetics.blood.completion import Completed, complete
from pgssd.kinetics.blood.files import file_sha256, find_blood_files, read_blood, scan_of
from pgssd.kinetics.blood.metabolites import is_metabolised, metabolite_warnings
from pgssd.kinetics.blood.samples import BloodSamples
from pgssd.kinetics.injection import dose_failure, shape_failure, uptake_failure
from pgssd.kinetics.input_error import LESION, InputError, sampling_deviations
from pgssd.kinetics.input_function import InputFunction
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.population import PopulationModel, belong_together, bolus_frames, in_window, usable_passes
from pgssd.kinetics.template import read_population
from pgssd.study import Study

_LONG_GAP_MIN = 30.0
_LARGE_ERROR = 0.12
_OTHER_TRACERS_SPREAD = 2.0
_MISFIT_CHANCE = 1e-4
_ROUGH_RATIO = 1.2
_UNKNOWN_RATIO_SD, _UNKNOWN_PARENT_SD = (0.23, 0.003), (0.7, 0.02)
"""How far the input may lie from whole blood, in level and in trend per minute, where their ratio is unknown."""


@dataclass(frozen=True, eq=False)
class ResolvedInput:
    """An input function that covers every fitted frame, and the evidence for it.

    `record` is ready for JSON, and holds no path and no identifier. `pool` is the blood in the images in all passes,
    and `bolus` in the early frames; both are converted from whole blood to the unchanged tracer in plasma. `aorta` says
    where they were read.
    """

    function: InputFunction
    description: str
    record: dict[str, Any]
    error: InputError
    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    samples: BloodSamples | None = None
    aorta: ImageBlood | None = None
    pool: RegionCurve | None = None
    bolus: RegionCurve | None = None


@dataclass(frozen=True, eq=False)
class _Images:
    """The blood in the images, with its curves as in `ResolvedInput`. With `rough_sd` their ratio is a guess."""

    blood: ImageBlood
    maps: TrunkMaps | None
    pool: RegionCurve
    bolus: RegionCurve | None
    rough_sd: tuple[float, float] | None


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
    if not curve and (options.blood_delay_s or options.blood_decay):
        raise Refusal("--blood-delay-s and --blood-decay describe a blood file, and there is none. Give it with --aif.")
    source = curve or read_population(options.pbif, end_min, study.tracer)
    images = _measure_images(study, fitted, options, source.samples)
    resolved = (_from_blood if curve else _from_population)(source, images, study, fitted, options)
    resolved.record.update(
        conversions=[*source.samples.conversions, *_completion_notes(source, end_min)],
        completed_until_min=source.sampled_from_min,
        extrapolated_min=round(max(end_min - source.sampled_until_min, 0.0), 3),
        plasma_to_blood=options.assumed_plasma_to_blood(study.is_fdg),
        population_sha256=file_sha256(options.pbif) if options.pbif else None,
        aorta=images and images.blood.describe(study),
        ki_error_percent=resolved.error.record,
    )
    warnings = [*resolved.warnings, *_other_recordings_warnings(options.aif)]
    warnings += images.blood.warnings if images else []
    if (error := resolved.error.relative(LESION)) > _LARGE_ERROR and not warnings:
        remedy = "Sample the blood from injection to the scan's end" if curve else "Blood samples would settle it"
        cause = "is sampled in part" if curve else f"rests on {images and images.blood.name} in the images"
        warnings.append(f"The input function {cause}, which leaves a lesion's Ki uncertain by {error:.0%}. {remedy}.")
    if images:
        resolved = replace(resolved, aorta=images.blood, pool=images.pool, bolus=images.bolus)
    return replace(resolved, warnings=tuple(warnings))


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


def _other_recordings_warnings(aif: Path | None) -> list[str]:
    if aif and any(file != aif and scan_of(file) == scan_of(aif) for file in aif.parent.glob("*_blood.*")):
        return ["Another recording of this scan lies beside the --aif file and is not used. Without --aif both are."]
    return []


def _measure_images(study: Study, fitted: Study, options: InputOptions, samples: BloodSamples) -> _Images | None:
    assumed, rough_sd = options.assumed_plasma_to_blood(study.is_fdg), None
    if samples.plasma_to_blood is None and samples.parent_fraction is None and is_metabolised(study.tracer):
        rough_sd = _UNKNOWN_PARENT_SD
    elif samples.plasma_to_blood is None and assumed is None:
        rough_sd = _UNKNOWN_RATIO_SD

    def as_input(curve: RegionCurve) -> RegionCurve:
        return curve.scaled(samples.input_to_blood(curve.time_min, assumed or _ROUGH_RATIO))

    maps = trunk_maps(fitted) if study.is_fdg else None
    blood = measure_blood(fitted, maps, options.aorta)
    if blood is None or (pool := blood.sample(study)) is None:
        return None
    early = blood.sample(study.early_bed) if study.early_bed else pool
    bolus = bolus_frames(early) if early else None
    return _Images(blood, maps, as_input(pool), bolus and as_input(bolus), rough_sd)


def _from_blood(
    curve: Completed, images: _Images | None, study: Study, fitted: Study, options: InputOptions
) -> ResolvedInput:
    samples, warnings, check = curve.samples, metabolite_warnings(curve.samples, study.tracer), None
    if lines := samples.incomplete_lines:
        warnings.append(
            f"Lines of the blood file with an unreadable time or value are skipped: {len(lines)}, from line {lines[0]}."
        )
    if images is None:
        if not options.skip_blood_check:
            check_magnitude(curve, fitted)
        reason = "no aorta was found to compare it with" if study.is_fdg else "the search for the aorta knows only FDG"
        warnings.append(f"The blood is unchecked: {reason}. --aorta takes a mask.")
    else:
        pool = images.pool.of_passes(fitted)
        check = BloodCheck.of(curve.function, pool, images.rough_sd or images.blood.systematic_sd)
        if not (check.agrees or options.skip_blood_check):
            raise check.refusal(images.blood.name, float(np.median(pool.time_min)), study.half_life_min)
        if not check.agrees:
            warnings.append(f"The blood contradicts the images (ratio {check.level:.3g}), and is used as asked.")
        elif images.rough_sd:
            warnings.append(
                f"The blood is checked only within a factor of {check.level_factor:.0f}, since the aorta shows whole "
                f"blood. A closer check needs {_lacking(images)}."
            )
        elif check.is_doubtful:
            warnings.append(
                f"The blood is {check.level:.2f} times as high as {images.blood.name} in the images. Check the "
                "counter's calibration against the scanner, and the clocks. The input function's error includes this."
            )
    record = {
        "kind": "blood",
        "blood_sha256": samples.sha256,
        "samples": len(samples.time_min),
        "corrected_for_metabolites": samples.is_parent,
        "check": {"outcome": "agrees" if check.agrees else "overridden", **asdict(check)}
        if check
        else {"outcome": "unchecked"},
    }
    description = "blood samples" + (", completed from the population curve" if curve.sampled_from_min else "")
    if not study.is_fdg:
        description += f", {'' if samples.is_parent else 'not '}corrected for metabolites"
    discrepancy = (
        abs(np.log(check.level)) + check.level_sd
        if check and check.agrees and check.is_doubtful and not (images and images.rough_sd)
        else 0.0
    )
    deviations = sampling_deviations(curve, _spread(study), discrepancy)
    error = InputError.of(curve.function, deviations, fitted)
    return ResolvedInput(curve.function, description, record, error, tuple(warnings), samples=samples)


def _from_population(
    population: Completed, images: _Images | None, study: Study, fitted: Study, options: InputOptions
) -> ResolvedInput:
    if images is None:
        cause = (
            "the descending aorta was not found with confidence in the images"
            if study.is_fdg
            else "the template needs the aorta, but the search for it knows only FDG"
        )
        raise Refusal(
            f"There is no blood file, and {cause}. Give a mask of it with --aorta (NIfTI, DICOM SEG or RTSTRUCT), or "
            "blood samples with --aif."
        )
    if images.rough_sd:
        raise Refusal(f"The aorta shows whole blood. To fit the population curve to it, give {_lacking(images)}.")
    model = PopulationModel(population.function, _spread(study), images.blood.systematic_sd)
    bolus, warnings = images.bolus, []
    bolus_end_min = float(bolus.end_min[-1]) if bolus else 0.0
    usable, distrusted = usable_passes(model.curve, images.pool, fitted.pass_numbers, bolus_end_min)
    if distrusted:
        warnings.append(
            f"The blood in the images is off its curve in passes {list(distrusted)}, which do not shape it."
        )
    used, window = _scaling_passes(usable, fitted, options)
    rigid = options.scale_window is not None
    own = model.fit(usable)
    if not (bolus and belong_together(own.function, bolus)) and (bolus or study.early_bed):
        warnings.append("The early frames are not used: they miss the heart or the bolus, or contradict the passes.")
        bolus = None
    fit = model.fit(used, bolus=bolus, rigid=rigid, noise=own.noise)

    failures: list[str | None] = []
    if study.is_fdg and not bolus:
        failures = [shape_failure(fitted, model, usable, own.noise), dose_failure(fitted, fit.function)]
        if images.maps:
            failures.append(uptake_failure(fitted, images.maps, usable.points_mm, own.function))
    elif not study.is_fdg and own.misfit > special.chdtri(len(usable.time_min), _MISFIT_CHANCE):
        failures = ["The activity in the --aorta mask does not follow the template. Check the mask, or take blood."]
    record = {
        "kind": "population",
        "scale": fit.scale,
        "scale_window": window,
        "scale_passes": used.pass_numbers.tolist(),
        "measured_until_min": bolus_end_min if bolus else None,
    }
    description = f"{'site' if options.pbif else 'Feng'} population curve "
    description += f"scaled to {images.blood.name} over {window}" if rigid else f"fitted to {images.blood.name}"
    description += ", with the measured bolus" if bolus else ""
    error = InputError.of(fit.smooth, fit.deviations, fitted)
    return ResolvedInput(fit.function, description, record, error, tuple(warnings), tuple(filter(None, failures)))


def _lacking(images: _Images) -> str:
    if images.rough_sd == _UNKNOWN_PARENT_SD:
        return "total plasma and the parent fraction, or whole blood beside the plasma"
    return "this tracer's --plasma-to-blood"


def _scaling_passes(usable: RegionCurve, fitted: Study, options: InputOptions) -> tuple[RegionCurve, str]:
    if options.scale_window is None:
        return usable, "all passes"
    if options.scale_window == "30-60" and (inside := in_window(usable)) is not None:
        return usable.select(inside), "30-60 min"
    return usable.of_passes(fitted), "the fitted passes"


def _spread(study: Study) -> float:
    """How much patients' curves differ in shape, relative to FDG's."""
    return 1.0 if study.is_fdg else _OTHER_TRACERS_SPREAD


def _completion_notes(curve: Completed, end_min: float) -> list[str]:
    notes = []
    if curve.sampled_from_min:
        notes.append(f"the first {curve.sampled_from_min:.3g} min completed from the population curve")
    if curve.longest_gap_min > _LONG_GAP_MIN:
        notes.append(f"a gap of {curve.longest_gap_min:.3g} min bridged")
    if end_min > curve.sampled_until_min + 0.01:
        notes.append(f"extrapolated from {curve.sampled_until_min:.4g} to {end_min:.4g} min")
    return notes
