"""The parts of a body that drift, each as one rigid piece whose extent the data decide."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pgssd.motion.evidence import Evidence
from pgssd.smoothing import blur, extend, shrink

DRIFTED_MM = 2.5
"""A part has drifted when it moved this far over the scan, by several standard errors, and on both of its sides."""

_STANDARD_ERRORS, _ON_EACH_SIDE = 6.0, 3.0
_ONE_SIDED_STANDARD_ERRORS, _ONE_SIDED_MM = 15.0, 6.0
_SEED_STANDARD_ERRORS = 4.0
_SEED_MM = 40.0
_EXTENT_MM = (40.0, 20.0, 10.0)
_SHARE_SD = (0.7, 0.3, 0.25)
"""The widths at which a part's extent is refined, and how far each may stray from the one before."""

_UNSURE = (0.15, 0.75)
"""Below these shares a cell is taken as still, and above them as moving with the part."""

_SHIFT_SD_MM, _TURN_SD = 10.0, 0.012
_ROUNDS = 3
_MOST_SEEDS = 6


@dataclass(frozen=True, eq=False)
class Part:
    """`field_mm` is its drift over the whole scan, with axes (slice, row, column, 3). `centre` is in cells."""

    field_mm: Tensor
    size_mm: float
    centre: tuple[float, ...]


def drifting_parts(evidence: Evidence, spacing_mm: tuple[float, ...]) -> Iterator[Part]:
    """The most evident first."""
    places_mm = torch.from_numpy(np.moveaxis(np.indices(evidence.pull.shape[:3]), 0, -1) * spacing_mm).float()
    tried = torch.zeros(places_mm.shape[:3], dtype=torch.bool)
    for _ in range(_MOST_SEEDS):
        seed, shift_mm, standard_errors = _seed(evidence, spacing_mm, tried)
        if standard_errors < _SEED_STANDARD_ERRORS:
            return
        rigid_mm = shift_mm.expand_as(places_mm)
        window = (-0.5 * (places_mm - places_mm[seed]).square().sum(dim=-1) / _SEED_MM**2).exp()
        for _ in range(_ROUNDS):
            share = _share(*evidence.along(rigid_mm), spacing_mm, window)
            rigid_mm = _rigid(evidence, share, places_mm)
        field_mm = share[..., None] * rigid_mm
        pull, information = evidence.along(field_mm)
        # Three tissues in a row, such as air, fat and muscle, can mimic a drift, but only on one side of a part.
        ahead = (field_mm * evidence.uphill).sum(dim=-1) > 0
        whole, *sides = (
            float(pull[side].sum() / (information[side].sum() + 1e-9).sqrt()) for side in (share > 0, ahead, ~ahead)
        )
        weights = share**2 * evidence.information.diagonal(dim1=-2, dim2=-1).sum(dim=-1) + 1e-20
        size_mm = float((weights * rigid_mm.norm(dim=-1)).sum() / weights.sum())
        tried |= (window > 0.3) | (share > 0.5)
        two_sided = whole >= _STANDARD_ERRORS and min(sides) >= _ON_EACH_SIDE and size_mm >= DRIFTED_MM
        if two_sided or (whole >= _ONE_SIDED_STANDARD_ERRORS and size_mm >= _ONE_SIDED_MM):
            yield Part(field_mm, size_mm, ndimage.center_of_mass(weights.numpy()))
            evidence = evidence.less(field_mm)


def _summed(volumes: Tensor, width_mm: float, spacing_mm: tuple[float, ...]) -> Tensor:
    """Sums under a Gaussian window of height 1, which is cut off at the volume's borders."""
    sigmas = [width_mm / spacing for spacing in spacing_mm]
    sums = blur(volumes, sigmas)
    for axis, sigma in enumerate(sigmas, -3):
        places = torch.arange(volumes.shape[axis])
        area = (-0.5 * ((places - places[:, None]) / sigma) ** 2).exp().sum(dim=1)
        sums = sums * area.view(-1, *[1] * (-1 - axis))
    return sums


def _seed(evidence: Evidence, spacing_mm: tuple[float, ...], tried: Tensor) -> tuple[tuple[int, ...], Tensor, float]:
    """The untried cell around which one shift is most significant, that shift, and its size in standard errors."""
    both = evidence.channels * ~tried
    both = 8 * shrink(extend(both, [size + size % 2 for size in tried.shape]))
    sums = _summed(both, _SEED_MM, tuple(2 * spacing for spacing in spacing_mm)).flatten(1).T
    shifts_mm = torch.linalg.solve(sums[:, :9].view(-1, 3, 3) + torch.eye(3) / _SHIFT_SD_MM**2, sums[:, 9:])
    squares = (shifts_mm * sums[:, 9:]).sum(dim=1)
    best = int(squares.argmax())
    return (
        tuple(2 * int(at) for at in np.unravel_index(best, both.shape[1:])),
        shifts_mm[best],
        squares[best].sqrt().item(),
    )


def _share(pull: Tensor, information: Tensor, spacing_mm: tuple[float, ...], window: Tensor) -> Tensor:
    """Each cell's share in a motion, from 0 to 1. Where there are no edges to tell, it is that of the surroundings."""
    share = torch.zeros_like(pull)
    for width_mm, sd in zip(_EXTENT_MM, _SHARE_SD, strict=True):
        rest, weight = _summed(torch.stack([pull - share * information, information]), width_mm, spacing_mm)
        share = (share + rest / (weight + sd**-2)).clamp(0, 1)
    share = ((share - _UNSURE[0]) / (_UNSURE[1] - _UNSURE[0])).clamp(0, 1)
    labels, _ = ndimage.label(share.numpy() > 0.5)
    overlaps = np.bincount(labels.ravel(), window.numpy().ravel(), minlength=2)
    piece = torch.from_numpy(labels == overlaps[1:].argmax() + 1).float()
    return share * (4 * blur(piece, [_EXTENT_MM[-1] * 1.5 / spacing for spacing in spacing_mm]) - 0.1).clamp(0, 1)


def _rigid(evidence: Evidence, share: Tensor, places_mm: Tensor) -> Tensor:
    """The small shift and turn that best suit a part, as a field over all cells."""
    inside = share > 0
    shares = share[inside].double()[:, None]
    arms_mm = places_mm - (shares * places_mm[inside]).sum(dim=0).float() / (shares.sum() + 1e-9)
    axes = torch.eye(3).expand(len(shares), 3, 3)
    turns = torch.linalg.cross(axes, arms_mm[inside][:, None].expand_as(axes)).mT
    basis = torch.cat([axes, turns], dim=2).double()
    weighted = basis * shares[..., None] ** 2
    prior = torch.tensor([_SHIFT_SD_MM] * 3 + [_TURN_SD] * 3).pow(-2).diag()
    normal = (evidence.information[inside].double() @ basis).flatten(0, 1).T @ weighted.flatten(0, 1)
    target = evidence.pull[inside].double().flatten() @ weighted.flatten(0, 1)
    shift_mm, turn = torch.linalg.solve(normal + prior, target).float().split(3)
    return shift_mm + torch.linalg.cross(turn.expand_as(arms_mm), arms_mm.float())
