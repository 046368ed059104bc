"""DICOM SEG: binary, fractional and label maps. Each frame has its own position, so slices need not be even."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from pydicom import Dataset

from pgssd.dicom.elements import first_item, number, text
from pgssd.errors import Refusal
from pgssd.masks.planes import Plane, Stack
from pgssd.masks.region import Points, Region, require_size
from pgssd.study.body import bounding_box
from pgssd.study.frames import Mask
from pgssd.study.grid import Grid


def read_segments(dataset: Dataset, names: Mapping[int, str], grid: Grid) -> Iterator[Region]:
    shared, frames = first_item(dataset, "SharedFunctionalGroupsSequence"), dataset.PerFrameFunctionalGroupsSequence
    require_size(dataset.Rows * dataset.Columns * len(frames))

    def group(frame: Dataset, keyword: str) -> Dataset:
        return first_item(frame, keyword) or first_item(shared, keyword)

    images = dataset.pixel_array.reshape(len(frames), dataset.Rows, dataset.Columns)
    if not all(group(frame, f"Plane{what}Sequence") for frame in frames for what in ("Position", "Orientation")):
        raise Refusal("The SEG's frames have no position in the patient. Export it again from the PET or the CT.")
    is_label_map = text(dataset, "SegmentationType") == "LABELMAP"
    half = number(text(dataset, "MaximumFractionalValue"), 1) / 2
    owners = [group(frame, "SegmentIdentificationSequence").get("ReferencedSegmentNumber") for frame in frames]
    measures = group(frames[0], "PixelMeasuresSequence")
    spacing_mm, thickness_mm = (abs(number(text(measures, key))) for key in ("SpacingBetweenSlices", "SliceThickness"))
    for segment, name in names.items():
        planes, normal = [], grid.directions[0]
        for frame, owner, image in zip(frames, owners, images, strict=True):
            if (is_label_map or owner == segment) and (
                mask := image == segment if is_label_map else image >= half
            ).any():
                axes = np.array(group(frame, "PlaneOrientationSequence").ImageOrientationPatient, float).reshape(2, 3)
                steps_mm = axes[::-1] * np.array(group(frame, "PixelMeasuresSequence").PixelSpacing, float)[:, None]
                origin_mm = np.array(group(frame, "PlanePositionSequence").ImagePositionPatient, float)
                planes.append(_plane(mask, origin_mm, steps_mm))
                normal = np.cross(*axes)
        yield Stack(planes, normal, spacing_mm, thickness_mm).region(segment, name, grid)


def _plane(mask: Mask, origin_mm: Points, steps_mm: Points) -> Plane:
    rows, columns = bounding_box(mask)
    corner_mm = origin_mm + np.array([rows.start - 0.5, columns.start - 0.5]) @ steps_mm
    mask = mask[rows, columns].copy()
    outline_mm = corner_mm + (np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * mask.shape) @ steps_mm
    return Plane(outline_mm, partial(_contains, mask, corner_mm, steps_mm))


def _contains(mask: Mask, corner_mm: Points, steps_mm: Points, points_mm: Points) -> Mask:
    pixels = np.floor((points_mm - corner_mm) @ np.linalg.pinv(steps_mm) + 1e-4).astype(int)
    return np.pad(mask, 1)[*(pixels.clip(-1, mask.shape) + 1).T]
