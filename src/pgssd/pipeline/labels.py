"""What the results say of themselves, in whichever format they are written."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from pgssd import RESEARCH_USE
from pgssd.dicom.writer import Quantity, Volume
from pgssd.pipeline.job import Job
from pgssd.pipeline.stages import Fit

MAX_DESCRIPTION = 64
"""The length of a SeriesDescription."""

_ADVICE = {"warn": "Read the report before you measure.", "fail": "Do not measure on this, or it is not as asked for."}


@dataclass(frozen=True)
class Labels:
    """The verdict and `state` go in a series' description, the verdict's reasons in its comments, and the rest in its
    derivation.
    """

    verdict: str
    reasons: tuple[str, ...]
    state: str
    motion: str
    denoising: str
    fitting: str

    @classmethod
    def of(cls, job: Job, fit: Fit) -> Self:
        denoised, kinetics = fit.denoised, fit.denoised.kinetics
        weights, corrected = denoised.denoiser.record.get("weights"), kinetics.passes.motion.corrected
        method = denoised.denoiser.description + (f", weights SHA-256 {weights['sha256']}" if weights else "")
        undenoised = (
            "Not denoised." if denoised.check.accepted else "Not denoised: the self-check rejected the network."
        )
        return cls(
            job.verdict,
            (*job.failures, *job.warnings),
            f"denoised with {job.settings.denoiser}" if denoised.changed else "not denoised",
            f"Motion corrected in passes {', '.join(map(str, corrected))}." if corrected else "",
            f"Denoiser: {method}." if denoised.changed else undenoised,
            f"Patlak fit of passes {', '.join(map(str, kinetics.passes.fitted.pass_numbers))} after t* = "
            f"{job.settings.t_star:g} min. Input function: {kinetics.input.description}.",
        )

    def description(self, title: str, *, with_state: bool = True) -> str:
        """WARN and FAIL come first, where a narrow column still shows them. Only the title is cut to fit."""
        verdict = "" if self.verdict == "pass" else f"{self.verdict.upper()} "
        ending = f", {self.state}" * with_state + " (research use)"
        room = MAX_DESCRIPTION - len(verdict + ending)
        return verdict + (title if len(title) <= room else title.removeprefix("Patlak ")[:room]) + ending

    @property
    def comments(self) -> str:
        """Empty for a pass."""
        if self.verdict == "pass":
            return ""
        return " ".join((f"{self.verdict.upper()}: {_ADVICE[self.verdict]}", *self.reasons))

    def derivation(self, *steps: str) -> str:
        return " ".join(filter(None, (RESEARCH_USE, self.motion, *steps)))


class LabelledMap(NamedTuple):
    name: str
    quantity: Quantity
    volume: Volume
    description: str
    derivation: str

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for index in range(self.volume.shape[0]):
            digest.update(self.volume[index].data)
        return digest.hexdigest()


def labelled_maps(job: Job, fit: Fit, labels: Labels) -> Iterator[LabelledMap]:
    settings, uncertainty, titled = job.settings, fit.uncertainty, labels.description
    denoised, undenoised = labels.derivation(labels.denoising, labels.fitting), labels.derivation(labels.fitting)
    conventional, fit_error = (
        titled(title, with_state=not fit.denoised.changed) for title in ("Patlak Ki, conventional", "Patlak fit error")
    )
    yield LabelledMap("ki", "ki", fit.maps.ki_per_min, titled("Patlak Ki"), denoised)
    yield LabelledMap("intercept", "intercept", fit.maps.intercept, titled("Patlak intercept"), denoised)
    yield LabelledMap("ki_conventional", "ki", fit.conventional.ki_per_min, conventional, undenoised)
    yield LabelledMap("ki_sd", "ki", uncertainty.ki_sd_per_min, titled("Standard error of Ki"), denoised)
    yield LabelledMap("fit_error", "ratio", uncertainty.fit_error, fit_error, f"{undenoised} Residuals over the noise.")
    if settings.mrglu_per_ki:
        title = titled(f"MRGlu, LC {settings.lumped_constant:g}")
        stated = f"{denoised} Glucose {settings.glucose:g} mmol/l, lumped constant {settings.lumped_constant:g}."
        yield LabelledMap("mrglu", "metabolic rate", fit.maps.ki_per_min * settings.mrglu_per_ki, title, stated)
