"""What PG-SSDNet keeps of the frames while it works: two images, and the rest at half the resolution."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pgssd.kinetics.patlak import Patlak, mix
from pgssd.models.box import Box
from pgssd.smoothing import shrink


@dataclass(frozen=True, eq=False)
class Basis:
    """Matrices per slice that split the frames into two images with independent noise, and the Patlak residuals.

    The images are the mean frame and the trend, which holds the rest of Ki: it is the trapped part of the mean frame,
    less the `shared` multiple of the mean that their noise has in common.
    """

    patlak: Patlak

    @cached_property
    def _parts(self) -> tuple[Tensor, Tensor]:
        weights = self.patlak.weights
        to_mean = (weights[..., None] * self.patlak.design).sum(dim=-2) / weights.sum(dim=-1, keepdim=True)
        to_trapped = to_mean * to_mean.new_tensor([1, 0])
        with_mean = (self.patlak.covariance @ to_mean[..., None])[..., 0]
        shared = (to_trapped * with_mean).sum(dim=-1, keepdim=True) / (to_mean * with_mean).sum(dim=-1, keepdim=True)
        return torch.stack([to_mean, to_trapped - shared * to_mean], dim=-2) @ self.patlak.solver, shared

    @property
    def to_images(self) -> Tensor:
        return self._parts[0]

    @property
    def shared(self) -> Tensor:
        return _per_slice(self._parts[1])

    @cached_property
    def from_images(self) -> Tensor:
        return self.patlak.design @ torch.linalg.inv(self.to_images @ self.patlak.design)

    @cached_property
    def to_residuals(self) -> Tensor:
        return torch.eye(self.patlak.weights.shape[-1]).to(self.patlak.design) - self.patlak.design @ self.patlak.solver

    @cached_property
    def unit_sd(self) -> Tensor:
        """The images' noise where a frame of weight 1 has an SD of 1."""
        return _per_slice((self.to_images.square() / self.patlak.weights[..., None, :]).sum(dim=-1).sqrt())

    @cached_property
    def to_noise(self) -> Tensor:
        """Second differences in time cancel real kinetics, which are slow. Their squares sum to the noise variance."""
        roots = self.patlak.weights.sqrt()[..., None, :]
        differences = torch.eye(roots.shape[-1]).to(roots).diff(n=2, dim=0) * roots @ self.to_residuals
        return differences / torch.linalg.matrix_norm(differences / roots, keepdim=True)


@dataclass(frozen=True, eq=False)
class Summary:
    """`images` are the mean frame and the trend. The others are means over blocks of eight voxels.

    `squares` has two estimates of the variance of a frame of weight 1: from pass to pass, and about the Patlak line.
    """

    images: Tensor
    halved_images: Tensor
    halved_residuals: Tensor
    squares: Tensor

    @classmethod
    def of(cls, box: Box, basis: Basis) -> "Summary":
        passes, weights = box.shape[1], basis.patlak.weights
        matrices = torch.cat([basis.to_images, basis.to_residuals, basis.to_noise], dim=-2).float()
        from_pass_to_pass = torch.cat([torch.zeros_like(weights), torch.ones_like(weights[..., 2:])], dim=-1)
        about_the_line = torch.cat([weights / (passes - 2), torch.zeros_like(weights[..., 2:])], dim=-1)
        sums = torch.stack([from_pass_to_pass, about_the_line], dim=-2).float()

        def reduce(run: slice) -> list[Tensor]:
            mixed = mix(matrices[run], box.read(run))
            halved = shrink(mixed[:, : 2 + passes]).split([2, passes], dim=1)
            return [mixed[:, :2], *halved, shrink(mix(sums[run], mixed[:, 2:].square_()))]

        images, *halved = box.join_each(reduce)
        return cls(images.contiguous(), *halved)


def _per_slice(values: Tensor) -> Tensor:
    """Values with axes (slice, channel), shaped to multiply volumes."""
    return values.mT[..., None, None].float()
