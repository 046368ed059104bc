"""Parallel projections of slices."""

import warnings
from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

_MIN_ANGLES = 110


@lru_cache(maxsize=1)
def subset_projectors(rows: int, columns: int, subsets: int) -> list[tuple[Tensor, Tensor]]:
    """Per subset of angles, the sparse matrix from square pixels to sinogram bins as wide, and its transpose."""
    angles = np.linspace(0, np.pi, subsets * -(-_MIN_ANGLES // subsets), endpoint=False)
    down, across = (np.indices((rows, columns)).reshape(2, -1, 1).T - ((rows - 1) / 2, (columns - 1) / 2)).T
    bins = int(np.hypot(rows, columns)) + 3
    projectors = []
    for subset in range(subsets):
        own = angles[subset::subsets]
        position = down * np.sin(own) + across * np.cos(own) + (bins - 1) / 2 + bins * np.arange(len(own))
        below, fraction = np.divmod(position, 1)
        weights = np.stack([1 - fraction, fraction], axis=-1).astype(np.float32).ravel()
        indices = np.stack([below, below + 1], axis=-1).astype(np.int32).ravel()
        pointers = np.arange(rows * columns + 1, dtype=np.int32) * 2 * len(own)
        back = sparse.csr_array((weights, indices, pointers), shape=(rows * columns, bins * len(own)))
        projectors.append((_tensor(back.T.tocsr()), _tensor(back)))
    return projectors


def _tensor(matrix: sparse.csr_array) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # sparse tensors announce that they are in beta
        return torch.sparse_csr_tensor(
            *map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data)), matrix.shape, check_invariants=False
        )
