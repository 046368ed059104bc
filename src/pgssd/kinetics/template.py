"""Population curves: a site's own template, built from its blood files and read back."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from pgssd.errors import Refusal
from pgssd.kinetics.blood.completion import Completed, complete
from pgssd.kinetics.blood.files import BloodSamples, read_blood
from pgssd.kinetics.blood.table import MAX_BYTES
from pgssd.kinetics.input_function import InputFunction, Times, feng
from pgssd.kinetics.options import InputOptions
from pgssd.study import DEFAULT_T_STAR_MIN

SCALE_WINDOW_MIN = (30.0, 60.0)
MIN_SUBJECTS = 3
_SHORTEST_MIN = 40.0
_GREY_MATTER = (0.035, 0.4)
"""The Ki (1/min) and intercept of the tissue on which a template's error is measured."""


class Template(BaseModel, allow_inf_nan=False):
    """The JSON file that `pgssd pbif build` writes. `plasma` has no unit."""

    format: Literal["pgssd-pbif"] = "pgssd-pbif"
    version: Literal[1] = 1
    summary: dict[str, Any]
    time_min: list[float]
    plasma: list[float]


def read_population(path: Path | None, end_min: float) -> Completed:
    """The population curve up to `end_min`: a template, a plain curve, or without a path the Feng model."""
    if path is None:
        model = feng(end_min=max(end_min, 360.0))
        return Completed(model, 0.0, 0.0, float(model.time_min[-1]), 0.0)
    try:
        return complete(_read_template(path) or read_blood(path, any_scale=True), feng(), end_min)
    except Refusal as refusal:
        raise Refusal(f"The population curve (--pbif) cannot be used. {refusal}") from refusal


def _read_template(path: Path) -> BloodSamples | None:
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
    except (ValidationError, ValueError, IndexError) as error:
        raise Refusal("It is damaged, or no template of format version 1. Run `pgssd pbif build` again.") from error
    return BloodSamples(curve.time_min, curve.plasma_bq_ml)


def build_template(blood_files: Sequence[Path], output: Path, options: InputOptions | None = None) -> dict[str, Any]:
    """Average the curves, aligned on their peaks and scaled to one area, and write the template.

    Returns a summary with the leave-one-out error: what each subject's grey-matter Ki loses when a template of the
    others, scaled to that subject, stands in for the subject's own curve.
    """
    if len(blood_files) < MIN_SUBJECTS:
        raise Refusal(f"A template needs at least {MIN_SUBJECTS} blood files, and {len(blood_files)} were given.")
    if output.resolve() in {path.resolve() for path in blood_files}:
        raise Refusal("The template would overwrite one of the blood files. Choose another output.")
    curves = _read_curves(blood_files, options)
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
    template = Template(summary=summary, time_min=time_min.round(6).tolist(), plasma=plasma.round(6).tolist())
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(template.model_dump_json() + "\n")
    except OSError as error:
        raise Refusal(f"The template cannot be written ({error.strerror}). Choose another output.") from error
    return summary


def _read_curves(blood_files: Sequence[Path], options: InputOptions | None) -> list[InputFunction]:
    curves: dict[str, InputFunction] = {}
    for path in blood_files:
        try:
            samples = read_blood(path, options)
            if samples.sha256 in curves:
                raise Refusal("It repeats an earlier file. Give each study once.")
            if samples.time_min[-1] < _SHORTEST_MIN:
                raise Refusal(f"It ends at {samples.time_min[-1]:.3g} min, before {_SHORTEST_MIN:g} min. Leave it out.")
            completed = complete(samples, feng(), float(samples.time_min[-1]))
            if completed.sampled_from_min:
                raise Refusal(f"It misses the bolus, before {completed.sampled_from_min:.3g} min. Leave it out.")
        except Refusal as refusal:
            raise Refusal(f"{path} cannot go into a template. {refusal}") from refusal
        curves[samples.sha256] = completed.function
    return list(curves.values())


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
