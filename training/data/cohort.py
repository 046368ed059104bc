"""Studies prepared for training. They stay on disk, so a cohort may be larger than memory."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.kinetics.patlak import Patlak
from pgssd.models.patch import Patch
from pgssd.study import Study
from pgssd.study.body import bounding_box

MIN_SIDE = 8
_CENTRES = 20000
_FLOAT16_MAX = 65504


@dataclass(frozen=True, eq=False)
class Subject:
    """The box around one body, in a folder of its own."""

    folder: Path
    patlak: Patlak
    spacing_mm: tuple[float, ...]
    centres: NDArray[np.int16]

    @classmethod
    def prepare(
        cls, folder: Path, load: Callable[[], tuple[Study, Patlak]], withheld: Sequence[slice] = ()
    ) -> "Subject":
        """Open the folder, first filling it from `load`, less the `withheld` slices, unless an earlier run has."""
        if not folder.exists():
            partial = folder.with_name(folder.name + ".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True, mode=0o700)
            _store(*load(), partial, withheld)
            partial.rename(folder)
        return cls.open(folder)

    @classmethod
    def open(cls, folder: Path) -> "Subject":
        with np.load(folder / "subject.npz") as stored:
            patlak = Patlak(torch.from_numpy(stored["design"]), torch.from_numpy(stored["weights"]))
            return cls(folder, patlak, tuple(stored["spacing_mm"].tolist()), stored["centres"])

    @property
    def passes(self) -> int:
        return self.patlak.weights.shape[-1]

    @property
    def patient(self) -> str:
        """A key that the studies of one patient share."""
        file = self.folder / "patient"
        return file.read_text() if file.exists() else self.folder.name

    def patch(self, size: int, rng: Generator) -> Patch:
        """A cube, or as much of one as the box has in multiples of 4, flipped and turned at random."""
        frames = np.load(self.folder / "frames.npy", mmap_mode="r")
        shape = np.array(frames.shape[1:])
        sizes = np.minimum(size, shape // 4 * 4)
        low = np.clip(rng.choice(self.centres) - rng.integers(sizes // 4, sizes - sizes // 4), 0, shape - sizes)
        box = tuple(map(slice, low.tolist(), (low + sizes).tolist()))
        cube = torch.from_numpy(np.array(frames[:, *box])).float()
        flips = [axis for axis in (1, 2, 3) if rng.random() < 0.5]
        slices = list(range(box[0].start, box[0].stop))[:: -1 if 1 in flips else 1]
        cube, (axial, down, across) = cube.flip(flips), self.spacing_mm
        if rng.random() < 0.5:
            cube, down, across = cube.mT.contiguous(), across, down
        return Patch(cube, self.patlak.select(slices=slices), (axial, down, across))


def _store(study: Study, patlak: Patlak, folder: Path, withheld: Sequence[slice]) -> None:
    suv_per_bq_ml = study.nominal_suv_per_bq_ml
    extent, rows, columns = bounding_box(study.survey.body, margin=4)
    hidden = {index for part in withheld for index in range(part.start, part.stop)}
    slices = [index for index in range(extent.start, extent.stop) if index not in hidden]
    body = study.survey.body[slices, rows, columns]
    if min(body.shape) < MIN_SIDE:
        raise Refusal(f"Training needs a body of at least {MIN_SIDE} voxels each way, and this one spans {body.shape}.")
    frames = np.lib.format.open_memmap(folder / "frames.npy", "w+", np.float16, (len(study.pass_numbers), *body.shape))
    interest = np.empty(body.shape)
    for offset, index in enumerate(slices):
        images = study.frames.block(slice(index, index + 1), rows, columns)[:, 0] * suv_per_bq_ml
        frames[:, offset] = images.clip(-_FLOAT16_MAX, _FLOAT16_MAX)
        interest[offset] = images.mean(axis=0).clip(1e-3, 10) * body[offset]
    frames.flush()
    if patient := study.origin.patient:
        (folder / "patient").write_text(hashlib.sha256(patient.encode(errors="replace")).hexdigest())
    # Patches are drawn in proportion to uptake, since that is where the detail and the error are.
    centres = np.random.default_rng(0).choice(body.size, _CENTRES, p=interest.ravel() / interest.sum())
    patlak = patlak.select(slices=slices).scaled(suv_per_bq_ml)
    np.savez(
        folder / "subject.npz",
        design=patlak.design.numpy(),
        weights=patlak.weights.numpy(),
        spacing_mm=study.grid.spacing_mm,
        centres=np.transpose(np.unravel_index(centres, body.shape)).astype(np.int16),
    )
