"""Parallel projections of slices."""

import warnings
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag


@lru_cache(maxsize=2)
def subset_projectors(
    shape: tuple[int, int], subsets: int, min_angles: int, timing_pixels: float | None
) -> list[tuple[Tensor, Tensor]]:
    """Per subset of angles, the sparse matrix from square pixels to a sinogram, and its transpose.

    The sinogram's axes are (angle, distance, time of flight). Its distance bins are a pixel wide. Its time bins, and
    their triangular response, are `timing_pixels` wide; without that there is one.
    """
    angles = np.linspace(0, np.pi, subsets * -(-min_angles // subsets), endpoint=False)
    down, across = (axis.reshape(-1, 1) - (size - 1) / 2 for axis, size in zip(np.indices(shape), shape, strict=True))
    projectors = []
    for subset in range(subsets):
        sine, cosine = np.sin(angles[subset::subsets]), np.cos(angles[subset::subsets])
        distances, indices, weights = _bins(down * sine + across * cosine, np.hypot(*shape))
        indices, bins = indices + distances * np.arange(len(sine), dtype=np.int32)[:, None], distances * len(sine)
        if timing_pixels:
            along = (down * cosine - across * sine) / timing_pixels + np.arange(len(sine)) * 0.618 % 1 - 0.5
            times, time_indices, time_weights = _bins(along, np.hypot(*shape) / timing_pixels + 1)
            indices = indices[..., None] * times + time_indices[..., None, :]
            weights, bins = weights[..., None] * time_weights[..., None, :], bins * times
        pointers = np.arange(len(down) + 1, dtype=np.int32) * weights[0].size
        back = sparse.csr_array((weights.ravel(), indices.ravel(), pointers), shape=(len(down), bins))
        projectors.append((_tensor(back.T.tocsr()), _tensor(back)))
    return projectors


def project(matrix: Tensor, slices: Tensor) -> Tensor:
    """A projector times slices with axes (pixel or bin, slice). As sums of rows, it is three times as fast as `@`."""
    rows, starts = matrix.col_indices(), matrix.crow_indices()[:-1]
    return embedding_bag(rows, slices, starts, mode="sum", per_sample_weights=matrix.values())


def _bins(position: NDArray[np.float64], span: float) -> tuple[int, NDArray[np.int32], NDArray[np.float32]]:
    """Share each position, within half of `span` from zero, between two unit bins: their count, indices and weights."""
    below, fraction = np.divmod(position + span / 2, 1)
    indices, weights = np.stack([below, below + 1], axis=-1), np.stack([1 - fraction, fraction], axis=-1)
    return int(span) + 2, indices.astype(np.int32), weights.astype(np.float32)


def _tensor(matrix: sparse.csr_array) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # sparse tensors announce that they are in beta
        pointers, indices, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
        return torch.sparse_csr_tensor(pointers, indices, values, matrix.shape, check_invariants=False)
