"""Measuring and correcting a study's motion, and saying what was done."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from pgssd.motion.estimation import MOVED_MM, coarse_passes, find_displacements
from pgssd.motion.resampling import MovedFrames, resample
from pgssd.runtime.progress import Progress, silent
from pgssd.runtime.threads import one_torch_thread
from pgssd.study import Study

_LEAST_EXTENT_MM = 70.0


@dataclass(frozen=True, eq=False)
class Motion:
    """The study and its fitted passes after any correction, and by pass number what was found before it.

    `displacement_mm` is exceeded by a twentieth of the body. It is empty where the study is too small to measure.
    """

    study: Study
    fitted: Study
    displacement_mm: dict[int, float] = field(default_factory=dict)
    moved: tuple[int, ...] = ()
    corrected: tuple[int, ...] = ()

    @property
    def uncorrected(self) -> bool:
        """Whether motion was found and left in the images."""
        return bool(self.moved and not self.corrected)

    @property
    def warnings(self) -> list[str]:
        if not self.displacement_mm:
            return [f"Motion was not measured: the body or the field of view spans under {_LEAST_EXTENT_MM:g} mm."]
        if not self.moved:
            return []
        found = (
            f"The patient moved by up to {max(self.displacement_mm[number] for number in self.moved):.1f} mm in "
            f"pass{'es' * (len(self.moved) > 1)} {', '.join(map(str, self.moved))}"
        )
        if not self.corrected:
            return [f"{found}, and motion correction is off. Ki is wrong at edges and in small lesions."]
        return [
            f"{found}. Those images were moved back to the position that most passes share. Their attenuation "
            "correction still comes from a CT that did not match them, and that mismatch remains."
        ]

    @property
    def record(self) -> dict[str, Any]:
        return {
            "displacement_mm": {str(number): round(size, 2) for number, size in self.displacement_mm.items()},
            "threshold_mm": MOVED_MM,
            "moved": list(self.moved),
            "corrected": list(self.corrected),
        }


def measure_motion(fitted: Study, study: Study | None = None) -> Motion:
    """The displacements of the `fitted` passes of a study, with every pass left as it is."""
    return replace(_motion(fitted, fitted, silent, correct=False), study=study or fitted)


def correct_motion(study: Study, fitted: Study, progress: Progress = silent) -> Motion:
    """Move back the passes of `study` that left the position that most of `fitted`, a selection of it, share.

    If none did, the result holds the very studies that were given.
    """
    return _motion(study, fitted, progress, correct=True)


@torch.inference_mode()
@one_torch_thread()
def _motion(study: Study, fitted: Study, progress: Progress, *, correct: bool) -> Motion:
    body, numbers = fitted.survey.body, study.pass_numbers
    if not body.any():
        return Motion(study, fitted)
    registration, images = coarse_passes(study, body)
    cells = registration.cells
    if min(size * spacing for size, spacing in zip(cells.shape, cells.spacing_mm, strict=True)) < _LEAST_EXTENT_MM:
        return Motion(study, fitted)
    found = find_displacements(registration, images, [numbers.index(one) for one in fitted.pass_numbers], progress)
    sizes_mm = {number: one.size_mm for number, one in zip(numbers, found, strict=True)}
    moved = tuple(number for number, one in zip(numbers, found, strict=True) if one.moved)
    if not (correct and moved):
        return Motion(study, fitted, sizes_mm, moved)
    rectangles = {
        index: resample(study, index, body, cells, registration.offsets_mm(one.coefficients).numpy())
        for index, one in enumerate(found)
        if one.moved
    }
    study = replace(study, frames=MovedFrames(study.frames, rectangles))
    return Motion(study, study.select(fitted.pass_numbers), sizes_mm, moved, moved)
