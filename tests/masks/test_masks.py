import tarfile
from dataclasses import replace
from types import SimpleNamespace

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes
from pydicom.uid import ExplicitVRLittleEndian, PositronEmissionTomographyImageStorage, RTStructureSetStorage
from scipy import ndimage

from pgssd.dicom.options import ReadOptions
from pgssd.dicom.reader import Reading
from pgssd.errors import Refusal
from pgssd.masks import read_mask
from pgssd.masks import region as masks
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid
from pgssd.volumes import to_image, to_index
from support.blocks import public_data

FRAME_UID = "1.2.826.0.1.3680043.8.498.1"
SUPINE = Grid((10, 12, 14), (4.0, 4.0, 4.0), (-26.0, -22.0, 2.0))
PRONE_FEET_FIRST = Grid((10, 12, 14), (4.0, 4.0, 4.0), (-26.0, 22.0, 38.0), (1, 0, 0, 0, -1, 0))
CT = Grid((20, 48, 56), (2.0, 1.0, 1.0), (-27.5, -23.5, 1.0))
BOXES_MM = {"Descending Aorta": ((4, 0, 8), (20, 12, 28)), "Liver": ((-24, -16, 4), (-8, -4, 16))}
in_both_positions = pytest.mark.parametrize("grid", [SUPINE, PRONE_FEET_FIRST], ids=["supine", "prone feet first"])


def study_on(grid=SUPINE, frame_uid=FRAME_UID):
    frames, times = ArrayFrames(np.zeros((1, *grid.shape), np.float32)), np.ones((1, grid.shape[0]))
    return Study(frames, grid, times, times, (1,), source=SimpleNamespace(frame_of_reference_uid=frame_uid))


def inside(grid, box_mm=BOXES_MM["Descending Aorta"]):
    positions = grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    return ((positions > box_mm[0]) & (positions < box_mm[1])).all(axis=-1)


def nifti(path, array, grid=CT):
    sitk.WriteImage(sitk.DICOMOrient(to_image(array, grid), "RAS"), path / "mask.nii.gz")
    return path / "mask.nii.gz"


def dataset(**attributes):
    result = pydicom.Dataset()
    result.update(attributes)
    return result


def segmentation(path, boxes_mm=BOXES_MM, grid=CT, frame_uid=FRAME_UID):
    blanks = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime")
    shared = dict.fromkeys((*blanks, "AccessionNumber"), "") | {
        "SOPClassUID": PositronEmissionTomographyImageStorage,
        "StudyInstanceUID": hd.UID(),
        "SeriesInstanceUID": hd.UID(),
        "FrameOfReferenceUID": frame_uid,
        "SpecificCharacterSet": "ISO_IR 192",
        "Modality": "PT",
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "PixelSpacing": [1, 1],
        "SliceThickness": 2,
        "ImageOrientationPatient": list(grid.orientation),
    }
    images = [
        dataset(**shared, SOPInstanceUID=hd.UID(), ImagePositionPatient=grid.position_mm((index, 0, 0)).tolist())
        for index in range(grid.shape[0])
    ]
    hd.seg.Segmentation(
        images,
        np.stack([inside(grid, box) for box in boxes_mm.values()], axis=-1),
        "BINARY",
        [
            hd.seg.SegmentDescription(n, name, codes.SCT.Organ, codes.SCT.Organ, "MANUAL")
            for n, name in enumerate(boxes_mm, 1)
        ],
        *(hd.UID(), 1, hd.UID(), 1, "test", "test", "1", "1"),
    ).save_as(path / "seg")
    return path / "seg"


