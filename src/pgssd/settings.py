"""The settings of a job: defaults, then a site's YAML file, then options.

The command line is built from this module, so it imports nothing that is slow to load.
"""

import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, Self, get_args, get_origin

import yaml
from pydantic import ConfigDict, Field, PositiveInt, ValidationError, ValidationInfo, field_validator, model_validator

from pgssd.dicom.options import ReadOptions
from pgssd.errors import Refusal
from pgssd.kinetics.options import InputOptions

FILE_VERSION = "1"
MAX_WIDTH = 128
MAX_FILE_BYTES = 100_000
NETWORKS = ("pgssd", "paper")

_REMEDY = "Write one `setting: value` on each line, as in `t_star: 30`, and save the file as UTF-8."
_NULL = "tag:yaml.org,2002:null"
_PASS_RANGE = re.compile(r"(\d{1,3}) *(?:[-\N{EN DASH}]|\.\.|to) *(\d{1,3})\b")
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(?!\d{3}$)\d+)")
"""1,500 may mean either of two numbers."""


class Settings(InputOptions, ReadOptions):
    """Everything that decides a result. Each field is a `--dashed-option` and a key of the YAML file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    t_star: float = Field(default=20.0, ge=0, description="Fit the passes whose middle lies after this many minutes.")
    passes: tuple[PositiveInt, ...] | None = Field(
        default=None, min_length=1, description="Use only these passes, as `pgssd inspect` numbers them: 6,8,10-19."
    )
    denoiser: Literal["pgssd", "paper", "nlm", "hypr", "gaussian", "none"] = Field(
        default="pgssd", description="The network or filter that denoises the frames."
    )
    weights: Path | None = Field(
        default=None, description="A weights file, or a folder that holds one, in place of the shipped weights."
    )
    adapt: int = Field(
        default=0, ge=0, description="Fine-tune the network on the study itself for this many steps first."
    )
    device: str = Field(default="auto", description="Where to denoise: auto, cpu, cuda or cuda:N.")
    motion_correction: bool = Field(default=True, description="Correct the passes that moved. Off, it only measures.")
    voi: Path | None = Field(default=None, description="Regions to measure: NIfTI, NRRD, DICOM SEG or RTSTRUCT.")
    glucose: float | None = Field(
        default=None, description="Plasma glucose in mmol/l, which adds the metabolic rate of glucose."
    )
    lumped_constant: float = Field(
        default=1.0, ge=0.1, le=3, description="The metabolic rate is Ki x glucose over this. The results state it."
    )
    parametric_map: bool = Field(default=False, description="Also write Ki as a DICOM Parametric Map, in float32.")
    nifti: bool = Field(default=False, description="Write NIfTI with PET-BIDS sidecars beside the DICOM results.")

    @field_validator("glucose")
    @classmethod
    def _require_mmol_l(cls, value: float | None) -> float | None:
        if value is not None and not 1 <= value <= 30:
            raise ValueError("plasma glucose lies between 1 and 30 mmol/l. Divide a value in mg/dl by 18")
        return value

    @field_validator("passes", mode="before")
    @classmethod
    def _split_passes(cls, value: object) -> object:
        def spell_out(match: re.Match[str]) -> str:
            if int(match[1]) > int(match[2]):
                raise ValueError("a range of passes starts with the lower number")
            return " ".join(map(str, range(int(match[1]), int(match[2]) + 1)))

        value = ",".join(map(str, value)) if isinstance(value, list) else value
        return re.split(r"[,;\s]+", _PASS_RANGE.sub(spell_out, value).strip(",; ")) if isinstance(value, str) else value

    @field_validator("series", mode="before")
    @classmethod
    def _join_series(cls, value: object) -> object:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: object, info: ValidationInfo) -> object:
        """A number may have a decimal comma, and a choice may have capitals."""
        kinds = kinds_of(str(info.field_name))
        if isinstance(value, str | Path) and "\0" in str(value):
            raise ValueError("it holds a null character")
        if not isinstance(value, str):
            return value
        if float in kinds and _DECIMAL_COMMA.fullmatch(value.strip()):
            return value.replace(",", ".")
        return value.lower() if Literal in map(get_origin, kinds) else value

    @field_validator("injection_time", mode="before")
    @classmethod
    def _require_colons(cls, value: object) -> object:
        if isinstance(value, str | int | float) and ":" not in str(value):  # pydantic takes 103000 for seconds
            raise ValueError("write the time as HH:MM:SS")
        return value

    @model_validator(mode="after")
    def _check_adapt(self) -> Self:
        if self.adapt and self.denoiser not in NETWORKS:
            raise ValueError(f"--adapt needs a network, and --denoiser is {self.denoiser}. Leave out one of the two")
        return self

    @property
    def mrglu_per_ki(self) -> float | None:
        """Glucose over the lumped constant, which turns Ki into the metabolic rate in umol/min/ml."""
        return self.glucose and self.glucose / self.lumped_constant


def flag(name: str) -> str:
    """The command-line option of a field."""
    return "--" + name.replace("_", "-")


def kinds_of(name: str) -> tuple[object, ...]:
    """The type of a field, and the types in it."""
    annotation = Settings.model_fields[name].annotation
    return (annotation, *get_args(annotation))


def is_path(name: str) -> bool:
    """Whether a field names a file or a folder."""
    return Path in kinds_of(name)


def load_settings(config: Path | None = None, options: Mapping[str, object] | None = None) -> Settings:
    """The settings from a site's file and from options, which win. An option that is None is not given."""
    entries = read_settings(config) if config else {}
    for name in options or ():
        _require_known(name, name)
    entries |= {name: (value, flag(name)) for name, value in (options or {}).items() if value is not None}
    try:
        return Settings.model_validate({name: value for name, (value, _) in entries.items()})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        reason = error["msg"].removeprefix("Value error, ").rstrip(".")
        if not error["loc"]:
            raise Refusal(f"{reason}.") from None
        value, origin = entries[str(error["loc"][0])]
        raise Refusal(f"{origin} cannot be {value!r}: {reason[0].lower()}{reason[1:]}.") from None


