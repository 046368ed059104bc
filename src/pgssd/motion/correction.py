"""Measuring and correcting a study's motion, and saying what was done."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from pgssd.motion.drift import Drift, Drifts, find_drifts
from pgssd.motion.estimation import MOVED_MM, Displacement, coarse_passes, find_displacements
from pgssd.motion.registration import Registration
from pgssd.motion.resampling import Fields, moved_back
from pgssd.runtime.progress import Progress, silent
from pgssd.runtime.threads import one_torch_thread
from pgssd.study import Study
from pgssd.study.frames import Mask

_LEAST_EXTENT_MM = 70.0


@dataclass(frozen=True, eq=False)
class Motion:
    """The study and its fitted passes after any correction, and by pass number what was found before it.

    `displacement_mm` is exceeded by a twentieth of the body, or is that of a part in `drifts`. It is empty where the
    study is too small to measure. `findings` say what moved.
    """

    study: Study
    fitted: Study
    displacement_mm: dict[int, float] = field(default_factory=dict)
    moved: tuple[int, ...] = ()
    corrected: tuple[int, ...] = ()
    drifts: tuple[Drift, ...] = ()
    findings: tuple[str, ...] = ()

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
        found = ". ".join(self.findings)
        if not self.corrected:
            return [f"{found}, and motion correction is off. Ki is wrong at edges and in small lesions."]
        return [
            f"{found}. Those images were moved back. Their attenuation correction still comes from a CT that did not "
            "match them, and that mismatch remains."
            + " Lesions at the edge of a part that drifted may keep some of their error."
            * bool(self.drifts)
        ]

    @property
    def record(self) -> dict[str, Any]:
        return {
            "displacement_mm": {str(number): round(size, 2) for number, size in self.displacement_mm.items()},
            "threshold_mm": MOVED_MM,
            "moved": list(self.moved),
            "corrected": list(self.corrected),
            "drifts": [asdict(drift) for drift in self.drifts],
        }


def measure_motion(fitted: Study, study: Study | None = None) -> Motion:
    """The displacements of the `fitted` passes of a study, with every pass left as it is."""
    return replace(_motion(fitted, fitted, silent, correct=False), study=study or fitted)


def correct_motion(study: Study, fitted: Study, progress: Progress = silent) -> Motion:
    """Move back the passes of `study` that left the position that most of `fitted`, a selection of it, share.

    Then move back any part of the body that drifted, to where it lay at first. If nothing moved, the result holds
    the very studies that were given.
    """
    return _motion(study, fitted, progress, correct=True)


@torch.inference_mode()
@one_torch_thread()
def _motion(study: Study, fitted: Study, progress: Progress, *, correct: bool) -> Motion:
    body = fitted.survey.body
    if not body.any():
        return Motion(study, fitted)
    registration, images = coarse_passes(study, body)
    cells = registration.cells
    if min(size * spacing for size, spacing in zip(cells.shape, cells.spacing_mm, strict=True)) < _LEAST_EXTENT_MM:
        return Motion(study, fitted)
    steps, still = _Steps(registration, body, progress, correct), Motion(study, fitted)
    slips, drifts = steps.find_slips(still, images), find_drifts(study, fitted.pass_numbers, registration, images)
    if not any(one.moved for one in slips):
        return steps.with_drifts(steps.with_slips(still, slips), drifts)
    # Each kind of motion shows in the test for the other, so the better description goes first.
    if drifts and drifts.are_steady:
        motion = steps.with_drifts(still, drifts)
        return steps.with_slips(motion, steps.find_slips(motion, steps.images(motion))) if correct else motion
    motion = steps.with_slips(still, slips)
    if not correct:
        return motion
    return steps.with_drifts(motion, find_drifts(motion.study, fitted.pass_numbers, registration, steps.images(motion)))


@dataclass(frozen=True, eq=False)
class _Steps:
    """Adds what was found to a study's motion, and moves it back if that is to `correct`."""

    registration: Registration
    body: Mask
    progress: Progress
    correct: bool

    def images(self, motion: Motion) -> Tensor:
        return coarse_passes(motion.study, self.body)[1]

    def find_slips(self, motion: Motion, images: Tensor) -> list[Displacement]:
        study = motion.study
        fitted = [study.pass_numbers.index(number) for number in motion.fitted.pass_numbers]
        return find_displacements(self.registration, images, fitted, self.progress)

    def with_slips(self, motion: Motion, slips: Sequence[Displacement]) -> Motion:
        moved = {number: one for number, one in zip(motion.study.pass_numbers, slips, strict=True) if one.moved}
        motion = _with_sizes(motion, [one.size_mm for one in slips])
        if not moved:
            return motion
        finding = (
            f"The patient moved by up to {max(one.size_mm for one in moved.values()):.1f} mm in "
            f"pass{'es' * (len(moved) > 1)} {', '.join(map(str, moved))}"
        )
        offsets_mm = self.registration.offsets_mm
        fields_mm = ((index, offsets_mm(one.coefficients)) for index, one in enumerate(slips) if one.moved)
        return self._moved(motion, moved, [finding], self.body, fields_mm)

    def with_drifts(self, motion: Motion, found: Drifts | None) -> Motion:
        if not found:
            return motion
        sizes_mm = found.sizes_mm.tolist()
        moved = [number for number, size_mm in zip(motion.study.pass_numbers, sizes_mm, strict=True) if size_mm]
        motion, findings = replace(_with_sizes(motion, sizes_mm), drifts=found.drifts), found.descriptions
        return self._moved(motion, moved, findings, found.extent(self.body), found.fields_mm())

    def _moved(
        self, motion: Motion, numbers: Iterable[int], findings: list[str], extent: Mask, fields_mm: Fields
    ) -> Motion:
        motion = replace(motion, moved=tuple(sorted({*motion.moved, *numbers})), findings=(*motion.findings, *findings))
        if not self.correct:
            return motion
        study = moved_back(motion.study, extent, self.registration.cells, fields_mm)
        return replace(motion, study=study, fitted=study.select(motion.fitted.pass_numbers), corrected=motion.moved)


def _with_sizes(motion: Motion, sizes_mm: Sequence[float]) -> Motion:
    """Each pass keeps the greatest displacement that was found in it."""
    sizes = zip(motion.study.pass_numbers, sizes_mm, strict=True)
    return replace(motion, displacement_mm={n: max(size, motion.displacement_mm.get(n, 0.0)) for n, size in sizes})
