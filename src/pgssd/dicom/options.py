"""What a user can tell the reader when the headers do not say it, or say it twice."""

from datetime import datetime, time
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ReadOptions(BaseModel):
    """Each option resolves a refusal, and none is needed for a complete and consistent export."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    series: str | None = Field(
        default=None,
        description="The series to use where there are several reconstructions: numbers (5, or 101-119,125), "
        "a SeriesInstanceUID, or part of the description.",
    )
    injection_time: time | datetime | None = Field(
        default=None,
        description="The time of injection on the scanner's clock (HH:MM:SS), in place of the one in the headers.",
    )
    tracer: str | None = Field(
        default=None,
        pattern=r"\w",
        max_length=64,
        description="The tracer's name (NaF, Ga-68 PSMA-11), where the headers lack it or are wrong.",
    )
    assume_fdg: bool = Field(default=False, description="The same as --tracer FDG.")
    slice_times: Literal["acquisition", "frame-reference"] | None = Field(
        default=None, description="Which of AcquisitionTime and FrameReferenceTime to trust where they conflict."
    )
    decay_reference: Literal["series", "injection", "decay-factor", "none"] | None = Field(
        default=None,
        description="The time to which the scanner corrected for decay, where the headers disagree: SeriesTime, "
        "the injection, the time that DecayFactor implies, or none.",
    )

    @property
    def given_tracer(self) -> str | None:
        """A study's own `tracer` wins over a site's `assume_fdg`."""
        return self.tracer or ("FDG" if self.assume_fdg else None)
