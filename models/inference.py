"""Denoising a whole study in bounded memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak
from pgssd.models.box import Box
from pgssd.models.pgssdnet.network import PGSSDNet
from pgssd.models.tiling import HALO, Slab, Tiling
from pgssd.runtime import cuda_runtime
from pgssd.runtime.progress import Progress, silent
from pgssd.smoothing import extend
from pgssd.study import Study
from pgssd.study.frames import PatchedFrames

Method = Callable[[Tensor, Patlak, Sequence[float]], Tensor]
"""A network or a filter: frames in SUV, their operator and the voxel size in, frames out."""


@torch.inference_mode()
def denoise(
    method: Method, study: Study, patlak: Patlak, tiling: Tiling, device: torch.device, progress: Progress = silent
) -> Study:
    """Apply a method to the body, a slab of slices at a time. The air keeps its values."""
    body, (passes, slices, *_) = study.survey.body, study.frames.shape
    starts = np.cumsum([0, *map(np.count_nonzero, body)]).tolist()
    values = np.empty((passes, starts[-1]), np.float32)

    def denoise_slab(slab: Slab) -> None:
        box, first = _box(study, slab, device), slab.box[0].start
        indices = [min(index, slices - 1) for index in range(first, slab.box[0].stop)]
        operator = patlak.select(slices=indices).scaled(study.nominal_suv_per_bq_ml).to(device)
        denoised = _prepare(method, box, operator, study.grid.spacing_mm, tiling.tile(slab.shape))

        def keep(run: slice) -> None:
            before, inside = box.read(run), body[first + run.start : first + run.stop, *slab.box[1:]]
            padding = [(0, size - within) for size, within in zip(before.shape[2:], inside.shape, strict=True)]
            voxels = torch.from_numpy(np.flatnonzero(np.pad(inside, padding))).to(device).expand(passes, -1)
            new, old = (frames[0].flatten(1).gather(1, voxels) for frames in (denoised(run, before), before))
            found = values[:, starts[first + run.start] : starts[first + run.start + len(inside)]]
            torch.from_numpy(found).copy_(not_more_negative(new, old).div_(study.nominal_suv_per_bq_ml))
            if not np.isfinite(found.sum()):
                raise Refusal("The denoiser gave values that are not finite. Use other weights, or --denoiser none.")

        box.for_each_run(keep, slice(slab.wanted.start - first, slab.wanted.stop - first))

    for slab in tiling.slabs(body):
        denoise_slab(slab)
        progress(slab.wanted.stop, slices)
    progress(slices, slices)
    return replace(study, frames=PatchedFrames(study.frames, body, np.split(values, starts[1:-1], axis=1)))


def not_more_negative(new: Tensor, old: Tensor) -> Tensor:
    """No voxel turns negative that the scanner did not make so."""
    return new.clamp(min=old.clamp(max=0))


def _box(study: Study, slab: Slab, device: torch.device) -> Box:
    """A slab's frames in SUV. Past the images' end, the last slice, row or column is repeated."""
    passes, slices, *_ = study.frames.shape

    def read(run: slice) -> Tensor:
        indices = range(slab.box[0].start, slab.box[0].stop)[run]
        block = study.frames.block(slice(min(indices.start, slices - 1), indices.stop), *slab.box[1:])
        frames = torch.from_numpy(block).to(device).mul_(study.nominal_suv_per_bq_ml)[None]
        return extend(frames, (len(indices), *slab.shape[1:]))

    return Box((1, passes, *slab.shape), device, read)


def _prepare(
    method: Method, box: Box, patlak: Patlak, spacing_mm: Sequence[float], tile: tuple[int, ...]
) -> Callable[[slice, Tensor], Tensor]:
    """What turns the frames of a run of the box's slices into denoised ones."""
    if isinstance(method, PGSSDNet) and tile == box.shape[2:]:
        return method.prepare(box, patlak, spacing_mm)
    whole = _slide(method, box.read(slice(None)), patlak, spacing_mm, tile)
    return lambda run, _: whole[:, :, run]


def _slide(
    method: Method, frames: Tensor, patlak: Patlak, spacing_mm: Sequence[float], tile: tuple[int, ...]
) -> Tensor:
    """Apply a method to a box, in tiles where it is wider than one."""
    if tile == frames.shape[2:]:
        return method(frames, patlak, spacing_mm)

    cuda_runtime.preload()
    from monai.inferers import sliding_window_inference  # takes seconds to import

    # Where tiles overlap, the one with more context decides.
    depths = [torch.minimum(torch.arange(size), torch.arange(size).flip(0)) for size in tile[1:]]
    inner = [3.0 ** (depth.clamp(max=HALO) - HALO) for depth in depths]
    return sliding_window_inference(
        frames,
        tile,
        1,
        lambda tiles: method(tiles, patlak, spacing_mm),
        overlap=(0, *[(2 * HALO - 0.5) / max(tile[1:])] * 2),
        roi_weight_map=torch.outer(*inner).expand(tile).to(frames),
    )
