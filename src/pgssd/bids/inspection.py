"""What a PET-BIDS image holds, and the field behind each time and unit."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from pgssd.bids.reader import Reading
from pgssd.bids.timing import SLICE_DURATION, SLICE_START, has_slice_times
from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reading.inspection import activity, geometry
from pgssd.errors import Refusal


def inspect_image(path: Path, options: ReadOptions) -> dict[str, Any]:
    """What `inspect_folder` tells of DICOM. An image whose times or unit cannot be read is refused here too."""
    reading, refusal = Reading(path, options), None
    try:
        reading.require_dynamic()
    except Refusal as error:
        refusal = str(error)
    study = reading.study()
    return {
        "format": study.origin.format,
        **geometry(reading.passes, study.grid),
        **activity(study),
        "refusal": refusal,
        "tracer": reading.name,
        "half_life_min": study.half_life_min,
        "dose_mbq": study.origin.dose_bq and study.origin.dose_bq / 1e6,
        "weight_kg": reading.fields.weight_kg,
        "injection": {"time": f"{reading.injection:%H:%M:%S}", "from": "TimeZero and InjectionStart"},
        "pass_details": [_entry(reading, index) for index in range(reading.passes)],
        "early_bed": [],
        "series": [],
        "left_out": [],
        "other_files": {},
    }


def _entry(reading: Reading, index: int) -> dict[str, Any]:
    def clock(minutes: float) -> str:
        return f"{reading.injection + timedelta(minutes=minutes):%H:%M:%S}"

    timing, fields = reading.timing, reading.fields
    start_min, duration_min, reference_min = timing.start_min[index], timing.duration_min[index], timing.reference_min
    times = (SLICE_START, SLICE_DURATION) if has_slice_times(fields) else ("FrameTimesStart", "FrameDuration")
    return {
        "number": reading.pass_numbers[index],
        "series": "",
        "start": clock(start_min.min()),
        "start_min": round(float(start_min.min()), 3),
        "end_min": round(float((start_min + duration_min).max()), 3),
        "slice_duration_s": [round(float(pick(duration_min)) * 60, 3) for pick in (min, max)],
        "decay_reference": None if reference_min is None else clock(reference_min),
        "times_from": " and ".join(times),
        "decay_from": "ImageDecayCorrected false" if reference_min is None else "ImageDecayCorrectionTime",
        "units_from": f"Units {fields.text('Units')}",
        "flaw": None,
    }
