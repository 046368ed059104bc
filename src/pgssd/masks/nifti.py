"""NIfTI masks."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import ImageOpener
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.masks.labels import to_labels
from pgssd.masks.region import Points, Region, require_size
from pgssd.masks.volume import LabelVolume
from pgssd.study import Study
from pgssd.study.grid import Grid
from pgssd.volumes import to_index

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
_SCANNER_OR_ALIGNED = (1, 2)


def read_nifti(path: Path, study: Study, named: str | None) -> Iterator[Region]:
    image: Any = nibabel.load(path, keep_file_open=True, mmap=False)
    shape = image.shape
    require_size(math.prod(shape))
    if len(shape) < 3 or math.prod(shape[3:]) != 1 or image.get_data_dtype().kind not in "uif":
        raise Refusal("The mask is not one three-dimensional volume of numbers. Save a single volume.")
    with ImageOpener(str(path)) as file:
        file.seek(0, os.SEEK_END)  # A compressed file's checksum comes last.
    origin_mm, *steps_mm = _position(image.header, shape[:3], study.grid)

    def planes() -> Iterator[NDArray[Any]]:
        return (image.dataobj[:, :, index].reshape(shape[:2]).T for index in range(shape[2]))

    labels, names = to_labels(planes, shape[2::-1], named)
    return LabelVolume(labels, origin_mm, np.array(steps_mm[::-1])).regions(study.grid, names)


def _position(header: Any, shape: tuple[int, ...], grid: Grid) -> Points:
    """The origin, then a step along each of the file's axes.

    The sform counts before the qform, since programs that move an image often leave the qform as it was.
    """
    forms = [header.get_sform(coded=True), header.get_qform(coded=True)] if "sform_code" in header else []
    scale = _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0) * _RAS_TO_LPS if forms else 1.0
    # A form in a template's space, such as MNI, counts only where there is no other.
    forms.sort(key=lambda form: form[1] not in _SCANNER_OR_ALIGNED)
    positions = [matrix.T[[3, 0, 1, 2], :3] * scale for matrix, code in forms if code]
    if not positions:
        raise Refusal("The mask has no position in the patient (qform and sform are unset). Save it with the image's.")
    if _fills(positions[-1], shape, grid) and not _fills(positions[0], shape, grid):
        raise Refusal(
            "The mask's sform and qform disagree, and only the qform lies on the PET's grid. Save it with the right "
            "position in both."
        )
    return positions[0]


def _fills(position: Points, shape: tuple[int, ...], grid: Grid) -> bool:
    """Whether a volume so placed has its far corners on the grid's."""
    corners = to_index(np.array([position[0], position[0] + np.subtract(shape, 1) @ position[1:]]), grid)
    return np.allclose(np.sort(corners, axis=0), np.outer((0, 1), np.subtract(grid.shape, 1)), atol=0.25)
