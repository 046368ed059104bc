"""When each image of a series was acquired, and to which time it is corrected for decay.

Several tags state each of the two, and vendors fill them differently. A time is accepted only in a reading under which
the tags agree, or in which a known quirk explains the one that does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgssd.dicom.elements import number, terms, text
from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reading.scan import Image
from pgssd.dicom.reading.tracer import Tracer
from pgssd.dicom.times import (
    TOLERANCE_S,
    Seconds,
    agree,
    clock_text,
    mean_activity_offset,
    nearest_day,
    parse_date_time,
    parse_time,
)
from pgssd.errors import Refusal

_ACQUISITION = "AcquisitionTime (0008,0032)"
_FRAME_REFERENCE = "FrameReferenceTime (0054,1300)"
_SERIES = "SeriesTime (0008,0031)"
_DECAY_FACTOR = "DecayFactor (0054,1321)"
_DECAY_FACTOR_TOLERANCE_S = 30.0
_ASK_FOR_REFERENCE = "Say which holds with --decay-reference: series, injection, decay-factor or none."


@dataclass(frozen=True, eq=False)
class Clock:
    """The times of a series, with one value per image.

    `reference_s` is NaN for images corrected to an injection whose time is not stated. `series_s` is a SeriesTime that
    fits the rest. `as_stated` says that the images' own time tags mean all this without any repair.
    """

    start_s: Seconds
    duration_s: Seconds
    reference_s: Seconds
    series_s: Seconds
    decay: str
    start_evidence: str
    decay_evidence: str
    as_stated: bool


def stated_times(images: Sequence[Image], prefix: str) -> Seconds:
    """Each image's AcquisitionDate and Time, or SeriesDate and Time."""
    return np.array([parse_time(image.tags[f"{prefix}Date"], image.tags[f"{prefix}Time"]) for image in images])


def read_clock(name: str, images: Sequence[Image], tracer: Tracer, scan_s: float, options: ReadOptions) -> Clock:
    """The clock of the series called `name`. `scan_s` is any time during the scan."""
    tags = _TimeTags(name, images, tracer.named(options.given_tracer), scan_s)
    start_s, zeros, start_evidence = tags.find_start(options)
    decay, reference_s, decay_evidence = tags.find_reference(start_s, zeros, options)
    reference_s = np.broadcast_to(reference_s, start_s.shape)
    series_s = np.full_like(start_s, start_s.min()) if tags.rewritten(start_s) else tags.series_s
    series_s = reference_s if decay == "START" else series_s
    as_stated = (
        not options.decay_reference
        and any(agree(zero, tags.series_s) for zero in zeros)
        and agree(stated_times(images, "Series"), series_s[0], 1e-3)
        and agree(stated_times(images, "Acquisition"), tags.acquisition_s, 1e-3)
    )
    return Clock(start_s, tags.duration_s, reference_s, series_s, decay, start_evidence, decay_evidence, as_stated)


def _known(seconds: Seconds | float) -> bool:
    return not np.isnan(seconds).any()


def _steady(seconds: Seconds) -> bool:
    return agree(seconds, float(np.median(seconds)))


