"""The stages of the job. Each takes the job and the result of the stage before it."""

from dataclasses import dataclass

from pgssd.dicom.reader import read_study
from pgssd.job import Job
from pgssd.kinetics.patlak import Patlak, PatlakMaps, fit_maps
from pgssd.kinetics.resolve import ResolvedInput, resolve_input
from pgssd.models.denoisers import Denoiser
from pgssd.study import Study


@dataclass(frozen=True, eq=False)
class Passes:
    """The study as it was read, and the passes of it to fit."""

    study: Study
    fitted: Study


@dataclass(frozen=True, eq=False)
class Kinetics:
    """The input function and the Patlak operator. Both come from undenoised frames."""

    passes: Passes
    input: ResolvedInput
    patlak: Patlak


@dataclass(frozen=True, eq=False)
class Denoised:
    """The fitted passes after `denoiser`. `changed` is false where they still hold undenoised values."""

    kinetics: Kinetics
    denoiser: Denoiser
    study: Study
    changed: bool


@dataclass(frozen=True, eq=False)
class Fit:
    """The Patlak maps of the denoised and of the undenoised passes."""

    denoised: Denoised
    maps: PatlakMaps
    conventional: PatlakMaps


def read(job: Job) -> Passes:
    settings = job.settings
    with job.step("Reading the study") as progress:
        study = read_study(job.input, settings, passes=settings.passes, progress=progress)
    fitted = (study.select(settings.passes) if settings.passes else study).after(settings.t_star)
    if early := sorted(set(settings.passes or ()) - set(fitted.pass_numbers)):
        job.warnings.append(
            f"Of the passes asked for, these lie before t* = {settings.t_star:g} min and are not fitted: "
            f"{', '.join(map(str, early))}. Lower --t-star to fit them."
        )
    return Passes(study, fitted)


def find_input(job: Job, passes: Passes) -> Kinetics:
    with job.step("Finding the input function"):
        resolved = resolve_input(passes.study, passes.fitted, job.input, job.settings)
        job.warnings.extend(resolved.warnings)
        return Kinetics(passes, resolved, Patlak.for_study(passes.fitted, resolved.function))


def denoise(job: Job, kinetics: Kinetics) -> Denoised:
    fitted, denoiser = kinetics.passes.fitted, job.denoiser
    job.warnings.extend(denoiser.warnings(fitted))
    if job.adapt and job.settings.adapt:
        with job.step("Adapting the network") as progress:
            denoiser = job.adapt(denoiser, fitted, kinetics.patlak, job.settings.adapt, progress)
    with job.step("Denoising") as progress:
        study = denoiser(fitted, kinetics.patlak, progress)
    return Denoised(kinetics, denoiser, study, changed=job.settings.denoiser != "none")


def fit(job: Job, denoised: Denoised) -> Fit:
    kinetics = denoised.kinetics
    with job.step("Fitting"):
        conventional = fit_maps(kinetics.passes.fitted.frames, kinetics.patlak)
        maps = fit_maps(denoised.study.frames, kinetics.patlak) if denoised.changed else conventional
    return Fit(denoised, maps, conventional)
