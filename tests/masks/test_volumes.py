"""NIfTI and NRRD masks as other programs save them."""

import json
import tarfile
import tracemalloc
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from masks.test_masks import BOXES_MM, CT, SUPINE, inside, nifti, study_on
from scipy import ndimage

from pgssd.dicom.reader import read_study
from pgssd.errors import Refusal
from pgssd.masks import check_placement, read_mask, read_regions
from pgssd.masks.labels import to_labels
from pgssd.study.frames import ArrayFrames
from pgssd.volumes import to_image
from support.blocks import public_data

AORTA, LIVER = (inside(SUPINE, box) for box in BOXES_MM.values())


def affine(grid, shift_mm=0.0):
    matrix = np.diag([-grid.spacing_mm[2], -grid.spacing_mm[1], grid.spacing_mm[0], 1])
    matrix[:3, 3] = np.multiply(grid.origin_mm, (-1, -1, 1)) + np.array([shift_mm, 0, 0])
    return matrix


def saved(folder, array, sform=None, qform=None, dtype=None):
    image = nibabel.Nifti1Image(array.T, None, dtype=dtype)
    image.set_sform(affine(SUPINE) if sform is None else sform, 2)
    image.set_qform(qform, 0 if qform is None else 1)
    nibabel.save(image, folder / "mask.nii")
    return folder / "mask.nii"


def masks_by_number(path):
    return {region.number: region.on(SUPINE).tolist() for region in read_regions(path, study_on())}


def test_labels_that_a_scale_factor_left_a_little_off_stay_apart(tmp_path):
    path = saved(tmp_path, AORTA * 1.0 + LIVER * 4.0, dtype=np.uint8)
    assert nibabel.load(path).get_fdata()[AORTA.T].max() != 1
    assert masks_by_number(path) == {1: AORTA.tolist(), 4: LIVER.tolist()}


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("labels", [(1, 2), (1, 5), (7, 3)])
def test_linearly_resampled_labels_are_refused(tmp_path, labels, rounded):
    blended = ndimage.shift(AORTA * float(labels[0]) + LIVER * labels[1], (0.4, 0.3, 0.45), order=1)
    with pytest.raises(Refusal, match=r"linear resampling.*nearest neighbour"):
        read_regions(saved(tmp_path, blended.round() if rounded else blended), study_on())


@pytest.mark.parametrize("value", [1, 255])
def test_one_linearly_resampled_region_is_its_half_maximum(tmp_path, value):
    blended = ndimage.shift(AORTA * float(value), 0.15, order=1)
    assert masks_by_number(saved(tmp_path, blended.round(2 if value == 1 else 0))) == {1: AORTA.tolist()}


def test_a_real_label_map_is_not_taken_for_a_blend():
    """The 213 labels of one CT (Y. Chen et al., MPUM), at a quarter of its resolution in plane."""
    labels = np.asarray(nibabel.load(public_data("torso_labels") / "labels.nii.gz").dataobj)[::4, ::4].T
    assert len(to_labels(lambda: labels, labels.shape, None)[1]) > 150


def test_the_sform_counts_and_may_be_sheared(tmp_path):
    sheared = affine(SUPINE)
    sheared[1, 2] = 0.006
    assert masks_by_number(saved(tmp_path, AORTA * 1.0, sheared, affine(SUPINE, 12))) == {1: AORTA.tolist()}
    with pytest.raises(Refusal, match="sform and qform disagree"):
        read_regions(saved(tmp_path, AORTA * 1.0, affine(SUPINE, 12), affine(SUPINE)), study_on())


@pytest.mark.parametrize("matrix", [np.eye(4), np.diag([-4.0, -4, 4, 1])])
def test_a_default_origin_is_refused(tmp_path, matrix):
    with pytest.raises(Refusal, match="lost its position"):
        read_regions(saved(tmp_path, np.ones(SUPINE.shape), matrix), study_on())


def with_body(body):
    return replace(study_on(), frames=ArrayFrames(body[None].astype(np.float32)))


def test_a_region_that_the_images_cut_off_is_named(tmp_path):
    study = with_body(np.ones(SUPINE.shape))
    assert not check_placement(read_regions(nifti(tmp_path, inside(CT)), study), study)
    regions = read_regions(nifti(tmp_path, inside(CT), replace(CT, origin_mm=(-27.5, -23.5, 23.0))), study)
    assert "partly outside the images: number 1 (50%)" in check_placement(regions, study)[0]


def test_a_mask_in_the_air_is_refused(tmp_path):
    study = with_body(np.indices(SUPINE.shape)[2] < 4)
    with pytest.raises(Refusal, match="100% of the mask lies in the air"):
        check_placement(read_regions(nifti(tmp_path, inside(CT)), study), study)


def test_a_large_mask_of_floats_is_never_in_memory(tmp_path):
    grid = replace(CT, shape=(120, 160, 160))
    path = saved(tmp_path, inside(grid).astype(np.float64), affine(grid))
    tracemalloc.start()
    mask = read_mask(path, study_on())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (mask == AORTA).all() and peak < path.stat().st_size / 2


def test_a_slicer_segmentation_has_named_segments_that_may_overlap(tmp_path):
    aorta, liver = (inside(CT, box) for box in BOXES_MM.values())
    image = sitk.Compose([to_image(layer.astype(np.uint8), CT) for layer in (aorta + 2 * liver, aorta | liver)])
    for index, (name, layer, value) in enumerate([("Aorta", 0, 1), ("Both", 1, 1), ("Leber ä", 0, 2)]):
        for field, content in {"ID": f"s{index}", "Name": name, "Layer": layer, "LabelValue": value}.items():
            image.SetMetaData(f"Segment{index}_{field}", str(content))
    sitk.WriteImage(image, path := tmp_path / "Segmentation.seg.nrrd", useCompression=True)
    assert [region.name for region in read_regions(path, study_on())] == ["Aorta", "Both", "Leber ä"]
    assert masks_by_number(path) == {1: AORTA.tolist(), 2: (AORTA | LIVER).tolist(), 3: LIVER.tolist()}
    assert (read_mask(path, study_on(), region="aorta") == AORTA).all()
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(Refusal, match="NRRD mask is truncated"):
        read_regions(path, study_on())


def test_a_plain_nrrd_is_a_label_map(tmp_path):
    sitk.WriteImage(sitk.DICOMOrient(to_image(inside(CT) * np.int16(7), CT), "SAR"), tmp_path / "mask.nrrd")
    assert masks_by_number(tmp_path / "mask.nrrd") == {7: AORTA.tolist()}


def test_the_shared_samples_have_their_right_volumes(tmp_path):
    with tarfile.open(public_data("failing_inputs.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "failing_inputs"
    study, answers = read_study(folder / "study"), json.loads((folder / "right_answers.json").read_text())
    del answers["any blood file"]
    for name, rows in answers.items():
        regions = read_regions(folder / name, study)
        volumes_ml = [region.inside.sum() * study.grid.voxel_ml for region in regions]
        assert volumes_ml == pytest.approx([row["volume_ml"] for row in rows], rel=0.03), name
        assert not check_placement(regions, study)
