"""Denoising a whole study in bounded memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pgssd import cuda_runtime
from pgssd.body import bounding_box
from pgssd.errors import Refusal
from pgssd.frames import Array, PatchedFrames
from pgssd.kinetics.patlak import Patlak
from pgssd.models.network import STRIDE
from pgssd.progress import Progress, silent
from pgssd.study import Study

Method = Callable[[Tensor, Patlak, Sequence[float]], Tensor]
"""A network or a filter: frames in SUV, their operator and the voxel size in, frames out."""

HALO = 16
"""The voxels of context that a tile has on each inner side, and whose results are not used."""

_AIR_MARGIN = 8
_MAX_DEPTH = 160
_CPU_BYTES = 1.5e9


@dataclass(frozen=True)
class Tiling:
    """A tile's slices and its rows or columns, halo included, and how many tiles go through the network at once."""

    depth: int
    side: int
    batch: int = 1

    @classmethod
    def within_memory(cls, study: Study, bytes_per_voxel: int, device: torch.device) -> "Tiling":
        """The tiles that fit and waste the least work on their halo."""
        memory = 0.6 * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else _CPU_BYTES
        voxels, least = memory / bytes_per_voxel, 3 * HALO
        _, *sizes = (_round_up(part.stop - part.start) for part in _around(study.survey.body))
        options = []
        for side in range(least, max(*sizes, least) + 1, STRIDE):
            area = math.prod(min(size, side) for size in sizes)
            tiles = math.prod(max(math.ceil((size - 2 * HALO) / (side - 2 * HALO)), 1) for size in sizes)
            depth = min(int(voxels / area) // STRIDE * STRIDE, _MAX_DEPTH)
            if depth >= least:
                tiling = cls(depth, side, int(voxels / (area * depth)))
                options.append((tiles * area * depth / (depth - 2 * HALO), tiling))
        return min(options, key=lambda option: option[0])[1] if options else cls(least, least)


@torch.inference_mode()
def denoise(
    method: Method, study: Study, patlak: Patlak, tiling: Tiling, device: torch.device, progress: Progress = silent
) -> Study:
    """Apply a method to the body, a slab of slices at a time. The air keeps its values."""
    body, (passes, slices, *_) = study.survey.body, study.frames.shape
    suv_per_bq_ml = study.nominal_suv_per_bq_ml
    patlak = patlak.scaled(suv_per_bq_ml).to(device)
    values: list[Array] = [np.empty((passes, 0), np.float32)] * slices
    slabs = 1 if slices <= tiling.depth else -(-(slices - 2 * HALO) // (tiling.depth - 2 * HALO))
    step = _round_up(-(-max(slices - 2 * HALO, 1) // slabs))
    edges = [0, *range(HALO + step, slices - HALO, step), slices]
    for first, end in pairwise(edges):
        if body[first:end].any():
            slab = slice(max(first - HALO, 0), min(end + HALO, slices))
            _, rows, columns = _around(body[slab])
            frames = torch.from_numpy(study.frames.block(slab, rows, columns)).to(device).mul_(suv_per_bq_ml)
            output = slide(method, frames, patlak.select(slices=slab), study.grid.spacing_mm, tiling)
            for index in range(first, end):
                inside = torch.from_numpy(body[index, rows, columns]).flatten().nonzero()[:, 0].to(device)
                new, old = (part[:, index - slab.start].flatten(1).index_select(1, inside) for part in (output, frames))
                # No voxel turns negative that the scanner did not make so.
                values[index] = (new.clamp_(min=old.clamp_(max=0)) / suv_per_bq_ml).cpu().numpy()
                if not np.isfinite(values[index]).all():
                    raise Refusal(
                        "The denoiser gave values that are not finite. Use other weights, or --denoiser none."
                    )
            del frames, output
        progress(end, slices)
    return replace(study, frames=PatchedFrames(study.frames, body, values))


def slide(method: Method, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float], tiling: Tiling) -> Tensor:
    """Apply a method to a box of any size, in tiles where it is wider than one."""
    _, slices, rows, columns = frames.shape
    padding = [extra for size in (columns, rows, slices) for extra in (0, _round_up(size) - size)]
    padded = functional.pad(frames[None], padding, mode="replicate") if any(padding) else frames[None]
    patlak = patlak.select(slices=[min(index, slices - 1) for index in range(padded.shape[2])])
    tile = [padded.shape[2], *(min(size, tiling.side) for size in padded.shape[3:])]
    if tile == list(padded.shape[2:]):
        return method(padded, patlak, spacing_mm)[0, :, :slices, :rows, :columns]

    cuda_runtime.preload()
    from monai.inferers import sliding_window_inference  # takes seconds to import

    # Where tiles overlap, the one with more context decides.
    depths = [torch.minimum(torch.arange(size), torch.arange(size).flip(0)) for size in tile[1:]]
    inner = [3.0 ** (depth.clamp(max=HALO) - HALO) for depth in depths]
    output = sliding_window_inference(
        padded,
        tile,
        tiling.batch,
        lambda tiles: method(tiles, patlak, spacing_mm),
        overlap=(0, *[(2 * HALO - 0.5) / tiling.side] * 2),
        roi_weight_map=torch.outer(*inner).expand(tile).to(frames),
    )
    return output[0, :, :slices, :rows, :columns]


def _around(body: np.ndarray) -> tuple[slice, ...]:
    """The body and some air. It starts on the networks' stride, so that results do not depend on the tiling."""
    return tuple(slice(part.start // STRIDE * STRIDE, part.stop) for part in bounding_box(body, margin=_AIR_MARGIN))


def _round_up(size: int) -> int:
    return -(-size // STRIDE) * STRIDE
