"""The stages of the job. Each takes the job and the result of the stage before it."""

from dataclasses import dataclass
from functools import partial

from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak, PatlakMaps, fit_both
from pgssd.kinetics.resolve import ResolvedInput, resolve_input
from pgssd.masks import Region, check_placement, read_regions
from pgssd.models.denoisers import Denoiser, FilterDenoiser
from pgssd.models.self_check import SelfCheck, self_check, withheld_slices
from pgssd.motion import Motion
from pgssd.passes import PassCheck, screen
from pgssd.pipeline.job import FolderJob, Job
from pgssd.pipeline.reading import read_input
from pgssd.regions.measurement import MAX_CHANGE, Measured, hot_spots, locate, measure_values
from pgssd.study import Study
from pgssd.study.body_map import Map
from pgssd.study.decay import decay_failures
from pgssd.study.dose import dose_conflict, without_dose
from pgssd.study.frames import Array
from pgssd.study.tracers import is_reversible
from pgssd.uncertainty import Uncertainty, ki_uncertainty
from pgssd.uncertainty.window import judge_window


@dataclass(frozen=True, eq=False)
class Passes:
    """The study as it was read, the passes of it to fit, and the regions to measure."""

    study: Study
    fitted: Study
    regions: list[Region]

    @property
    def window_min(self) -> tuple[float, float]:
        return float(self.fitted.start_min.min()), float((self.fitted.start_min + self.fitted.duration_min).max())


@dataclass(frozen=True, eq=False)
class Aligned(Passes):
    """The same, without a faulty pass, and after any passes that moved have been moved back."""

    motion: Motion
    check: PassCheck


@dataclass(frozen=True, eq=False)
class Kinetics:
    """The input function and the Patlak operator. Both come from undenoised frames."""

    passes: Aligned
    input: ResolvedInput
    patlak: Patlak


@dataclass(frozen=True, eq=False)
class Denoised:
    """The fitted passes after `denoiser`. `changed` is false where they still hold undenoised values."""

    kinetics: Kinetics
    denoiser: Denoiser
    check: SelfCheck
    study: Study
    changed: bool


@dataclass(frozen=True, eq=False)
class Fit:
    """The Patlak maps of the denoised and of the undenoised passes."""

    denoised: Denoised
    maps: PatlakMaps[Array]
    conventional: PatlakMaps[Map]
    uncertainty: Uncertainty


@dataclass(frozen=True, eq=False)
class Results:
    """The user's regions as measured or, if there are none, some `spots` for the report's Patlak plots."""

    fit: Fit
    regions: list[Measured]
    spots: list[Measured]


def read(job: FolderJob) -> Passes:
    with job.step("Reading the study") as progress:
        study = read_input(job.input, job.settings, scan=job.scan, progress=progress)
    if job.settings.parametric_map and not study.source:
        raise Refusal("--parametric-map writes DICOM, and the input is PET-BIDS. Leave it out.")
    return select(job, study)


def select(job: Job, study: Study) -> Passes:
    """Choose the passes to fit, and check what the study says of itself."""
    settings = job.settings
    if settings.glucose and not study.is_fdg:
        raise Refusal("--glucose gives the metabolic rate of glucose, and the tracer is not FDG. Leave it out.")
    fitted = study.to_fit(settings.passes, settings.t_star)
    if not fitted.survey.body.any():
        raise Refusal("The fitted passes hold no activity. Check that they are the reconstructed images.")
    if conflict := dose_conflict(fitted):
        study = without_dose(study, conflict)
        fitted = study.to_fit(settings.passes, settings.t_star)
    job.note(study.origin.warnings, decay_failures(fitted))
    if is_reversible(study.tracer):
        job.warnings.append("Tissue does not trap this tracer, so the Patlak model does not hold and Ki is no rate.")
    if early := sorted(set(settings.passes or ()) - set(fitted.pass_numbers)):
        job.warnings.append(
            f"Of the passes asked for, these lie before t* = {settings.t_star:g} min and are not fitted: "
            f"{', '.join(map(str, early))}. Lower --t-star to fit them."
        )
    return Passes(study, fitted, _read_regions(job, fitted))