def structure_set(path, boxes_mm=BOXES_MM, hole_mm=None, frame_uid=FRAME_UID):
    def contours(low, high):
        corners = ((low[0], low[1]), (high[0], low[1]), (high[0], high[1]), (low[0], high[1]))
        return [
            dataset(ContourGeometricType="CLOSED_PLANAR", ContourData=[value for xy in corners for value in (*xy, z)])
            for z in range(low[2] + 1, high[2], 2)
        ]

    result = dataset(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=hd.UID(),
        Modality="RTSTRUCT",
        SpecificCharacterSet="ISO_IR 192",
        StructureSetROISequence=[
            dataset(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
            for number, name in enumerate(boxes_mm, 1)
        ],
        ROIContourSequence=[
            dataset(
                ReferencedROINumber=number, ContourSequence=contours(*box) + (contours(*hole_mm) if hole_mm else [])
            )
            for number, box in enumerate(boxes_mm.values(), 1)
        ],
    )
    result.file_meta = pydicom.FileMetaDataset(dataset(TransferSyntaxUID=ExplicitVRLittleEndian))
    result.save_as(path / "rtstruct", enforce_file_format=True)
    return path / "rtstruct"


@in_both_positions
def test_an_image_and_its_grid_agree_on_where_voxels_lie(grid):
    grid = replace(grid, spacing_mm=(5.0, 3.0, 2.0))
    position = to_image(np.zeros(grid.shape, np.float32), grid).TransformIndexToPhysicalPoint((7, 3, 1))
    assert position == pytest.approx(grid.position_mm((1, 3, 7)))
    assert to_index(np.array(position), grid) == pytest.approx([1, 3, 7])


@in_both_positions
@pytest.mark.parametrize("form", ["nifti", "probabilities", "seg", "rtstruct"])
def test_a_mask_drawn_on_the_ct_lands_on_the_same_place(tmp_path, grid, form):
    path = {
        "nifti": lambda: nifti(tmp_path, inside(CT) * np.int16(114)),
        "probabilities": lambda: nifti(tmp_path, inside(CT) * 0.8 + 0.1),
        "seg": lambda: segmentation(tmp_path),
        "rtstruct": lambda: structure_set(tmp_path),
    }[form]()
    mask = read_mask(path, study_on(grid), region="aorta")
    assert mask.sum() == 4 * 3 * 5
    assert (mask == inside(grid)).all()


@pytest.mark.parametrize("write", [segmentation, structure_set])
def test_dicom_regions_are_joined_or_chosen_by_name(tmp_path, write):
    path = write(tmp_path)
    assert (read_mask(path, study_on()) == inside(SUPINE) | inside(SUPINE, BOXES_MM["Liver"])).all()
    with pytest.raises(Refusal, match='2 regions has "spleen"'):
        read_mask(path, study_on(), region="spleen")
    with pytest.raises(Refusal, match="another frame of reference"):
        read_mask(path, study_on(frame_uid="1.2.3"))


@pytest.mark.parametrize("write", [segmentation, structure_set])
def test_a_lone_region_needs_no_name(tmp_path, write):
    path = write(tmp_path, {"ROI 1": BOXES_MM["Descending Aorta"]})
    assert (read_mask(path, study_on(), region="aorta") == inside(SUPINE)).all()


def test_a_contour_inside_another_is_a_hole(tmp_path):
    hole_mm = ((8, 4, 8), (12, 8, 28))
    path = structure_set(tmp_path, {"ring": BOXES_MM["Descending Aorta"]}, hole_mm)
    assert (read_mask(path, study_on()) == inside(SUPINE) & ~inside(SUPINE, hole_mm)).all()


def test_a_label_map_is_not_taken_for_one_region(tmp_path):
    path = nifti(tmp_path, (inside(CT) + 2 * inside(CT, BOXES_MM["Liver"])).astype(np.uint8))
    assert read_mask(path, study_on()).sum() == 60 + 36
    with pytest.raises(Refusal, match="Save the aorta alone"):
        read_mask(path, study_on(), region="aorta")


def test_an_image_is_not_taken_for_a_label_map(tmp_path):
    with pytest.raises(Refusal, match="not an image"):
        read_mask(nifti(tmp_path, np.resize(np.arange(1000, dtype=np.int16), CT.shape)), study_on())


@pytest.mark.parametrize("value", [0, 0.0])
def test_an_empty_mask_is_refused(tmp_path, value):
    with pytest.raises(Refusal, match="covers no voxel"):
        read_mask(nifti(tmp_path, np.full(CT.shape, value)), study_on())


def test_a_mask_that_lies_elsewhere_is_refused(tmp_path):
    with pytest.raises(Refusal, match="covers no voxel"):
        read_mask(nifti(tmp_path, inside(CT), replace(CT, origin_mm=(0.0, 0.0, 900.0))), study_on())


@pytest.mark.parametrize("write", [lambda path: nifti(path, inside(CT)), segmentation, structure_set])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_file_is_refused(tmp_path, write):
    path = write(tmp_path)
    content = path.read_bytes()
    for end in range(0, len(content) - 4, len(content) // 60):
        path.write_bytes(content[:end])
        with pytest.raises(Refusal, match="mask"):
            read_mask(path, study_on())


def test_a_missing_or_oversized_mask_is_refused(tmp_path, monkeypatch):
    with pytest.raises(Refusal, match="does not exist"):
        read_mask(tmp_path / "none.nii", study_on())
    monkeypatch.setattr(masks, "MAX_VOXELS", 1000)
    for path in (nifti(tmp_path, inside(CT)), segmentation(tmp_path)):
        with pytest.raises(Refusal, match="limit is 1,000"):
            read_mask(path, study_on())


def test_a_real_structure_set_outlines_the_tumour(tmp_path):
    """A sarcoma on a GE scan (Vallieres et al. 2015, TCIA)."""
    with tarfile.open(public_data("ge_whole_body.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    study = Reading(tmp_path / "ge_whole_body" / "image", ReadOptions()).study
    mask = read_mask(tmp_path / "ge_whole_body" / "mask" / "1-1.dcm", study)
    activity = study.frames.block()[0]
    assert activity[mask].mean() > 2 * activity[ndimage.binary_dilation(mask, iterations=4) & ~mask].mean()
