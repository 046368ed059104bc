"""Denoising a whole study in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pgssd import cuda_runtime
from pgssd.errors import Refusal
from pgssd.frames import PatchedFrames
from pgssd.kinetics.patlak import Patlak
from pgssd.models.box import Box
from pgssd.models.pgssdnet import PGSSDNet
from pgssd.models.tiling import HALO, Slab, Tiling
from pgssd.progress import Progress, silent
from pgssd.study import Study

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
    for slab in tiling.slabs(body):
        for run, before, after in _denoised_runs(method, study, patlak, slab, tiling, device):
            inside = body[run, *slab.box[1:]]
            padding = [(0, size - within) for size, within in zip(after.shape[2:], inside.shape, strict=True)]
            voxels = torch.from_numpy(np.flatnonzero(np.pad(inside, padding))).to(device).expand(passes, -1)
            new, old = (frames[0].flatten(1).gather(1, voxels) for frames in (after, before))
            found = values[:, starts[run.start] : starts[run.start + len(inside)]]
            torch.from_numpy(found).copy_(not_more_negative(new, old).div_(study.nominal_suv_per_bq_ml))
            if not np.isfinite(found.sum()):
                raise Refusal("The denoiser gave values that are not finite. Use other weights, or --denoiser none.")
            progress(min(run.stop, slices), slices)
    progress(slices, slices)
    return replace(study, frames=PatchedFrames(study.frames, body, np.split(values, starts[1:-1], axis=1)))


def not_more_negative(new: Tensor, old: Tensor) -> Tensor:
    """No voxel turns negative that the scanner did not make so."""
    return new.clamp(min=old.clamp(max=0))


def _denoised_runs(
    method: Method, study: Study, patlak: Patlak, slab: Slab, tiling: Tiling, device: torch.device
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """A slab's wanted slices in runs, with their frames in SUV before and after."""
    (passes, slices, *_), first = study.frames.shape, slab.box[0].start
    suv_per_bq_ml, spacing_mm = study.nominal_suv_per_bq_ml, study.grid.spacing_mm
    indices = [min(index, slices - 1) for index in range(first, slab.box[0].stop)]
    patlak = patlak.select(slices=indices).scaled(suv_per_bq_ml).to(device)

    def read(run: slice) -> Tensor:
        block = study.frames.block(slice(indices[run][0], indices[run][-1] + 1), *slab.box[1:])
        frames = torch.from_numpy(block).to(device).mul_(suv_per_bq_ml)[None]
        sizes = zip((len(indices[run]), *slab.shape[1:]), block.shape[1:], strict=True)
        padding = [extra for size, within in reversed(list(sizes)) for extra in (0, size - within)]
        return functional.pad(frames, padding, mode="replicate") if any(padding) else frames

    wanted = slice(slab.wanted.start - first, slab.wanted.stop - first)
    box, tile = Box((1, passes, *slab.shape), device, read), tiling.tile(slab.shape)
    if isinstance(method, PGSSDNet) and tile == slab.shape:
        runs = method.stream(box, patlak, spacing_mm, wanted)
    else:
        before = read(slice(None))
        after = _slide(method, before, patlak, spacing_mm, tile)
        runs = ((run, before[:, :, run], after[:, :, run]) for run in box.runs(wanted))
    for run, old, new in runs:
        yield slice(first + run.start, first + run.stop), old, new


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
