"""The settings of a training run. The command line imports this module, so it loads nothing slow."""

from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from pgssd.errors import Refusal
from pgssd.settings import MAX_WIDTH, flag

RecipeName = Literal["pgssd", "pgssd-no-lstm", "paper", "paper-l1", "ssdnet", "cyclegan", "supervised"]
FOLDS = 3
LESION_WEIGHT, FAINT_LESION_WEIGHT = 0.32, 0.9
SIMULATIONS = 340
"""A cohort of this size has every kind of simulated study."""

_DEFAULT = {"width": 16, "steps": 24000, "patch": 32, "batch": 2, "learning_rate": 1e-3}
_PAPER = {"width": 64, "steps": 2000, "patch": 64, "batch": 1, "learning_rate": 2e-4}
_FINE_TUNING_STEPS = 1000
_FINE_TUNING_RATE = 0.1


class TrainingSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """`batch` is the patches per step and process. `frames` is the passes that the paper's recipes train on."""

    recipe: RecipeName
    width: int = Field(ge=1, le=MAX_WIDTH)
    steps: int = Field(ge=1)
    patch: int = Field(ge=16, le=256, multiple_of=4)
    batch: int = Field(ge=1)
    learning_rate: float = Field(gt=0)
    lesion_weight: float = Field(default=LESION_WEIGHT, ge=0, le=2)
    faint_lesion_weight: float = Field(default=FAINT_LESION_WEIGHT, ge=0, le=5)
    seed: int = Field(default=0, ge=0, lt=2**32)
    frames: int | None = Field(default=None, ge=4)
    fold: int | None = Field(default=None, ge=1, le=FOLDS)

    @classmethod
    def of(cls, recipe: str = "pgssd", *, fine_tuning: bool = False, **given: float | None) -> "TrainingSettings":
        """A recipe's own settings, but for those given. Fine-tuning takes fewer and smaller steps."""
        values: dict[str, Any] = dict(_DEFAULT if recipe.startswith("pgssd") else _PAPER)
        if fine_tuning:
            values |= {"steps": _FINE_TUNING_STEPS, "learning_rate": values["learning_rate"] * _FINE_TUNING_RATE}
        for name in ("lesion_weight", "faint_lesion_weight"):
            if given.get(name) is not None and not recipe.startswith("pgssd"):
                raise Refusal(f"The {recipe} recipe has no virtual lesions. Leave out {flag(name)}.")
        values |= {name: value for name, value in given.items() if value is not None}
        try:
            return cls.model_validate({"recipe": recipe, **values})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise Refusal(f"{flag(str(error['loc'][0]))} cannot be {error['input']!r}. {error['msg']}.") from None
