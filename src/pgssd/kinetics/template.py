"""Population curves: a site's own template, built from its blood files and read back."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, NonNegativeFloat, PositiveFloat, ValidationError

from pgssd.errors import Refusal
from pgssd.kinetics.blood.completion import Completed, complete
from pgssd.kinetics.blood.files import read_blood, scan_of, scan_sidecar
from pgssd.kinetics.blood.metabolites import metabolite_warnings
from pgssd.kinetics.blood.samples import BloodSamples, Values, interpolate
from pgssd.kinetics.blood.table import MAX_BYTES
from pgssd.kinetics.input_function import InputFunction, Times, feng
from pgssd.kinetics.options import InputOptions
from pgssd.study import DEFAULT_T_STAR_MIN
from pgssd.study.tracers import FDG, names_fdg, nuclide_in

SCALE_WINDOW_MIN = (30.0, 60.0)
MIN_SUBJECTS = 3
_SHORTEST_MIN = 40.0
_GREY_MATTER = (0.035, 0.4)
"""The Ki (1/min) and intercept of the tissue on which a template's error is measured."""


class Template(BaseModel, allow_inf_nan=False):
    """The JSON file that `pgssd pbif build` writes. Version 1 has only `plasma`, and is of FDG.

    `plasma` is the unchanged tracer, without a unit. The two ratios are as in `BloodSamples`.
    """

    format: Literal["pgssd-pbif"] = "pgssd-pbif"
    version: Literal[1, 2] = 2
    tracer: str = FDG
    summary: dict[str, Any]
    time_min: list[float]
    plasma: list[float]
    parent_fraction: list[NonNegativeFloat] | None = None
    plasma_to_blood: list[PositiveFloat] | None = None


def read_population(path: Path | None, end_min: float, tracer: str = FDG) -> Completed:
    """The population curve up to `end_min`: a template, a plain curve, or for FDG without a path the Feng model."""
    if path is None:
        if tracer != FDG:
            raise Refusal(
                "The tracer is not FDG, and only FDG has a built-in population curve. Give blood samples with --aif, "
                "or a template of this tracer (`pgssd pbif build --tracer NAME`) with --pbif and a mask with --aorta. "
                "If it is FDG under another name, give --tracer FDG."
            )
        model = feng(end_min=max(end_min, 360.0))
        return Completed(model, BloodSamples(model.time_min, model.plasma_bq_ml), 0, 0, float(model.time_min[-1]), 0)
    nuclide = nuclide_in(tracer)
    try:
        samples = _read_template(path, tracer) or read_blood(
            path, half_life_min=nuclide.half_life_min if nuclide else None, is_fdg=tracer == FDG, any_scale=True
        )
        return complete(samples, feng() if tracer == FDG else None, end_min)
    except Refusal as refusal:
        raise Refusal(f"The population curve (--pbif) cannot be used. {refusal}") from refusal


