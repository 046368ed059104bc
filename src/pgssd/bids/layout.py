"""How the axes of a NIfTI file relate to those of a study."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from pgssd.errors import Refusal
from pgssd.study.frames import ALL
from pgssd.study.grid import Grid
from pgssd.study.limits import require_spacing

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_AS_STORED = np.array([[0, 1], [1, 1], [2, 1]])
_MOST_SHEAR_VOXELS = 0.5


@dataclass(frozen=True, eq=False)
class Layout:
    """A file's `shape` and `affine` (RAS, mm), with axes (i, j, k).

    `orientation` has a row per axis of the file: whether it is the study's column, row or slice axis, and its sign.
    """

    shape: tuple[int, ...]
    affine: NDArray[np.float64]
    orientation: NDArray[Any]

    @classmethod
    def of_grid(cls, grid: Grid) -> Self:
        """The file that stores a grid as it is."""
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = (grid.directions.T * grid.spacing_mm)[:, ::-1], grid.origin_mm
        return cls(grid.shape[::-1], _RAS_TO_LPS @ affine, _AS_STORED)

    @classmethod
    def of_file(cls, shape: tuple[int, ...], affine: NDArray[np.float64], *, keep_slices: bool = False) -> Self:
        """The study lies as DICOM's head-first, supine patient does, however the file is stored.

        With `keep_slices`, its slices are the file's even where those are not axial.
        """
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise Refusal("The image's affine (sform or qform) spans no volume. Convert the study to NIfTI again.")
        orientation = orientations.io_orientation(_RAS_TO_LPS @ affine).astype(int)
        if keep_slices and orientation[2, 0] != 2:
            orientation = np.array([[0, 1], [1, 1], [2, np.sign(np.linalg.det(affine[:3, :3]))]], int)
        return cls(shape, affine, orientation)

    @property
    def grid(self) -> Grid:
        affine = _RAS_TO_LPS @ self.affine @ orientations.inv_ornt_aff(self.orientation, self.shape)
        steps_mm, sizes = affine[:3, :3], np.take(self.shape, np.argsort(self.orientation[:, 0]))
        spacing_mm = np.linalg.norm(steps_mm, axis=0)
        require_spacing(spacing_mm.tolist(), "the image's affine")
        left, _, right = np.linalg.svd(steps_mm / spacing_mm)
        directions = left @ right
        corners = np.array(list(product(*((0, size - 1) for size in sizes))))
        error_mm = np.linalg.norm(corners @ (directions * spacing_mm - steps_mm).T, axis=1).max()
        if error_mm > _MOST_SHEAR_VOXELS * spacing_mm.min() or np.linalg.det(directions) < 0:
            raise Refusal(
                f"The image's affine is sheared, by up to {error_mm:.1f} mm. Give the image as it was reconstructed, "
                "or resample it to a grid with right angles."
            )
        (columns, rows, slices), (dx, dy, dz), (x, y, z) = sizes.tolist(), spacing_mm.tolist(), affine[:3, 3].tolist()
        return Grid((slices, rows, columns), (dz, dy, dx), (x, y, z), tuple(directions.T[:2].ravel().tolist()))

    @property
    def has_slices_last(self) -> bool:
        return bool(self.orientation[2, 0] == 2)

    @property
    def slice_order(self) -> slice:
        """Turns values by the file's third axis into values by slice, and back."""
        return slice(None, None, int(self.orientation[2, 1]))

    @property
    def third_axis(self) -> str:
        """Where the file's third axis points, as one of the letters L, R, A, P, I and S."""
        return orientations.aff2axcodes(self.affine)[2]

    def slabs(self) -> list[tuple[slice, range]]:
        """The smallest parts of a volume that are whole slices and lie in one piece in the file, in the file's order.

        Each is a range of the file's third axis, and the slices that it holds.
        """
        if not self.has_slices_last:
            return [(ALL, range(self.shape[self.orientation[:, 0].argmax()]))]
        indices = range(self.shape[2])[self.slice_order]
        return [(slice(k, k + 1), range(index, index + 1)) for k, index in enumerate(indices)]

    def to_study(self, slab: NDArray[Any]) -> NDArray[Any]:
        return orientations.apply_orientation(slab, self.orientation).T

    def to_file(self, slab: NDArray[Any]) -> NDArray[Any]:
        return orientations.apply_orientation(slab.T, orientations.ornt_transform(_AS_STORED, self.orientation))
