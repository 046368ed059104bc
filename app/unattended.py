"""What `pgssd batch` and `pgssd serve` share: settings for many studies, a study's own, and a job without a word."""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from pgssd.app.cli.run import run_application, with_mounted_weights
from pgssd.errors import Refusal
from pgssd.own_settings import OWN_SETTINGS, with_own_settings
from pgssd.settings import Settings, flag, load_settings

__all__ = ["OWN_SETTINGS", "SHARED_FIELDS", "run_quietly", "shared_settings", "study_settings"]

_OF_ONE_PATIENT = ("aif", "aorta", "voi", "glucose", "injection_time")
_OF_A_BLOOD_FILE = ("blood_delay_s", "blood_decay")

SHARED_FIELDS = [name for name in Settings.model_fields if name not in _OF_ONE_PATIENT]


def shared_settings(config: Path | None, options: Mapping[str, object]) -> Settings:
    """The settings for every study. Nothing that describes one patient may be among them."""
    settings = with_mounted_weights(load_settings(config, options))
    for name in _OF_ONE_PATIENT:
        if getattr(settings, name) is not None:
            raise Refusal(
                f"{config} sets {name}, which describes one study and would be applied to all. "
                f"Move it to that study's own {OWN_SETTINGS}."
            )
    for name, value in settings:
        if isinstance(value, Path) and not os.path.exists(value):  # noqa: PTH110  (Path raises for a long name)
            raise Refusal(f"There is no {value}. Check the path given as {flag(name)}.")
    return settings


def study_settings(shared: Settings, study: Path) -> Settings:
    """The shared settings under a study's own, if it has any. Paths are absolute."""
    from pgssd.kinetics.blood.files import find_blood

    settings = with_own_settings(shared, study)
    if (shared.blood_delay_s or shared.blood_decay) and not (settings.aif or find_blood(study)):
        without_blood = shared.model_dump(exclude=set(_OF_A_BLOOD_FILE))
        settings = with_own_settings(load_settings(None, without_blood), study)
    return settings.model_copy(update={name: one.resolve() for name, one in settings if isinstance(one, Path)})


def run_quietly(input: Path, output: Path, settings: Settings, warnings: Sequence[str] = ()) -> dict[str, Any]:
    """The job of `pgssd run`, starting with `warnings`. Its warnings are in the record, and are not printed."""
    with redirect_stderr(io.StringIO()):
        return run_application(input, output, settings, warnings=warnings)
