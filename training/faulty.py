"""Networks with known faults, which the self-check must reject."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from pgssd.kinetics.patlak import Patlak
from pgssd.models.denoisers import NetworkDenoiser
from pgssd.models.filters import Gaussian
from pgssd.models.inference import Method
from pgssd.models.network import Network

FAULTS: dict[str, Method] = {
    "blurs by 8 mm": Gaussian(8.0),
    "returns the mean frame": lambda frames, patlak, _: patlak.mean_frame(frames).expand_as(frames).clone(),
    "halves every value": lambda frames, *_: frames / 2,
}


class _Faulty(Network):
    def __init__(self, fault: Method) -> None:
        super().__init__(width=1, recurrent=False)
        self.fault = fault

    def forward(self, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float]) -> Tensor:
        return self.fault(frames, patlak, spacing_mm)

    def bytes_per_voxel(self, passes: int) -> int:
        return 24 * passes


def with_fault(denoiser: NetworkDenoiser, fault: Method) -> NetworkDenoiser:
    """The denoiser with its description kept, and `fault` in place of its network."""
    return replace(denoiser, weights=replace(denoiser.weights, network=_Faulty(fault)))
