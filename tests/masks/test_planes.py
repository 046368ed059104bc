"""RTSTRUCT and SEG, which say nothing of the planes on which a region is absent."""

from dataclasses import replace

import contourpy
import numpy as np
import pydicom
import pytest
from masks.test_masks import CT, SUPINE, dataset, inside, segmentation, structure_set, study_on
from matplotlib.path import Path as Polygon
from scipy import ndimage

from pgssd.masks import read_mask, read_regions

TALL = replace(SUPINE, shape=(40, 12, 14))
SQUARE = [(4, 0), (20, 0), (20, 12), (4, 12)]
ELSEWHERE = [(-24, -16), (-8, -16), (-8, -4), (-24, -4)]


def outlined(folder, contours):
    """A structure from pairs of a height and corners in x and y."""
    path = structure_set(folder, {"ROI": ((0, 0, 0), (1, 1, 2))})
    content = pydicom.dcmread(path)
    content.ROIContourSequence[0].ContourSequence = [
        dataset(ContourGeometricType="CLOSED_PLANAR", ContourData=[round(v, 2) for xy in corners for v in (*xy, z)])
        for z, corners in contours
    ]
    content.save_as(path)
    return path


def heights_mm(mask, grid=TALL):
    return (grid.origin_mm[2] + grid.spacing_mm[0] * np.flatnonzero(mask.any(axis=(1, 2)))).tolist()


@pytest.mark.parametrize(
    ("planes_mm", "expected_mm"),
    [
        ([9, 12, 15, 18, 24, 30, 36], range(10, 39, 4)),
        ([9, 12, 18, 21, 27, 30, 36], range(10, 39, 4)),
        ([10, 18, 26, 34], range(6, 35, 4)),
        ([10, 90], [10, 90]),
        ([10, 18], [10, 18]),
        ([10, 50, 90], [10, 50, 90]),
        ([10, 14, 22, 26], [10, 14, 22, 26]),
        ([11], [10]),
    ],
    ids=["3 then 6 mm", "3 and 6 mm by turns", "every other slice", "two", "two near", "three", "one gap", "one"],
)
def test_a_plane_stands_for_its_own_slice(tmp_path, planes_mm, expected_mm):
    mask = read_mask(outlined(tmp_path, [(z, SQUARE) for z in planes_mm]), study_on(TALL))
    assert heights_mm(mask) == list(expected_mm) and mask.sum() == 12 * len(expected_mm)


def test_evenly_spaced_lesions_in_different_places_stay_apart(tmp_path):
    path = outlined(tmp_path, [(10, SQUARE), (18, ELSEWHERE), (26, SQUARE)])
    assert heights_mm(read_mask(path, study_on(TALL))) == [10, 18, 26]


def trace(image):
    """The centres of the outer pixels of a convex shape, in order, as (column, row)."""
    rows, columns = np.nonzero(image & ~ndimage.binary_erosion(image))
    order = np.argsort(np.arctan2(rows - rows.mean(), columns - columns.mean()))
    return np.column_stack([columns, rows])[order]


@pytest.mark.parametrize("pixel_mm", [4.0, 1.367])
@pytest.mark.parametrize("style", ["centres", "marching squares"])
def test_a_traced_mask_comes_back_as_it_was(tmp_path, pixel_mm, style):
    rows, columns = np.indices((40, 40)) * pixel_mm
    origin_mm = np.array(SUPINE.origin_mm[:2])
    discs = [np.hypot(rows - 21, columns - 27) < radius_mm for radius_mm in np.linspace(7, 17, 10)]
    corners = [
        trace(disc) if style == "centres" else contourpy.contour_generator(z=disc).lines(0.5)[0] for disc in discs
    ]
    path = outlined(tmp_path, [(2 + 4 * index, origin_mm + pixel_mm * one) for index, one in enumerate(corners)])
    nearest = (np.indices(SUPINE.shape[1:]) * 4 / pixel_mm).round().astype(int)
    mask, expected = read_mask(path, study_on()), np.array(discs)[:, *nearest]
    if style == "marching squares":  # It cuts the pixels' corners, and the outline counts as it is.
        centres = (np.indices(SUPINE.shape[1:]) * 4 / pixel_mm)[::-1].reshape(2, -1).T
        expected = np.reshape([Polygon(one).contains_points(centres) for one in corners], SUPINE.shape)
    assert (mask == expected).all()


def test_a_traced_hole_and_a_lone_pixel_keep_their_voxels(tmp_path):
    def mm(*pixels):
        return np.array(SUPINE.origin_mm[:2]) + 4 * np.array(pixels)

    ring = [mm((1, 1), (5, 1), (5, 5), (1, 5)), mm((3, 2), (4, 3), (3, 4), (2, 3)), mm((9, 9))]
    mask = read_mask(outlined(tmp_path, [(10, corners) for corners in ring]), study_on())
    assert mask.sum() == 25 - 1 + 1 and not mask[2, 3, 3] and mask[2, 9, 9]


def test_a_structure_set_needs_no_preamble(tmp_path):
    content = pydicom.dcmread(path := structure_set(tmp_path))
    expected = read_mask(path, study_on())
    pydicom.dcmwrite(path, pydicom.Dataset(dict(content.items())), implicit_vr=True)
    assert b"DICM" not in path.read_bytes() and (read_mask(path, study_on()) == expected).all()


def test_a_structure_beyond_the_images_says_how_much_is_missing(tmp_path):
    (region,) = read_regions(outlined(tmp_path, [(z, SQUARE) for z in range(26, 58, 4)]), study_on())
    assert region.outside_share == 0.5


def edited_segmentation(folder, heights):
    """A SEG without SpacingBetweenSlices, whose ten frames 2 mm thick lie at these heights or are dropped."""
    content = pydicom.dcmread(path := segmentation(folder, {"ROI": ((4, 0, 8), (20, 12, 28))}))
    content.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop("SpacingBetweenSlices", None)
    content.PerFrameFunctionalGroupsSequence = content.PerFrameFunctionalGroupsSequence[: len(heights)]
    content.NumberOfFrames, content.PixelData = len(heights), content.PixelData[: len(heights) * 48 * 56 // 8]
    for frame, z in zip(content.PerFrameFunctionalGroupsSequence, heights, strict=True):
        frame.PlanePositionSequence[0].ImagePositionPatient = [*CT.origin_mm[:2], z]
    content.save_as(path)
    return path


def test_two_single_slice_lesions_of_a_seg_do_not_grow(tmp_path):
    assert heights_mm(read_mask(edited_segmentation(tmp_path, [10, 90]), study_on(TALL))) == [10, 90]


def test_a_seg_may_cross_an_uneven_bed_junction(tmp_path):
    path = edited_segmentation(tmp_path, [9, 11, 13, 15, 16.92, 18.92, 20.92, 22.94, 24.94, 26.94])
    assert (read_mask(path, study_on()) == inside(SUPINE)).all()
