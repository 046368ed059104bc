"""The settings file that lies with a study, and applies to it alone."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from pgssd.bids.finding import own_folders
from pgssd.bids.sidecars import entities
from pgssd.errors import Refusal
from pgssd.settings import Settings, load_settings, read_settings

OWN_SETTINGS = "settings.yaml"
_NAME = re.compile(r"(\w.*[-_ .])?settings?\.ya?ml(\.txt)?", re.IGNORECASE)


def settings_in(folder: Path) -> list[Path]:
    """The files in a folder that are named as settings, in any letter case, with .yml, or with a label in front."""
    return [folder / name for name in sorted(next(os.walk(folder), ("", [], []))[2]) if _NAME.fullmatch(name)]


def find_settings(study: Path) -> Path | None:
    """The one in a study's folder at any depth, or beside a PET-BIDS image or in its session's or subject's folder."""
    found = [file for folder in own_folders(study) for file in settings_in(folder)]
    if not study.is_dir():
        found = [file for file in found if entities(file).items() <= entities(study).items()]
    if len(found) > 1:
        raise Refusal(f"The study has {len(found)} settings files. Keep one, named {OWN_SETTINGS}.")
    return next(iter(found), None)


def with_own_settings(settings: Settings, study: Path, *, keep: Collection[str] = ()) -> Settings:
    """The settings under the study's own file, if it has one. The fields named in `keep` stay as they are."""
    if not (file := find_settings(study)):
        return settings
    own = {name: entry for name, entry in read_settings(file).items() if name not in keep}
    values = settings.model_dump(exclude_unset=True)
    if "denoiser" in own and str(own["denoiser"][0]).lower() != settings.denoiser:
        values = {name: value for name, value in values.items() if name in keep or name not in ("weights", "adapt")}
    return load_settings(file, {name: value for name, value in values.items() if name not in own})


def settings_for(study: Path, config: Path | None, options: Mapping[str, object]) -> Settings:
    """The settings of one job: a site's file, then the study's own, then the options that are not None."""
    given = [name for name, value in options.items() if value is not None]
    return with_own_settings(load_settings(config, options), study, keep=given)
