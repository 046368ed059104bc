"""A pass that was exported twice, under different times."""

import numpy as np

from pgssd.passes.curves import LAYER_MM, CoarseStudy

_LEAST_NOISE = 0.002
_SHARED_NOISE = 0.1


def repeated_passes(coarse: CoarseStudy) -> tuple[int, int] | None:
    """Two passes that share their noise over much of a bed, apart from a factor. A noise-free study has none."""
    study, found = coarse.study, []
    for slices, cells in coarse.tissue():
        ratios = cells / cells.mean(axis=0)
        lengths = np.linalg.norm(ratios, axis=1, keepdims=True)
        if not lengths.all():
            continue
        ratios /= lengths
        distances = np.sqrt((2 - 2 * ratios @ ratios.T).clip(0)) + np.diag(np.full(len(ratios), np.inf))
        # Other faults raise the first measure of noise, and changing uptake the second.
        roughness = np.median(np.linalg.norm(np.diff(ratios, 3, axis=0), axis=1)) / 20**0.5
        noise = min(roughness, np.median(distances.min(axis=1)))
        if ratios.shape[1] >= 8 and noise > _LEAST_NOISE and distances.min() < _SHARED_NOISE * noise:
            found += [tuple(sorted(np.unravel_index(distances.argmin(), distances.shape)))] * len(slices)
    if not found:
        return None
    pair = max(set(found), key=found.count)
    enough = found.count(pair) >= min(3 * LAYER_MM / study.grid.spacing_mm[0], len(coarse.slices) / 2)
    return (study.pass_numbers[pair[0]], study.pass_numbers[pair[1]]) if enough else None
