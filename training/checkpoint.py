"""A run's state on disk, from which it goes on after a kill."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pgssd.errors import Refusal

_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    """`run` holds all that decides the result. A checkpoint of another run is refused."""

    path: Path
    run: dict[str, Any]

    def save(self, state: dict[str, Any]) -> None:
        partial = self.path.with_suffix(".partial")
        with partial.open("wb") as file:
            torch.save({"format_version": _FORMAT_VERSION, "run": self.run, **state}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path)

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception:  # the unpickler raises whatever the damage leads it to
            raise Refusal(f"{self.path} is damaged. Delete it to start again, or choose another folder.") from None
        if state.get("format_version") == 1:
            state["run"] = self._migrated(state["run"])
        elif state.get("format_version") != _FORMAT_VERSION:
            raise Refusal(f"{self.path} is not a checkpoint of format version 1 or 2. Choose another folder.")
        if changed := [name for name, value in self.run.items() if state["run"].get(name) != value]:
            raise Refusal(
                f"{self.path.parent} holds a run with other {', '.join(changed)}. "
                "Repeat its command to go on with it, or choose another folder."
            )
        return state

    def _migrated(self, run: dict[str, Any]) -> dict[str, Any]:
        """Version 1 had no weight for faint lesions. It named the studies otherwise, so only their number counts."""
        studies = self.run["studies"] if len(run["studies"]) == len(self.run["studies"]) else run["studies"]
        return run | {"faint_lesion_weight": self.run["faint_lesion_weight"], "studies": studies}
