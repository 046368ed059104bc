"""What becomes of a faulty pass: it is left out where it is alone and the rest suffice, and otherwise the job stops."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgssd.errors import Refusal
from pgssd.kinetics.input_function import InputFunction
from pgssd.passes.curves import CoarseStudy, Curves
from pgssd.passes.model import lack_of_fit
from pgssd.passes.outliers import STANDARD_ERRORS, Outlier, swapped_with, unsettled, worst_outlier
from pgssd.passes.repeats import repeated_passes
from pgssd.study import MIN_PASSES, Study

_EARLIEST_MIN = 5.0
_ENOUGH_FOR_DOUBT = 7
"""Among this many passes, leaving out the wrong one of two suspects leaves a fault that shows again."""

_MISFIT_TO_WARN, _MISFIT_TO_FAIL = 0.05, 0.1
_EMPTY = 0.05
_MOST_NAMED = 4


@dataclass(frozen=True, eq=False)
class PassCheck:
    """The passes that are `left_out`, the `finding` against them, and the curves of the `tested` passes that stay.

    `standard_errors` is the greatest deviation among those that stay.
    """

    left_out: tuple[int, ...] = ()
    finding: str | None = None
    standard_errors: float | None = None
    tested: Study | None = None
    layers: Sequence[Curves] = ()

    @property
    def warnings(self) -> list[str]:
        if not self.left_out:
            return []
        return [f"{self.finding} Ki is fitted without {_named(self.left_out)}. Check the export and the scanner's log."]

    @property
    def record(self) -> dict[str, Any]:
        return {
            "tested": list(self.tested.pass_numbers) if self.tested else [],
            "left_out": list(self.left_out),
            "finding": self.finding,
            "greatest_deviation_se": self.standard_errors and round(self.standard_errors, 1),
            "threshold_se": STANDARD_ERRORS,
        }

    def sound(self, study: Study) -> Study:
        """The study without the passes that are left out."""
        return study.select([number for number in study.pass_numbers if number not in self.left_out])

    def against_model(self, function: InputFunction) -> tuple[list[str], list[str]]:
        """The warnings and the failures, where the whole body misses the Patlak model with this input function."""
        if not (self.tested and self.layers):
            return [], []
        misfit = lack_of_fit(self.tested, self.layers, function)
        worst = int(np.abs(misfit).argmax())
        found = [
            f"The body as a whole does not follow the Patlak model with this input function: pass "
            f"{self.tested.pass_numbers[worst]} lies {abs(misfit[worst]):.0%} "
            f"{'above' if misfit[worst] > 0 else 'below'} the fit. Check that pass, the input function, that t* is "
            "late enough, and that the tracer stays trapped."
        ]
        size = abs(misfit[worst]) / unsettled(self.tested.middle_min[0]).max()
        if size > _MISFIT_TO_FAIL:
            return [], found
        return found if size > _MISFIT_TO_WARN else [], []


def check_passes(fitted: Study) -> PassCheck:
    """Test each pass, and each stretch of slices in it, against the other passes. Correct any motion first.

    Raises a Refusal where leaving out one pass does not make the study sound.
    """
    late = [n for n, times in zip(fitted.pass_numbers, fitted.middle_min, strict=True) if times.min() > _EARLIEST_MIN]
    if len(late) < MIN_PASSES or not fitted.survey.body.any():
        return PassCheck()
    coarse = CoarseStudy.of(fitted.select(late))
    if not (worst := worst_outlier(coarse)):
        return PassCheck()
    if not (fault := _fault(coarse, worst)):
        return PassCheck((), None, worst.standard_errors, coarse.study, coarse.layers())
    left_out, finding, alone = fault
    findings, rest = [finding], [number for number in late if number not in left_out]
    while len(rest) >= MIN_PASSES:
        coarse = coarse.select(rest)
        if not (worst := worst_outlier(coarse)):
            break
        if not (fault := _fault(coarse, worst)):
            if alone and len(findings) == 1:
                return PassCheck(left_out, finding, worst.standard_errors, coarse.study, coarse.layers())
            raise Refusal(
                f"{' '.join(findings)} Only a lone faulty pass is left out unasked. Export or reconstruct the study "
                f"again; or, if the others are the sound ones, fit them with --passes {','.join(map(str, rest))}."
            )
        if len(findings) == _MOST_NAMED:
            break
        findings.append(fault[1])
        rest = [number for number in rest if number not in fault[0]]
    raise Refusal(
        f"{' '.join(findings)} The other passes do not suffice: a fit needs {MIN_PASSES} that agree with each other. "
        "Export or reconstruct the study again, and check its passes' times and calibration."
    )


def _fault(coarse: CoarseStudy, worst: Outlier) -> tuple[tuple[int, ...], str, bool] | None:
    """The passes at fault, what is wrong with them, and whether that is one pass's fault for certain."""
    lone = worst.is_fault and len(worst.pass_numbers) == 1
    if pair := repeated_passes(coarse):
        suspects = worst.pass_numbers if lone and worst.certain and worst.pass_numbers[0] in pair else pair
        return suspects, f"Passes {pair[0]} and {pair[1]} hold the same images under different times.", True
    if not worst.is_fault:
        return None
    if lone and (other := swapped_with(coarse, worst.pass_numbers[0])) is not None:
        first, second = sorted((*worst.pass_numbers, other))
        return (first, second), f"Passes {first} and {second} seem to have changed places.", False
    certain = worst.certain or len(coarse.study.pass_numbers) >= _ENOUGH_FOR_DOUBT
    return worst.pass_numbers, _describe(worst, coarse.study), lone and certain


def _describe(outlier: Outlier, study: Study) -> str:
    subject, others = _named(outlier.pass_numbers), "the other passes predict"
    if outlier.kind == "contrast":
        return (
            f"In {subject}, the contrast between tissues is {abs(outlier.factor - 1):.0%} off what {others}, as if "
            f"scanned {'later' if outlier.factor > 1 else 'earlier'} than stated."
        )
    place = ""
    if slices := outlier.slices:
        low, high = sorted(study.grid.position_mm((index, 0, 0))[2] for index in (slices[0], slices[-1]))
        place = f" around z = {low:.0f} to {high:.0f} mm" if len(slices) > 1 else f" at z = {low:.1f} mm"
    if outlier.factor < _EMPTY:
        return f"There is no activity in {subject}{place}."
    return f"The activity in {subject}{place} is {outlier.factor:.0%} of what {others}."


def _named(numbers: Collection[int]) -> str:
    return f"pass{'es' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
