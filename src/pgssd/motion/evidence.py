"""What each place in the body says of a steady drift there.

A part that drifts by d over the scan adds -d·∇M to the slope S of activity over time, where M is the mean frame: one
side of a structure rises and the other falls. Uptake does not do that. Near any one edge it makes S a mix of two
tissues' slopes, in the proportion in which M mixes their means. So around each cell, S = a M + b - d·∇M.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pgssd.smoothing import blur

_WINDOW_MM = 11.0
_SAMPLE_MM = 20.0
"""A cube of this side holds one independent sample."""

_BEST_ACCURACY_MM = 2.5
_LEAST_CONTRAST = 0.003


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each cell's share of the log-likelihood of a drift d, in mm along the array's axes: d·pull - d·information·d / 2.

    `pull` has axes (slice, row, column, 3), and `information` a further 3. `uphill` is the mean frame's gradient.
    """

    information: Tensor
    pull: Tensor
    uphill: Tensor

    @property
    def channels(self) -> Tensor:
        """The nine volumes of the information, then the three of the pull."""
        return torch.cat([self.information.flatten(3), self.pull], dim=-1).movedim(-1, 0)

    def along(self, field_mm: Tensor) -> tuple[Tensor, Tensor]:
        """The pull and the information on a factor that multiplies a field with axes (slice, row, column, 3)."""
        return (field_mm * self.pull).sum(dim=-1), (field_mm * self._times(field_mm)).sum(dim=-1)

    def less(self, field_mm: Tensor) -> "Evidence":
        """What remains once a field is corrected."""
        return replace(self, pull=self.pull - self._times(field_mm))

    def _times(self, field_mm: Tensor) -> Tensor:
        return (self.information * field_mm[..., None, :]).sum(dim=-1)


class Edges:
    """The edges of a mean frame on cells, each weighted by how well the model explains the `change` around it.

    `change` is the slope times the scan's length. No place counts for more than a fixed accuracy.
    """

    def __init__(self, mean: Tensor, change: Tensor, body: Tensor, spacing_mm: tuple[float, ...]) -> None:
        self._sigma = [_WINDOW_MM / spacing for spacing in spacing_mm]
        self._inside = blur(body, self._sigma) > 0.2
        self._regressors = torch.stack([mean, *_gradient(mean, spacing_mm)])
        self._means = self._local(self._regressors)
        moments = torch.cat([self._covariances(volume) for volume in self._regressors], dim=2)
        floor = _LEAST_CONTRAST**2 * (self._means[:, :1, None] ** 2 + self._means[:, 0].median() ** 2)
        moments += floor * torch.tensor([1.0, *[_WINDOW_MM**-2] * 3]).diag()
        self._on_mean = moments[:, 1:, :1] / moments[:, :1, :1]
        edges = moments[:, 1:, 1:] - self._on_mean * moments[:, :1, 1:]
        with_change, (first, second) = self._covariances(change), self._local(torch.stack([change, change**2])).T
        explained = with_change.mT @ torch.linalg.solve(moments, with_change)
        unexplained = ((second - first**2)[:, None, None] - explained).clamp(min=0) + floor
        share = math.prod(spacing_mm) / _SAMPLE_MM**3
        self._weights = torch.linalg.inv(unexplained * torch.eye(3) + _BEST_ACCURACY_MM**2 * edges) * share
        self._information = self._on_cells(self._weights @ edges)
        self._uphill = self._on_cells(self._means[:, 1:])

    def evidence(self, volume: Tensor) -> Evidence:
        """Of the shift that a volume shows against the mean frame: the change's, or a single pass's."""
        covariances = self._covariances(volume)
        pull = self._weights @ (self._on_mean * covariances[:, :1] - covariances[:, 1:])
        return Evidence(self._information, self._on_cells(pull[..., 0]), self._uphill)

    def _local(self, volumes: Tensor) -> Tensor:
        """Means under the window, with axes (cell, volume)."""
        return blur(volumes, self._sigma)[:, self._inside].T.double()

    def _covariances(self, volume: Tensor) -> Tensor:
        """With the mean frame and its gradient, with axes (cell, 4, 1)."""
        return (self._local(self._regressors * volume) - self._means * self._local(volume[None]))[..., None]

    def _on_cells(self, values: Tensor) -> Tensor:
        volume = torch.zeros(*self._inside.shape, *values.shape[1:])
        volume[self._inside] = values.float()
        return volume


def _gradient(volume: Tensor, spacing_mm: tuple[float, ...]) -> list[Tensor]:
    """Per mm along each axis, by fourth-order differences: on cells, central ones would be a sixth too low."""
    padded, parts = functional.pad(volume[None], (2,) * 6, mode="replicate")[0], []
    for axis, spacing in enumerate(spacing_mm):
        lines = padded[*(slice(None) if one == axis else slice(2, -2) for one in range(3))]
        far_back, back, _, ahead, far_ahead = (lines.narrow(axis, start, volume.shape[axis]) for start in range(5))
        parts.append((8 * (ahead - back) - (far_ahead - far_back)) / (12 * spacing))
    return parts
