"""Whether images that are said to be corrected for decay can be."""

import numpy as np

from pgssd.study.study import MIN_PASSES, Study

_WHOLE_BODY_MM = 900.0
_EARLIEST_MIN, _LEAST_SPAN_MIN = 30.0, 14.0
"""Earlier, the blood still carries much FDG in and out of the field of view."""

_OF_THE_DECAY_RATE = 0.8


def decay_failures(study: Study) -> list[str]:
    """A whole body keeps its FDG, but for some urine, so its total cannot fall as fast as the nuclide decays.

    A part of the body, or another tracer, can. The fall must be steady, since voiding or a faulty pass makes a step.
    """
    length_mm = np.count_nonzero(study.survey.body.any(axis=(1, 2))) * study.grid.spacing_mm[0]
    used = (study.middle_min.mean(axis=1) > _EARLIEST_MIN) & (study.survey.mean_bq_ml > 0)
    time_min, level = study.middle_min[used].mean(axis=1), np.log(study.survey.mean_bq_ml[used])
    if not study.is_fdg or length_mm < _WHOLE_BODY_MM or used.sum() < MIN_PASSES or np.ptp(time_min) < _LEAST_SPAN_MIN:
        return []
    fall_per_min = -float(np.quantile(np.diff(level) / np.diff(time_min), 0.5, method="higher"))
    decay_per_min = np.log(2) / study.half_life_min
    if fall_per_min < _OF_THE_DECAY_RATE * decay_per_min:
        return []
    return [
        f"The whole body's activity falls by {fall_per_min:.2%} a minute, and the nuclide decays by "
        f"{decay_per_min:.2%}. The images do not seem corrected for decay to one time, which makes Ki far too low. "
        "Correct every pass to the injection, or state their true reference (PET-BIDS: ImageDecayCorrected; DICOM: "
        "--decay-reference)."
    ]