def read_settings(config: Path) -> dict[str, tuple[object, str]]:
    """Each setting in a file, with where it stands. Values stay text, since YAML takes 10:30:00 for a number."""
    entries: dict[str, tuple[object, str]] = {}
    for key, node in _parse(config):
        if not isinstance(key, yaml.ScalarNode):
            raise Refusal(f"{config}, line {key.start_mark.line + 1}: the key is no name. {_REMEDY}")
        name = re.sub(r"[- ]", "_", key.value.lower().removeprefix("--"))
        origin = f"{config}, line {key.start_mark.line + 1}: {name}"
        if name in entries:
            raise Refusal(f"{origin} is set twice. Keep one of the two.")
        entries[name] = (_value(node, origin), origin)

    version, origin = entries.pop("version", (FILE_VERSION, ""))
    if version != FILE_VERSION:
        raise Refusal(f"{origin} is {version!r}, and this release reads version {FILE_VERSION}. Correct it or upgrade.")
    for name, (value, origin) in entries.items():
        _require_known(name, origin)
        if is_path(name) and isinstance(value, str):
            entries[name] = (config.parent / os.path.expanduser(value), origin)  # noqa: PTH111  (Path raises)
    return entries


def _require_known(name: str, origin: str) -> None:
    if name not in Settings.model_fields:
        hint = "".join(f"Did you mean {near}? " for near in get_close_matches(name, Settings.model_fields, 1))
        raise Refusal(f"{origin} is not a setting. {hint}`pgssd run --help` lists them.")


def _parse(config: Path) -> list[tuple[yaml.Node, yaml.Node]]:
    try:
        with config.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise Refusal(
                f"{config} is over the limit of {MAX_FILE_BYTES // 1000} kB. Check that it is the right file."
            )
        root = yaml.compose(content, yaml.SafeLoader)
    except RecursionError:
        raise Refusal(f"{config} has lists or sections nested in one another. {_REMEDY}") from None
    except OSError as error:
        raise Refusal(f"{config} cannot be read: {error.strerror}. Check the path given with --config.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise Refusal(f"{config} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}. {_REMEDY}") from None
    if root is None or (root.tag == _NULL):
        return []
    if not isinstance(root, yaml.MappingNode):
        raise Refusal(f"{config} holds no settings. {_REMEDY}")
    return root.value


def _value(node: yaml.Node, origin: str) -> str | list[str] | None:
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag == _NULL else node.value
    if all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [item.value for item in node.value]
    raise Refusal(f"{origin} has settings nested in it. The file has no sections: start each line with a setting.")
