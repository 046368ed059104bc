"""A patient who moves between two passes and stays there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from pgssd.motion.resampling import oversample
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames


def slip(study: Study, pass_numbers: Sequence[int], offset_mm: Sequence[float], *, bend: float = 0.0) -> Study:
    """The study with these passes' images displaced by up to `offset_mm` along (slice, row, column).

    With `bend` 0 the body moves as one. With 1 the displacement falls to nothing towards the feet and the sides.
    """
    frames, places = study.frames.block(), np.indices(study.grid.shape, np.float32)
    up, _, across = (axis / (size - 1) for axis, size in zip(places, study.grid.shape, strict=True))
    share = 1 - bend + bend * np.sin(np.pi / 2 * up) * np.sin(np.pi * across)
    spacing_mm = np.reshape(study.grid.spacing_mm, (3, 1, 1, 1))
    places_mm = places * spacing_mm - share * np.reshape(offset_mm, (3, 1, 1, 1))
    for index in map(study.pass_numbers.index, pass_numbers):
        finer, finer_mm = oversample(frames[index], study.grid.spacing_mm)
        frames[index] = ndimage.map_coordinates(finer, (places_mm.T / finer_mm).T, mode="mirror").clip(0)
    return replace(study, frames=ArrayFrames(frames))
