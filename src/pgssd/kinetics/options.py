"""What a user can say about the input function."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

FDG_PLASMA_TO_BLOOD = 1.1


class InputOptions(BaseModel):
    """Each field is the command-line option of the same name, with dashes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    aif: Path | None = Field(
        default=None,
        description="Blood samples: CSV, TSV, xlsx or PET-BIDS. By default, the input's table with blood in its name.",
    )
    pbif: Path | None = Field(
        default=None, description="A template from `pgssd pbif build`, or a plain curve, in place of the Feng model."
    )
    aorta: Path | None = Field(
        default=None, description="A mask of the aorta (NIfTI, DICOM SEG or RTSTRUCT), in place of the search for it."
    )
    blood_delay_s: float = Field(
        default=0.0, description="Seconds to subtract from the blood file's times, for tubing or a clock that is ahead."
    )
    blood_decay: Literal["corrected", "uncorrected"] | None = Field(
        default=None,
        description="Whether the blood is decay-corrected to injection. By default it is, unless the file says not.",
    )
    plasma_to_blood: float | None = Field(
        default=None,
        ge=0.5,
        le=2.5,
        description="Plasma over whole-blood activity, where the blood does not give it. For FDG, 1.1 by default.",
    )
    scale_window: Literal["30-60", "fitted"] | None = Field(
        default=None,
        description="Keep the population curve's shape, and only scale it: over 30-60 min, or over the fitted passes.",
    )
    skip_blood_check: bool = Field(default=False, description="Use the blood file even if the images contradict it.")

    def assumed_plasma_to_blood(self, is_fdg: bool) -> float | None:
        return self.plasma_to_blood or (FDG_PLASMA_TO_BLOOD if is_fdg else None)