def _read_regions(job: Job, fitted: Study) -> list[Region]:
    if not job.settings.voi:
        return []
    try:
        regions = read_regions(job.settings.voi, fitted)
        job.warnings.extend(check_placement(regions, fitted))
    except Refusal as refusal:
        raise Refusal(f"The file given with --voi cannot be used. {refusal}") from refusal
    return [region for region in regions if region.inside.size]


def align(job: Job, passes: Passes) -> Aligned:
    with job.step("Checking the passes") as progress:
        motion, check = screen(passes.study, passes.fitted, progress, correct=job.settings.motion_correction)
    job.warnings.extend(check.warnings)
    (job.failures if motion.uncorrected else job.warnings).extend(motion.warnings)
    return Aligned(motion.study, motion.fitted, passes.regions, motion, check)


def find_input(job: Job, passes: Aligned) -> Kinetics:
    with job.step("Finding the input function"):
        resolved = resolve_input(passes.study, passes.fitted, job.input, job.settings, samples=job.samples)
        if passes.study.origin.infused and not (resolved.samples or job.settings.pbif):
            raise Refusal(
                "The tracer was infused, and the Feng curve is that of a bolus. Give blood samples with --aif, or a "
                "curve for this protocol with --pbif."
            )
        job.note(resolved.warnings, resolved.failures)
        job.note(*passes.check.against_model(resolved.function))
        return Kinetics(passes, resolved, Patlak.for_study(passes.fitted, resolved.function))


def denoise(job: Job, kinetics: Kinetics) -> Denoised:
    fitted, denoiser, withheld = kinetics.passes.fitted, job.denoiser, None
    job.warnings.extend(denoiser.warnings(fitted))
    if isinstance(denoiser, FilterDenoiser):
        job.warnings.append("A filter lowers the Ki of small lesions, and the self-check judges only networks.")
    if job.adapt and job.settings.adapt:
        with job.step("Adapting the network") as progress:
            denoiser = job.adapt(denoiser, fitted, kinetics.patlak, job.settings.adapt, progress)
        withheld = withheld_slices(fitted)
    with job.step("Checking the denoiser"):
        check = self_check(denoiser, fitted, kinetics.patlak, withheld=withheld)
    job.warnings.extend(check.warnings)
    if not check.accepted:
        job.failures.extend(["The self-check rejected the network, so every series is not denoised.", *check.reasons])
        return Denoised(kinetics, denoiser, check, fitted, changed=False)
    with job.step("Denoising") as progress:
        study = denoiser(fitted, kinetics.patlak, progress)
    return Denoised(kinetics, denoiser, check, study, changed=job.settings.denoiser != "none")


def fit(job: Job, denoised: Denoised) -> Fit:
    fitted, patlak = denoised.kinetics.passes.fitted, denoised.kinetics.patlak
    with job.step("Fitting"):
        conventional, maps = fit_both(fitted.frames, denoised.study.frames, patlak)
    with job.step("Estimating the uncertainty"):
        uncertainty = ki_uncertainty(fitted, denoised.study, patlak, conventional.ki_per_min, maps.ki_per_min)
    job.note(*judge_window(fitted, uncertainty.region_error))
    return Fit(denoised, maps, conventional, uncertainty)


def measure(job: Job, fit: Fit) -> Results:
    kinetics = fit.denoised.kinetics
    fitted, given = kinetics.passes.fitted, kinetics.passes.regions
    with job.step("Measuring regions"):
        regions = given or hot_spots(fit.maps.ki_per_min, fitted)
        errors = [fit.uncertainty.region_error(region.on(fitted.grid)) for region in regions]
        values = partial(
            measure_values, regions, input_error=kinetics.input.error, mrglu_per_ki=job.settings.mrglu_per_ki
        )
        before = after = values(fitted, fit.conventional, [one.conventional for one in errors])
        if fit.denoised.changed:
            after = values(fit.denoised.study, fit.maps, [one.denoised for one in errors])
        measured = [locate(fitted, kinetics.patlak, *parts) for parts in zip(regions, before, after, strict=True)]
    if not given:
        return Results(fit, [], measured)
    if changed := [str(one.region.number) for one in measured if one.disagrees]:
        job.warnings.append(
            f"Denoising changed the mean Ki of these regions by over {MAX_CHANGE:.0%} and three standard errors: "
            f"number {', '.join(changed)}. Use their conventional values."
        )
    return Results(fit, measured, [])