class _TimeTags:
    """What the headers of one series say about time. Arrays hold one value per image, and NaN where it has none."""

    def __init__(self, name: str, images: Sequence[Image], tracer: Tracer, scan_s: float) -> None:
        def values(keyword: str) -> Seconds:
            return np.array([number(image.tags[keyword]) for image in images])

        self.name, self.images, self.scan_s, self.injection_s = name, images, scan_s, tracer.injection_s
        self.header = images[0].header
        self.decay = text(self.header, "DecayCorrection").upper()
        self.duration_s, self.elapsed_s = values("ActualFrameDuration") / 1000, values("FrameReferenceTime") / 1000
        if not (self.duration_s > 0).all():
            raise Refusal(f"{name} has images without an ActualFrameDuration. Export it again from the scanner.")
        if not _known(tracer.half_life_s):
            raise Refusal(
                f"{name} has no RadionuclideHalfLife and names no nuclide. Name it with the tracer, as in "
                '--tracer "Ga-68 PSMA-11".'
            )
        self.mean_offset_s = mean_activity_offset(self.duration_s, tracer.half_life_s)
        series_s, acquisition_s = stated_times(images, "Series"), stated_times(images, "Acquisition")
        self.series_on_later_day = bool(series_s.min() > acquisition_s.max() + TOLERANCE_S)
        self.series_s, self.acquisition_s = nearest_day(series_s, scan_s), nearest_day(acquisition_s, scan_s)
        factors = values("DecayFactor")
        # A DecayFactor of 1 throughout is a placeholder.
        self.has_factors = bool((factors > 0).all() and np.abs(factors - 1).max() > 1e-4)
        self.corrected_s = np.log2(factors) * tracer.half_life_s if self.has_factors else np.full(len(images), np.nan)

    def rewritten(self, start_s: Seconds) -> bool:
        """Whether SeriesTime is missing, or is the time of some later processing."""
        if agree(self.series_s, self.injection_s):
            return False
        on_another_day = self.series_on_later_day and not agree(self.series_s, start_s.min())
        return on_another_day or not self.series_s.min() <= start_s.min() + TOLERANCE_S

    def factors_confirm(self, start_s: Seconds, reference_s: Seconds | float) -> bool:
        """Whether DecayFactor corrects to this time, with or without the decay during the frame."""
        return any(
            agree(start_s + offset_s - self.corrected_s, reference_s, _DECAY_FACTOR_TOLERANCE_S)
            for offset_s in (self.mean_offset_s, 0)
        )

    def explicit_reference(self, start_s: Seconds) -> dict[str, Seconds]:
        """The tag that names the decay reference, if any. A private one must be plausible: anonymisers skip them."""
        zone = text(self.header, "TimezoneOffsetFromUTC")
        for tag in ("DecayCorrectionDateTime", "Siemens (0071,1022)", "GE (0009,100D)"):
            seconds = nearest_day(np.array([parse_date_time(one.tags[tag], zone) for one in self.images]), self.scan_s)
            plausible = not seconds.min() < self.injection_s - 600 and seconds.min() <= start_s.min() + TOLERANCE_S
            if _known(seconds) and (plausible or tag == "DecayCorrectionDateTime"):
                return {tag: self.series_s if agree(seconds, self.series_s) else seconds}
        return {}

    def conventions(self) -> dict[str, Seconds]:
        """Each image's start, counted from the zero of FrameReferenceTime, by what it marks. The likeliest is first."""
        readings = {
            "time of mean activity": self.elapsed_s - self.mean_offset_s,
            "middle": self.elapsed_s - self.duration_s / 2,
            "start": self.elapsed_s,
        }
        from_ge = text(self.header, "Manufacturer").upper().startswith("GE")
        marks_start = from_ge or readings["middle"].min() < -TOLERANCE_S
        return dict(reversed(readings.items())) if marks_start else readings

    def find_start(self, options: ReadOptions) -> tuple[Seconds, list[Seconds], str]:
        """Each image's start, the times from which FrameReferenceTime may count, and the evidence."""
        acquisition_s = self.acquisition_s
        if options.slice_times == "frame-reference" and _known(self.series_s + self.elapsed_s):
            mark, elapsed_s = next(iter(self.conventions().items()))
            return self.series_s + elapsed_s, [], f"{_SERIES} and {_FRAME_REFERENCE} as the {mark}, by --slice-times"
        if not _known(acquisition_s):
            return self._start_without_acquisition_time()
        placeholder = np.ptp(self.elapsed_s) == 0 and not _steady(acquisition_s)
        if options.slice_times or placeholder or not _known(self.elapsed_s):
            return acquisition_s, [], f"{_ACQUISITION} alone"

        # Philips and older GE scanners give all beds of a pass one AcquisitionTime, which is that of the first bed.
        _, group = np.unique(acquisition_s, return_inverse=True)
        fits = []
        for mark, elapsed_s in self.conventions().items():
            first_s = np.full(group.max() + 1, np.inf)
            np.minimum.at(first_s, group, elapsed_s)
            start_s, zero_s = acquisition_s + elapsed_s - first_s[group], acquisition_s - first_s[group]
            if agree(start_s, acquisition_s):
                fits.append((acquisition_s, zero_s, f"{_ACQUISITION}, with {_FRAME_REFERENCE} as the {mark}"))
            else:
                fits.append((start_s, zero_s, f"{_FRAME_REFERENCE} as the {mark}; {_ACQUISITION} is the first bed's"))
        explicit = self.explicit_reference(acquisition_s).values()
        for origin_s in (self.series_s, *explicit, self.injection_s):
            start_s, zero_s, evidence = min(fits, key=lambda fit: round(np.nan_to_num(abs(fit[1] - origin_s)).max()))
            if agree(zero_s, origin_s):
                return start_s, [origin_s + np.zeros_like(zero_s)], evidence

        steady = [fit for fit in fits if _steady(fit[1])]
        if steady and self.rewritten(acquisition_s):
            return steady[0][0], [np.full_like(fit[1], np.median(fit[1])) for fit in steady], steady[0][2]
        # FrameReferenceTime fits no known zero, so AcquisitionTime needs another witness.
        if any(self.factors_confirm(acquisition_s, one) for one in (self.series_s, *explicit, self.injection_s)):
            return acquisition_s, [], f"{_ACQUISITION}, which {_DECAY_FACTOR} confirms against {_FRAME_REFERENCE}"
        # A pass cut out of a longer series starts at its SeriesTime, and keeps the zero of the whole.
        cut_out = agree(self.series_s, acquisition_s.min())
        for start_s, zero_s, evidence in steady:
            if start_s is acquisition_s and cut_out and self.factors_confirm(start_s, zero_s):
                return start_s, [np.full_like(zero_s, np.median(zero_s))], evidence
        settled = (cut_out and self.decay != "START") or (explicit and not self.has_factors)
        if settled and steady and steady[0][0] is acquisition_s:
            return acquisition_s, [], f"{_ACQUISITION}, at the intervals of {_FRAME_REFERENCE}"
        error_s = min(np.abs(zero_s - self.series_s).max() for _, zero_s, _ in fits)
        raise Refusal(
            f"{self.name} has conflicting times: AcquisitionTime and SeriesTime + FrameReferenceTime differ"
            f"{f' by up to {error_s:.0f} s' if _known(error_s) else ''} under every known convention. Export "
            "it again from the scanner, or say which holds with --slice-times acquisition or frame-reference."
        )

    def _start_without_acquisition_time(self) -> tuple[Seconds, list[Seconds], str]:
        for mark, elapsed_s in self.conventions().items():
            start_s = self.series_s + elapsed_s
            factors_s = start_s + self.mean_offset_s - self.corrected_s
            origin_s = self.injection_s if self.decay == "ADMIN" else self.series_s
            if agree(factors_s, origin_s) or agree(start_s.min(), self.series_s):
                return start_s, [self.series_s], f"{_SERIES} and {_FRAME_REFERENCE} as the {mark}"
        raise Refusal(
            f"{self.name} has images without an AcquisitionTime, and no other tag settles when they began. "
            "Export it again, with the option that retains dates and times if it is de-identified."
        )

    def find_reference(
        self, start_s: Seconds, zeros: list[Seconds], options: ReadOptions
    ) -> tuple[str, Seconds | float, str]:
        """The DecayCorrection, the time to which each image is corrected, and the evidence."""
        mean_s = start_s + self.mean_offset_s
        implied_s = mean_s - self.corrected_s
        if _steady(implied_s):
            implied_s = np.full_like(implied_s, np.median(implied_s))
        if choice := options.decay_reference:
            chosen: dict[str, tuple[str, Seconds | float]] = {
                "series": ("START", self.series_s),
                "decay-factor": ("START", implied_s),
                "injection": ("ADMIN", self.injection_s),
                "none": ("NONE", mean_s),
            }
            decay, reference_s = chosen[choice]
            if decay == "START" and not _known(reference_s):
                raise Refusal(f"{self.name} lacks the tag that --decay-reference {choice} needs. Choose another.")
            return decay, reference_s, f"--decay-reference {choice}"

        stated = f"DecayCorrection (0054,1102) {self.decay}"
        corrections = terms(self.header, "CorrectedImage")
        if self.decay not in ("START", "ADMIN", "NONE"):
            raise Refusal(f"{self.name} does not state its DecayCorrection. {_ASK_FOR_REFERENCE}")
        looks_corrected = {self.has_factors, "DECY" in corrections}
        if corrections and looks_corrected == {self.decay == "NONE"}:
            raise Refusal(
                f"{self.name} has DecayCorrection {self.decay}, which its CorrectedImage and DecayFactor contradict. "
                + _ASK_FOR_REFERENCE
            )
        if self.decay == "NONE":
            return "NONE", mean_s, stated
        if self.decay == "ADMIN" and not _known(self.injection_s):
            return "ADMIN", implied_s, stated
        candidates = (
            [("the injection", np.full_like(start_s, self.injection_s))]
            if self.decay == "ADMIN"
            else self._start_references(start_s, zeros, implied_s)
        )
        for tag, reference_s in candidates:
            if not self.has_factors:
                return self.decay, reference_s, f"{stated}, to {tag}"
            if self.factors_confirm(start_s, reference_s):
                return self.decay, reference_s, f"{stated}, to {tag}, which {_DECAY_FACTOR} confirms"
        if not candidates:
            raise Refusal(
                f"{self.name} is corrected for decay to its start, but its SeriesTime is missing or later than its "
                f"images, and no other tag gives that start. {_ASK_FOR_REFERENCE}"
            )
        tag, reference_s = candidates[0]
        worst = np.abs(implied_s - reference_s).argmax()
        raise Refusal(
            f"{self.name} has conflicting decay references: {tag} is {clock_text(reference_s[worst])}, and DecayFactor "
            f"implies {clock_text(implied_s[worst])}. {_ASK_FOR_REFERENCE}"
        )

    def _start_references(
        self, start_s: Seconds, zeros: list[Seconds], implied_s: Seconds
    ) -> list[tuple[str, Seconds]]:
        """What START may refer to, the best evidence first."""
        candidates = list(self.explicit_reference(start_s).items())
        rewritten = self.rewritten(start_s)
        if not rewritten:
            candidates.append((_SERIES, self.series_s))
        candidates += [(f"the zero of {_FRAME_REFERENCE}", zero_s) for zero_s in zeros]
        if self.has_factors:
            candidates.append(("the earliest image's start", np.full_like(start_s, start_s.min())))
            if rewritten and _steady(implied_s):
                candidates.append(("one time for all images", implied_s))
        return candidates
