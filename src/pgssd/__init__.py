"""Denoised frames and Patlak Ki maps from dynamic whole-body FDG PET. For research use.

>>> pgssd.run("study", "results", pgssd.Settings(aif="blood.csv"))["verdict"]
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
RESEARCH_USE = "For research use only. Not a certified medical device."

__all__ = ["RESEARCH_USE", "Refusal", "Settings", "__version__", "analyse", "load_settings", "run"]

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages spare torch most of its page faults

if TYPE_CHECKING:
    from pgssd.errors import Refusal
    from pgssd.pipeline.arrays import analyse
    from pgssd.pipeline.sequence import run
    from pgssd.settings import Settings, load_settings
else:
    _MODULES = {
        "Refusal": "errors",
        "Settings": "settings",
        "load_settings": "settings",
        "analyse": "pipeline.arrays",
        "run": "pipeline.sequence",
    }

    def __getattr__(name: str) -> object:
        """Each name is imported on first use, since torch takes seconds to load."""
        if name not in _MODULES:
            raise AttributeError(f"module 'pgssd' has no attribute {name!r}")
        return getattr(import_module(f"pgssd.{_MODULES[name]}"), name)
