"""Trained weights on disk: float16 safetensors, with a description and a checksum in the header."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pgssd.errors import Refusal
from pgssd.models.network import Network
from pgssd.models.paper.networks import PaperGenerator
from pgssd.models.pgssdnet.network import PGSSDNet
from pgssd.settings import MAX_WIDTH

SHIPPED = Path(__file__).parent / "weights"
NETWORKS: dict[str, type[Network]] = {"pgssd": PGSSDNet, "paper": PaperGenerator}
_KEY = "pgssd"
_REMEDY = "Give a weights file from `pgssd train` with -m, or reinstall pgssd for the shipped ones."


class Architecture(BaseModel, frozen=True):
    name: Literal["pgssd", "paper"]
    width: int = Field(ge=1, le=MAX_WIDTH)
    recurrent: bool

    def build(self) -> Network:
        return NETWORKS[self.name](self.width, self.recurrent)


class TrainingRange(BaseModel, frozen=True):
    """The least and the greatest value among the training studies. Noise is SD over mean in a frame, in the body."""

    pixel_mm: tuple[float, float]
    slice_mm: tuple[float, float]
    passes: tuple[int, int]
    noise: tuple[float, float]


class Description(BaseModel, frozen=True):
    """What a weights file says of itself. `parent` is the checksum of the weights that training started from."""

    format_version: Literal[1] = 1
    architecture: Architecture
    recipe: str
    seed: int
    steps: PositiveInt
    patch: int
    patches_per_step: int
    data: str
    training_range: TrainingRange
    parent: str | None = None


@dataclass(frozen=True, eq=False)
class Weights:
    """A trained network."""

    network: Network
    description: Description

    @property
    def sha256(self) -> str:
        """The checksum of the tensors."""
        return hashlib.sha256(save(self._tensors())).hexdigest()

    def save(self, path: Path) -> None:
        partial = path.with_name(path.name + ".partial")
        partial.write_bytes(save(self._tensors(), {_KEY: self.description.model_dump_json(), "sha256": self.sha256}))
        partial.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Weights":
        """Read a file, or the one weights file below a folder."""
        if path.is_dir():
            files = sorted(path.rglob("*.safetensors"))
            if len(files) != 1:
                raise Refusal(f"{path} holds {len(files)} weights files (*.safetensors), not one. {_REMEDY}")
            path = files[0]
        try:
            with safe_open(path, "pt") as file:
                header = file.metadata() or {}
                description = Description.model_validate_json(header.get(_KEY, ""))
                network = description.architecture.build()
                network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise Refusal(f"The weights {path} are missing or damaged ({error}). {_REMEDY}") from error
        except ValidationError as error:
            raise Refusal(f"{path} does not hold trained pgssd weights of format version 1. {_REMEDY}") from error
        except RuntimeError as error:
            raise Refusal(f"The weights {path} do not match the network that they name. {_REMEDY}") from error
        weights = cls(network.eval(), description)
        if weights.sha256 != header.get("sha256") or not all(part.isfinite().all() for part in network.parameters()):
            raise Refusal(
                f"The weights {path} are damaged: their values fail their checksum or are not finite. {_REMEDY}"
            )
        return weights

    def _tensors(self) -> dict[str, Tensor]:
        return {name: tensor.cpu().half().contiguous() for name, tensor in self.network.state_dict().items()}