def _read_template(path: Path, tracer: str) -> BloodSamples | None:
    """A template's curve, or nothing if the file is no JSON object."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES)
    except OSError:
        return None
    if not content.lstrip().startswith(b"{"):
        return None
    try:
        template = Template.model_validate_json(content)
        curve = InputFunction(*np.array([template.time_min, template.plasma]))
        parent, ratio = (
            None if values is None else np.reshape(values, curve.time_min.shape)
            for values in (template.parent_fraction, template.plasma_to_blood)
        )
    except (ValidationError, ValueError, IndexError) as error:
        raise Refusal("It is damaged, or no template of version 1 or 2. Run `pgssd pbif build` again.") from error
    if _letters(template.tracer) != _letters(tracer):
        raise Refusal(
            "It was built for another tracer than this study's: compare its `tracer` with what `pgssd inspect` shows. "
            "If they are one tracer under two names, give the template's name with --tracer."
        )
    return BloodSamples(curve.time_min, curve.plasma_bq_ml, parent_fraction=parent, plasma_to_blood=ratio)


def _letters(tracer: str) -> str:
    return re.sub(r"[\W_]", "", tracer.casefold())


def build_template(
    blood_files: Sequence[Path],
    output: Path,
    options: InputOptions | None = None,
    *,
    tracer: str = FDG,
) -> dict[str, Any]:
    """Average the curves, aligned on their peaks and scaled to one area, and write the template.

    Returns a summary with the leave-one-out error: what each subject's grey-matter Ki loses when a template of the
    others, scaled to that subject, stands in for the subject's own curve.
    """
    subjects = by_subject(blood_files)
    if len(subjects) < MIN_SUBJECTS:
        raise Refusal(f"A template needs the blood of at least {MIN_SUBJECTS} scans, and {len(subjects)} were given.")
    if output.resolve() in {path.resolve() for path in blood_files}:
        raise Refusal("The template would overwrite one of the blood files. Choose another output.")
    completed = _read_curves(subjects, options, tracer)
    if len({each.samples.parent_fraction is None for each in completed}) > 1:
        raise Refusal("Some of the files have a parent fraction and some have none. Give files of one kind.")
    curves = [each.function for each in completed]
    end_min = min(float(curve.time_min[-1]) for curve in curves)
    window_min = (min(SCALE_WINDOW_MIN[0], end_min / 2), min(SCALE_WINDOW_MIN[1], end_min))
    curves = [curve.scaled(1 / _mean(curve, window_min)) for curve in curves]
    time_min = np.r_[np.arange(0, 300) / 60, np.linspace(5, end_min, round(4 * end_min))]
    errors = []
    for own in curves:
        others = _average([curve for curve in curves if curve is not own], time_min)
        errors.append(100 * _ki_error(own, others.scaled(1 / _mean(others, window_min))))
    summary = {
        "subjects": len(curves),
        "end_min": round(end_min, 2),
        "scale_window_min": [round(edge, 2) for edge in window_min],
        "leave_one_out_ki_error_percent": {
            "mean_absolute": round(float(np.abs(errors).mean()), 2),
            "worst": round(errors[np.abs(errors).argmax()], 2),
            "each": [round(error, 2) for error in errors],
        },
    }
    plasma = _average(curves, time_min).plasma_bq_ml
    samples = [each.samples for each in completed]
    template = Template(
        tracer=tracer,
        summary=summary,
        time_min=time_min.round(6).tolist(),
        plasma=plasma.round(6).tolist(),
        parent_fraction=_mean_ratio([(each.time_min, each.parent_fraction) for each in samples], time_min),
        plasma_to_blood=_mean_ratio([(each.time_min, each.plasma_to_blood) for each in samples], time_min),
    )
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(template.model_dump_json() + "\n")
    except OSError as error:
        raise Refusal(f"The template cannot be written ({error.strerror}). Choose another output.") from error
    return summary


def by_subject(blood_files: Sequence[Path]) -> list[list[Path]]:
    """The files one by one, but for the PET-BIDS recordings of one scan, which stay together."""
    subjects: dict[object, list[Path]] = {}
    for index, path in enumerate(blood_files):
        subjects.setdefault(index if scan_of(path) == path else scan_of(path), []).append(path)
    return list(subjects.values())


def _read_curves(subjects: Sequence[Sequence[Path]], options: InputOptions | None, tracer: str) -> list[Completed]:
    curves: dict[str, Completed] = {}
    nuclide, is_fdg = nuclide_in(tracer), tracer == FDG
    for files in subjects:
        try:
            scan = scan_sidecar(files[0])
            if isinstance(name := scan.get("TracerName"), str) and name != "n/a" and names_fdg(name) != is_fdg:
                raise Refusal("Its _pet.json names another tracer. Give the template's with --tracer.")
            own = nuclide or nuclide_in(str(scan.get("TracerRadionuclide")))
            samples = read_blood(files, options, half_life_min=own.half_life_min if own else None, is_fdg=is_fdg)
            metabolite_warnings(samples, tracer)
            if samples.sha256 in curves:
                raise Refusal("It repeats an earlier file. Give each study once.")
            if samples.time_min[-1] < _SHORTEST_MIN:
                raise Refusal(f"It ends at {samples.time_min[-1]:.3g} min, before {_SHORTEST_MIN:g} min. Leave it out.")
            completed = complete(samples, feng() if is_fdg else None, float(samples.time_min[-1]))
            if completed.sampled_from_min:
                raise Refusal(f"It misses the bolus, before {completed.sampled_from_min:.3g} min. Leave it out.")
        except Refusal as refusal:
            raise Refusal(f"{files[0]} cannot go into a template. {refusal}") from refusal
        curves[samples.sha256] = completed
    return list(curves.values())


def _mean_ratio(ratios: Sequence[tuple[Times, Values | None]], time_min: Times) -> list[float] | None:
    """The mean over the subjects in whom it was measured."""
    measured = [interpolate(time_min, times, values) for times, values in ratios if values is not None]
    return np.mean(measured, axis=0).round(6).tolist() if measured else None


def _mean(curve: InputFunction, window_min: tuple[float, float]) -> float:
    return float(curve.frame_means(np.array(window_min[:1]), np.diff(window_min))[1][0])


def _average(curves: Sequence[InputFunction], time_min: Times) -> InputFunction:
    peaks_min = np.array([curve.time_min[curve.plasma_bq_ml.argmax()] for curve in curves])
    aligned = [
        np.interp(time_min + shift_min, curve.time_min, curve.plasma_bq_ml, left=0)
        for curve, shift_min in zip(curves, peaks_min - np.median(peaks_min), strict=True)
    ]
    return InputFunction(time_min, np.mean(aligned, axis=0))


def _ki_error(own: InputFunction, substitute: InputFunction) -> float:
    """The relative error of Ki over frames from t* to the substitute's end."""
    import torch

    from pgssd.kinetics.patlak import Patlak

    edges_min = np.linspace(DEFAULT_T_STAR_MIN, substitute.time_min[-1], 11)
    truth, assumed = (
        torch.from_numpy(np.stack(curve.frame_means(edges_min[:-1], np.diff(edges_min)), axis=-1))[None]
        for curve in (own, substitute)
    )
    patlak = Patlak(truth, torch.ones_like(truth[..., 0]))
    frames = patlak.predict(torch.tensor(_GREY_MATTER, dtype=torch.float64).reshape(2, 1, 1, 1))
    return float(replace(patlak, design=assumed).ki(frames)) / _GREY_MATTER[0] - 1
