"""What `pgssd batch` and `pgssd serve` share: settings for many studies, a study's own, and a job without a word."""

import io
from collections.abc import Mapping
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from pgssd.app.cli.run import run_application, with_mounted_weights
from pgssd.errors import Refusal
from pgssd.settings import Settings, flag, load_settings

OWN_SETTINGS = "settings.yaml"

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
        if isinstance(value, Path) and not value.exists():
            raise Refusal(f"There is no {value}. Check the path given as {flag(name)}.")
    return settings


def study_settings(shared: Settings, folder: Path) -> Settings:
    """The shared settings under the `settings.yaml` in a study's folder, if it has one. Paths are absolute."""
    from pgssd.kinetics.blood.files import find_blood

    file = folder / OWN_SETTINGS
    own, values = load_settings(file).model_dump(exclude_unset=True) if file.exists() else {}, shared.model_dump()
    if not (own.get("aif") or find_blood(folder)):
        values |= dict.fromkeys(_OF_A_BLOOD_FILE)
    if own.get("denoiser", shared.denoiser) != shared.denoiser:
        values |= {"weights": None, "adapt": None}
    values |= own
    return load_settings(None, {name: one.resolve() if isinstance(one, Path) else one for name, one in values.items()})


def run_quietly(input: Path, output: Path, settings: Settings) -> dict[str, Any]:
    """The job of `pgssd run`. Its warnings are in the record, and are not printed."""
    with redirect_stderr(io.StringIO()):
        return run_application(input, output, settings)
