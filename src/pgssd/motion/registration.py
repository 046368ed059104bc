"""Smooth, non-rigid registration of coarse images whose contrast differs.

Each block of the body is matched by moving = gain x template(x - shift) + offset, so that a change of uptake on either
side of an edge is no shift. One smooth field is then fitted to the blocks' shifts. No block counts for more than a
fixed accuracy, and blocks that disagree with the rest count for less.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pgssd.study.cells import Cells

_BLOCK = 5
_BLOCK_ACCURACY_MM = 1.0
_CELLS_PER_SAMPLE = 12
"""Smoothed cells share their noise, so about this many make one independent sample."""

_SHORTEST_HALF_WAVE_MM = 110.0
_BROAD_HALF_WAVE_MM = 600.0
_RIGID_MM = 10.0
_BENDING_MM = (0.2, 1.0, 4.0)
"""Prior SDs: of translations and rotations, and the choices for broad terms that deform."""

_ITERATIONS = 12
_SETTLED_MM, _SETTLED_CHI_SQUARE = 0.25, 12.0


@dataclass(frozen=True, eq=False)
class Field:
    """Where a pass shows what the template shows, as offsets in mm along the array's axes.

    `coefficients` has axes (term, 3), and `factor` is the Cholesky factor of their precision. `basis` holds the terms
    at the blocks.
    """

    coefficients: Tensor
    factor: Tensor
    basis: Tensor

    @cached_property
    def offsets_mm(self) -> Tensor:
        """The field at the blocks, with axes (block, 3)."""
        return self.basis @ self.coefficients

    @cached_property
    def sd_mm(self) -> Tensor:
        """Its standard error along itself."""
        basis, along = self.basis, functional.normalize(self.offsets_mm, dim=1)
        covariance = torch.cholesky_inverse(self.factor).float().view(-1, 3, basis.shape[1], 3)
        spread = (basis @ covariance.flatten(1)).view(len(basis), 3, -1, 3)
        variance = (along[:, :, None] * (spread * basis[:, None, :, None]).sum(dim=2) * along[:, None]).sum(dim=(1, 2))
        return variance.clamp(min=0).sqrt()


@dataclass(frozen=True, eq=False)
class Registration:
    """Registers images on `cells`. `body` is each cell's share of voxels in the body."""

    cells: Cells
    body: Tensor

    @torch.inference_mode()
    def register(self, moving: Tensor, template: Tensor, *others: Tensor) -> Field:
        """Gauss-Newton steps until the field settles. Each block may also mix in `others`, of another contrast."""
        basis = self._basis
        gradient = torch.gradient(template, spacing=self.cells.spacing_mm)
        regressors = self._centred(torch.stack([template, *others, *gradient]))
        coefficients = torch.zeros(basis.shape[1], 3)
        for _ in range(_ITERATIONS):
            information, pull = _match(self._centred(self.align(moving, coefficients)[None]), regressors)
            before = coefficients
            coefficients, factor = self._fit(information, pull + (information @ (basis @ before)[..., None])[..., 0])
            step = coefficients - before
            # A cylinder that turns about its axis looks the same, so a step that noise asked for would never end.
            chi_square = (factor.T @ step.flatten().double()).square().sum()
            if chi_square < _SETTLED_CHI_SQUARE or (basis @ step).norm(dim=1).quantile(0.9) < _SETTLED_MM:
                break
        return Field(coefficients, factor, basis)

    def _fit(self, information: Tensor, pull: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients and the Cholesky factor of their precision, at the stiffness with the most evidence."""
        basis, (orders, waviness) = self._basis, self._terms
        normal = torch.empty(basis.shape[1], 3, basis.shape[1], 3, dtype=torch.float64)
        for one, other in combinations_with_replacement(range(3), 2):
            normal[:, one, :, other] = normal[:, other, :, one] = basis.T @ (information[:, other, one, None] * basis)
        normal = normal.flatten(2).flatten(0, 1)
        target = (basis.T @ pull).view(-1, 1).double()
        rigid = (orders.sum(dim=1, keepdim=True) <= 1) & (orders == 0)
        fits = []
        for bending_mm in _BENDING_MM:
            precision = torch.where(rigid, _RIGID_MM, bending_mm / (1 + waviness[:, None] ** 2)).flatten() ** -2
            factor = torch.linalg.cholesky(normal + precision.diag())
            solution = torch.cholesky_solve(target, factor)
            evidence = (target * solution).sum() + precision.log().sum() - 2 * factor.diagonal().log().sum()
            fits.append((float(evidence), solution.view(-1, 3).float(), factor))
        return max(fits, key=lambda fit: fit[0])[1:]

    def offsets_mm(self, coefficients: Tensor) -> Tensor:
        """The field at every cell, with axes (slice, row, column, 3)."""
        orders, _ = self._terms
        field = torch.zeros(*(orders.amax(dim=0) + 1).tolist(), 3)
        field[tuple(orders.T)] = coefficients
        axial, down, across = (
            _waves(torch.arange(size), size, count) for size, count in zip(self.cells.shape, field.shape, strict=False)
        )
        return torch.einsum("zi,iyxc->zyxc", axial, torch.einsum("yj,xk,ijkc->iyxc", down, across, field))

    def align(self, moving: Tensor, coefficients: Tensor) -> Tensor:
        if not coefficients.any():
            return moving
        extent_mm = torch.tensor(self.cells.shape) * torch.tensor(self.cells.spacing_mm)
        grid = self._identity + self.offsets_mm((2 * coefficients / extent_mm).flip(1))
        return functional.grid_sample(moving[None, None], grid, padding_mode="border", align_corners=False)[0, 0]

    @cached_property
    def _identity(self) -> Tensor:
        return functional.affine_grid(torch.eye(3, 4)[None], [1, 1, *self.cells.shape], align_corners=False)

    @cached_property
    def _blocks(self) -> Tensor:
        """The flat indices of each block's cells, for the blocks that lie at least a quarter in the body."""
        indices = torch.arange(self.body.numel()).view(self.body.shape)
        for axis, size in enumerate(self.body.shape):
            side = min(_BLOCK, size)
            indices = indices.narrow(axis, size % side // 2, size // side * side).unfold(axis, side, side)
        indices = indices.flatten(3).flatten(0, 2)
        shares = self.body.flatten()[indices].mean(dim=1)
        return indices[shares >= shares.max() / 4]

    def _centred(self, volumes: Tensor) -> Tensor:
        """Volumes as (block, volume, cell), less each block's mean."""
        values = volumes.flatten(1)[:, self._blocks].transpose(0, 1)
        return values - values.mean(dim=2, keepdim=True)

    @cached_property
    def _terms(self) -> tuple[Tensor, Tensor]:
        """The field's terms, as their order along each axis, and the frequency of each over that of a broad one."""
        extent_mm = torch.tensor(self.cells.shape) * torch.tensor(self.cells.spacing_mm)
        counts = (extent_mm / _SHORTEST_HALF_WAVE_MM).int() + 2
        orders = torch.cartesian_prod(*map(torch.arange, counts.tolist()))
        per_mm = (orders / extent_mm).norm(dim=1)
        linear = orders.sum(dim=1) <= 1
        kept = linear | (per_mm <= 1 / _SHORTEST_HALF_WAVE_MM)
        return orders[kept], per_mm[kept] * _BROAD_HALF_WAVE_MM

    @cached_property
    def _basis(self) -> Tensor:
        """The terms at the blocks' centres, with axes (block, term)."""
        orders, _ = self._terms
        places = map(torch.from_numpy, np.unravel_index(self._blocks.numpy(), self.cells.shape))  # torch's loads sympy
        factors = [
            _waves(place.float().mean(dim=1), size, int(order.max()) + 1)[:, order]
            for place, size, order in zip(places, self.cells.shape, orders.T, strict=True)
        ]
        return torch.stack(factors).prod(dim=0)


def _waves(places: Tensor, size: int, count: int) -> Tensor:
    """Cosines along an axis. The first is a ramp instead, so that the field can be any rotation."""
    fractions = (places[:, None] + 0.5) / size
    return torch.where(torch.arange(count) == 1, 1 - 2 * fractions, (torch.pi * fractions * torch.arange(count)).cos())


def _match(moving: Tensor, regressors: Tensor) -> tuple[Tensor, Tensor]:
    """Each block's information on its shift, (block, 3, 3), and that information times the shift, (block, 3)."""
    both = torch.cat([moving, regressors], dim=1)
    gram = (both @ both.mT).double()
    gram = gram + (1e-6 * gram.diagonal(dim1=1, dim2=2).sum(dim=1) + 1e-12)[:, None, None] * torch.eye(gram.shape[1])
    fit = torch.linalg.solve(gram[:, 1:, 1:], gram[:, 1:, :1])
    unexplained = (gram[:, :1, :1] - gram[:, :1, 1:] @ fit) * _CELLS_PER_SAMPLE / both.shape[2]
    gain, slopes = ((gram[:, 1:2, 1:-3] @ fit[:, :-3]) / gram[:, 1:2, 1:2]).clamp(min=0), fit[:, -3:]
    edges = gram[:, -3:, -3:] - gram[:, -3:, 1:-3] @ torch.linalg.solve(gram[:, 1:-3, 1:-3], gram[:, 1:-3, -3:])
    information, pull = gain**2 * edges / unexplained, -gain * edges @ slopes / unexplained
    limit = torch.linalg.inv(torch.eye(3) + _BLOCK_ACCURACY_MM**2 * information)
    information, pull = limit @ information, limit @ pull
    disagreement = (pull.mT @ slopes / gain.clamp(min=1e-6)).abs()
    typical = (disagreement.quantile(0.5) / 2.37).clamp(min=1)
    weight = 1 / (typical + disagreement / 8)
    return (weight * information).float(), (weight * pull)[..., 0].float()
