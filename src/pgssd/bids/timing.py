"""When each slice was acquired, and to which time the images are corrected for decay."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgssd.bids.fields import Fields
from pgssd.bids.layout import Layout
from pgssd.errors import Refusal
from pgssd.study.limits import require_schedule
from pgssd.study.study import decay_correction

SLICE_START, SLICE_DURATION, SLICE_DIRECTION = "SliceFrameTimesStart", "SliceFrameDuration", "SliceFrameTimesDirection"
_TOLERANCE_S = 1.5
_SCAN_START_TOLERANCE_S = 30.0
_DECAY_FACTOR_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Timing:
    """Minutes from injection, and the factors that correct the file's values to injection, with axes (pass, slice).

    `reference_min` is None for images that are not corrected for decay.
    """

    start_min: NDArray[np.float64]
    duration_min: NDArray[np.float64]
    factors: NDArray[np.float64]
    reference_min: float | None


def has_slice_times(fields: Fields) -> bool:
    return SLICE_START in fields or SLICE_DURATION in fields


def read_timing(fields: Fields, layout: Layout, frames: int, half_life_min: float) -> Timing:
    start_s = fields.per_frame("FrameTimesStart", "the start of each frame, in seconds from TimeZero", frames)[:, None]
    duration_s = fields.per_frame("FrameDuration", "the length of each frame in seconds", frames)[:, None]
    _require_after_scan_start(fields, float(start_s.min()))
    if has_slice_times(fields):
        start_s, duration_s = _slice_times(fields, layout, start_s, duration_s)
    shape = (frames, layout.grid.shape[0])
    start_min, duration_min = (
        np.broadcast_to(s / 60, shape).copy() for s in (start_s - fields.injection_s, duration_s)
    )
    names = "FrameTimesStart, FrameDuration and InjectionStart in the sidecar, which are in seconds"
    require_schedule(start_min, duration_min, half_life_min, names)

    corrected = fields.required("ImageDecayCorrected", "true if the images are corrected for decay, or else false")
    if str(corrected).lower() not in ("true", "false"):
        raise Refusal("ImageDecayCorrected in the sidecar is neither true nor false. Correct it.")
    if str(corrected).lower() == "false":
        return Timing(start_min, duration_min, decay_correction(start_min, duration_min, half_life_min), None)
    meaning = "the time to which the images are corrected for decay, in seconds from TimeZero"
    reference_min = (fields.number("ImageDecayCorrectionTime", meaning) - fields.injection_s) / 60
    if not -4 * half_life_min < reference_min <= (start_min + duration_min).max():
        raise Refusal(
            f"ImageDecayCorrectionTime in the sidecar lies {reference_min:.4g} min from the injection, far from the "
            f"scan. Correct it: {meaning}."
        )
    timing = Timing(start_min, duration_min, np.full(shape, 2 ** (reference_min / half_life_min)), reference_min)
    _require_decay_factors_agree(fields, timing, reference_min, half_life_min)
    return timing


def _require_after_scan_start(fields: Fields, first_s: float) -> None:
    """Some converters count the frames from the scan's start, whatever TimeZero is."""
    scan_s = fields.number("ScanStart", "the seconds from TimeZero to the scan") if "ScanStart" in fields else first_s
    if first_s < scan_s - _SCAN_START_TOLERANCE_S:
        raise Refusal(
            f"In the sidecar, FrameTimesStart begins at {first_s:g} s, before ScanStart at {scan_s:g} s. Both count "
            "from TimeZero: if the frames count from the scan's start, add ScanStart to each."
        )


def _slice_times(
    fields: Fields, layout: Layout, start_s: NDArray[np.float64], duration_s: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The fields that pgssd adds for a moving couch. They must still fit an image or a sidecar that was edited."""
    meaning, shape = "seconds, by frame and then by the image's third axis", (len(start_s), layout.shape[2])
    starts_s, durations_s = (fields.numbers(name, meaning, axes=2) for name in (SLICE_START, SLICE_DURATION))
    if {starts_s.shape, durations_s.shape} != {shape} or fields.text(SLICE_DIRECTION) not in ("", layout.third_axis):
        raise Refusal(
            f"{SLICE_START} and {SLICE_DURATION} in the sidecar do not fit the image's {shape[0]} frames of {shape[1]} "
            "slices, or its direction. Give the image as it was written, without cropping or turning it."
        )
    if ((starts_s < start_s - _TOLERANCE_S) | (starts_s + durations_s > start_s + duration_s + _TOLERANCE_S)).any():
        raise Refusal(
            f"{SLICE_START} in the sidecar puts slices outside their frame's FrameTimesStart and FrameDuration. "
            "Count both from TimeZero."
        )
    return starts_s[:, layout.slice_order], durations_s[:, layout.slice_order]


def _require_decay_factors_agree(fields: Fields, timing: Timing, reference_min: float, half_life_min: float) -> None:
    """The scanner's own factors show when a converter took a later frame's start for the reference."""
    stated = fields.values.get("DecayCorrectionFactor")
    if not isinstance(stated, list) or len(stated) != len(timing.start_min):
        return
    factors = fields.numbers("DecayCorrectionFactor", "the scanner's decay factor for each frame", axes=1)
    if factors.min() <= 0 or np.allclose(factors, 1):  # a placeholder
        return
    at_min = reference_min + half_life_min * np.log2(factors)
    first_min, last_min = timing.start_min.min(axis=1), (timing.start_min + timing.duration_min).max(axis=1)
    off_min = float(np.abs(at_min - at_min.clip(first_min, last_min)).max())
    if off_min > half_life_min * np.log2(1 + _DECAY_FACTOR_TOLERANCE):
        raise Refusal(
            f"In the sidecar, DecayCorrectionFactor implies a time {off_min:.1f} min away from "
            "ImageDecayCorrectionTime. Correct ImageDecayCorrectionTime or FrameTimesStart, or remove the factors if "
            "they are not those that were applied."
        )
