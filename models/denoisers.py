"""The denoisers that users choose among."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak
from pgssd.models.devices import choose_device
from pgssd.models.filters import Gaussian, GuidedNonLocalMeans, HyprLR
from pgssd.models.guard import put_back
from pgssd.models.inference import Method, denoise, not_more_negative
from pgssd.models.network import STRIDE, Network
from pgssd.models.patch import Patch
from pgssd.models.tiling import Tiling
from pgssd.models.weights_file import NETWORKS, SHIPPED, Weights
from pgssd.runtime.progress import Progress, silent
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames, PatchedFrames

_FILTERS: dict[str, Method] = {"nlm": GuidedNonLocalMeans(), "hypr": HyprLR(), "gaussian": Gaussian()}
_RANGE_TOLERANCE = 1.1


class Denoiser:
    """Leaves a study as it is. Its subclasses denoise."""

    @property
    def description(self) -> str:
        return "not denoised"

    @property
    def record(self) -> dict[str, Any]:
        """What `result.json` says of the denoiser."""
        return {"description": self.description}

    def warnings(self, study: Study) -> list[str]:
        return []

    def __call__(self, study: Study, patlak: Patlak, progress: Progress = silent) -> Study:
        return study


class MethodDenoiser(Denoiser):
    """Applies a filter or a network on a device."""

    method: Method
    device: torch.device

    def denoise_patch(self, patch: Patch, body: Tensor) -> Tensor:
        """What the job would make of a patch's frames."""
        return self.guarded(patch, self.unguarded(patch), body)

    def guarded(self, patch: Patch, denoised: Tensor, body: Tensor) -> Tensor:
        """A filter is left as it was published."""
        return denoised

    def unguarded(self, patch: Patch) -> Tensor:
        moved = patch.padded(STRIDE).to(self.device)
        output = self.method(moved.frames[None], moved.patlak, patch.spacing_mm)[0]
        return not_more_negative(output[*map(slice, patch.frames.shape)].cpu(), patch.frames)


@dataclass(frozen=True, eq=False)
class FilterDenoiser(MethodDenoiser):
    method: Method
    device: torch.device

    @property
    def description(self) -> str:
        return str(self.method)

    def __call__(self, study: Study, patlak: Patlak, progress: Progress = silent) -> Study:
        passes = len(study.pass_numbers)
        tiling = Tiling.within_memory(24 * passes, passes, self.device)
        return denoise(self.method, study, patlak, tiling, self.device, progress)


@dataclass(frozen=True, eq=False)
class NetworkDenoiser(MethodDenoiser):
    """A network, and after it the guard that puts back what does not look like noise."""

    weights: Weights
    device: torch.device

    @property
    def method(self) -> Network:  # type: ignore[override]
        return self.weights.network.to(self.device).eval()

    @property
    def description(self) -> str:
        recipe = self.weights.description.recipe
        return "PG-SSDNet" if recipe == "pgssd" else f"{recipe} recipe"

    @property
    def record(self) -> dict[str, Any]:
        weights = {"sha256": self.weights.sha256, **self.weights.description.model_dump(mode="json")}
        return {**super().record, "device": self.device.type, "weights": weights}

    def warnings(self, study: Study) -> list[str]:
        trained, (slice_mm, _, pixel_mm) = self.weights.description.training_range, study.grid.spacing_mm
        checks = {
            "pixel size in mm": (pixel_mm, trained.pixel_mm),
            "slice spacing in mm": (slice_mm, trained.slice_mm),
            "number of passes": (len(study.pass_numbers), trained.passes),
        }
        return [
            f"The {name}, {value:.3g}, is outside the range that the weights were trained on ({low:.3g} to {high:.3g})."
            for name, (value, (low, high)) in checks.items()
            if not low / _RANGE_TOLERANCE <= value <= high * _RANGE_TOLERANCE
        ]

    def __call__(self, study: Study, patlak: Patlak, progress: Progress = silent) -> Study:
        network, passes = self.method, len(study.pass_numbers)
        tiling = Tiling.within_memory(network.bytes_per_voxel(passes), passes, self.device)
        denoised = denoise(network, study, patlak, tiling, self.device, progress)
        assert isinstance(denoised.frames, PatchedFrames)
        put_back(denoised.frames, patlak, study.grid.spacing_mm)
        return denoised

    def guarded(self, patch: Patch, denoised: Tensor, body: Tensor) -> Tensor:
        before, after, inside = patch.frames.numpy(), denoised.numpy(), body.numpy()
        values = [images[:, part] for images, part in zip(after.swapaxes(0, 1), inside, strict=True)]
        frames = PatchedFrames(ArrayFrames(before), inside, values)
        put_back(frames, patch.patlak, patch.spacing_mm)
        return torch.from_numpy(frames.block())


def load_denoiser(name: str = "pgssd", *, weights: Path | None = None, device: str = "auto") -> Denoiser:
    """One of `pgssd`, `paper`, `nlm`, `hypr`, `gaussian` and `none`. A network takes `weights` in place of its own."""
    chosen = choose_device(device)
    if name in NETWORKS:
        loaded = Weights.load(weights or SHIPPED / f"{name}.safetensors")
        if (found := loaded.description.architecture.name) != name:
            raise Refusal(f"The weights are for the {found} network, not the {name} one. Use --denoiser {found}.")
        return NetworkDenoiser(loaded, chosen)
    if name not in (*_FILTERS, "none"):
        raise Refusal(f"There is no denoiser {name!r}. Choose from {', '.join([*NETWORKS, *_FILTERS])} and none.")
    if weights:
        raise Refusal(f"--denoiser {name} uses no weights. Leave out -m, or choose a network.")
    return Denoiser() if name == "none" else FilterDenoiser(_FILTERS[name], chosen)
