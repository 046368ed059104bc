"""From true activity to a scanner's image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from pgssd.smoothing import blur, sigma_voxels
from pgssd.training.simulator.projector import project, subset_projectors

_SLICES_AT_ONCE = 64
_ANGLES, _ANGLES_WITH_TIMING = 110, 40


@dataclass(frozen=True, kw_only=True)
class Reconstruction(ABC):
    """A scanner of intrinsic width `resolution_mm`, and a Gaussian post-filter. Widths are FWHM."""

    resolution_mm: float = 4.5
    filter_mm: float = 5.0

    def __call__(
        self, activity: Tensor, mu_per_mm: Tensor, exposure: Tensor, spacing_mm: Sequence[float], rng: Generator | None
    ) -> Tensor:
        """The image of one pass, noise-free without `rng`. `exposure` is each slice's counts per unit of activity."""
        image = self._reconstruct(activity, mu_per_mm, exposure, spacing_mm, rng)
        return blur(image, sigma_voxels(self.filter_mm, spacing_mm))

    @abstractmethod
    def _reconstruct(
        self, activity: Tensor, mu_per_mm: Tensor, exposure: Tensor, spacing_mm: Sequence[float], rng: Generator | None
    ) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class FilteredPoisson(Reconstruction):
    """A cheap model: Poisson counts in each voxel, fewer deep in the body.

    `grain` is the part of the resolution's width that smooths the noise too. The variance grows as the activity times
    its surroundings' activity to the power `variance_power`.
    """

    grain: float = 0.6
    variance_power: float = 0.0

    def _reconstruct(
        self, activity: Tensor, mu_per_mm: Tensor, exposure: Tensor, spacing_mm: Sequence[float], rng: Generator | None
    ) -> Tensor:
        image = blur(activity, sigma_voxels(self.resolution_mm * (1 - self.grain**2) ** 0.5, spacing_mm))
        if rng is not None:
            surroundings = blur(activity, sigma_voxels(15, spacing_mm)).clamp(min=300) / 1e4
            depth = blur(mu_per_mm, (0, *sigma_voxels(150, spacing_mm[1:])))
            gain = exposure[:, None, None] * torch.exp(-150 * depth) / surroundings**self.variance_power
            image = _counts(image * gain, rng) / gain
        return blur(image, sigma_voxels(self.resolution_mm * self.grain, spacing_mm))


@dataclass(frozen=True, kw_only=True)
class Osem(Reconstruction):
    """Attenuated Poisson sinograms with scatter and randoms, reconstructed slice by slice.

    `background` is the ratio of scatter and randoms to true counts. `axial_mm` stands for the sharing of counts
    between slices in a 3D reconstruction. `timing_mm` is the resolution of time of flight (60 mm is 400 ps), if any.

    At low counts OSEM itself loses several percent of a small lesion. `unbiased` gives the noise-free image plus the
    difference of two noisy ones over sqrt(2): the same noise covariance, without that loss.
    """

    iterations: int = 3
    subsets: int = 8
    models_resolution: bool = False
    background: float = 0.5
    axial_mm: float = 3.0
    timing_mm: float | None = None
    unbiased: bool = False

    def _reconstruct(
        self, activity: Tensor, mu_per_mm: Tensor, exposure: Tensor, spacing_mm: Sequence[float], rng: Generator | None
    ) -> Tensor:
        seen = blur(activity, sigma_voxels(self.resolution_mm, spacing_mm))
        parts = list(zip(*(volume.split(_SLICES_AT_ONCE) for volume in (seen, mu_per_mm, exposure)), strict=True))

        def scan(rng: Generator | None) -> Tensor:
            return torch.cat([self._slices(part, mu, counts, spacing_mm[-1], rng) for part, mu, counts in parts])

        image = scan(None) + (scan(rng) - scan(rng)) / 2**0.5 if self.unbiased and rng else scan(rng)
        return blur(image, (self.axial_mm / 2.355 / spacing_mm[0], 0, 0))

    def _slices(
        self, activity: Tensor, mu_per_mm: Tensor, exposure: Tensor, pixel_mm: float, rng: Generator | None
    ) -> Tensor:
        slices, rows, columns = activity.shape
        emission, attenuation = (volume.flatten(1).T.contiguous() for volume in (activity, mu_per_mm * pixel_mm))
        sigma = sigma_voxels(self.resolution_mm * self.models_resolution, (pixel_mm, pixel_mm))

        def spread(pixels: Tensor) -> Tensor:
            return blur(pixels.view(rows, columns, slices), (*sigma, 0)).view(-1, slices)

        subsets = []
        timing_pixels = self.timing_mm and self.timing_mm / pixel_mm
        layout = ((rows, columns), self.subsets, _ANGLES_WITH_TIMING if self.timing_mm else _ANGLES)
        for (forward, back), (lines, _) in zip(
            subset_projectors(*layout, timing_pixels), subset_projectors(*layout, None), strict=True
        ):
            efficiency = torch.exp(-(lines @ attenuation)).repeat_interleave(len(forward) // len(lines), 0) * exposure
            trues = efficiency * (forward @ emission)
            background = self.background * trues.mean(dim=0) + 1e-9
            prompts = trues + background if rng is None else _counts(trues + background, rng)
            sensitivity = spread(project(back, efficiency))
            subsets.append((forward, back, prompts * efficiency, efficiency, background, sensitivity))
        image = emission.mean(dim=0).expand_as(emission).contiguous()
        for forward, back, weighted, efficiency, background, sensitivity in subsets * self.iterations:
            ratio = weighted / (efficiency * project(forward, spread(image)) + background)
            image.mul_(spread(project(back, ratio))).div_(sensitivity).clamp_(min=1e-3)
        return image.T.reshape(activity.shape)


def _counts(expected: Tensor, rng: Generator) -> Tensor:
    return torch.from_numpy(rng.poisson(expected.numpy())).float()
