"""Anatomy taken from a segmented CT, or from static PET scans."""

import json
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from pgssd.errors import Refusal
from pgssd.smoothing import blur, sigma_voxels
from pgssd.study.body import bounding_box
from pgssd.study.frames import Array
from pgssd.training.simulator.anatomy import Anatomy, Labels, centred_grid
from pgssd.training.simulator.tissues import FIRST_LESION, Tissue

# The first pattern that matches a label's name gives its tissue; the rest is muscle.
_TISSUE_BY_NAME = {
    r"^background|trachea|bronch": Tissue.AIR,
    r"^fat|abdominal_tissue|mediastinal|breast|skin": Tissue.FAT,
    r"^lung": Tissue.LUNG,
    r"^liver": Tissue.LIVER,
    r"^spleen": Tissue.SPLEEN,
    r"^kidney": Tissue.KIDNEY,
    r"urinary_bladder": Tissue.BLADDER,
    r"gallbladder|eyeball|lateralventricle|thirdventricle": Tissue.FLUID,
    r"esophagus|stomach|bowel|duodenum|colon|rectum": Tissue.BOWEL,
    r"pancreas|gonads|prostate|uter|adrenal|thyroid|thymus|spinal": Tissue.GLAND,
    r"vertebra|sacrum|^hip_|sternum": Tissue.MARROW,
    r"^rib|clavicle|scapula|humerus|skull|femur": Tissue.BONE,
    r"myocardium": Tissue.MYOCARDIUM,
    r"^aorta": Tissue.AORTA,
    r"^heart|artery|vena|vein|trunk": Tissue.BLOOD,
    r"^brain|callosum": Tissue.WHITE_MATTER,
    r"^[lr]-": Tissue.GREY_MATTER,
}
_TISSUE_FROM_SUV = {0.15: Tissue.FAT, 0.45: Tissue.MUSCLE, 1.2: Tissue.BOWEL, 4.0: Tissue.GREY_MATTER}
_TRUNK_MM = (60.0, 90.0)
_GALLERY_MM = (3.27, 3.4, 3.4)


def labelled_body(folder: Path) -> Anatomy:
    """The body in `labels.nii.gz`, with its names in `label_names.json`. Each kidney's core becomes its pelvis."""
    if missing := [name for name in ("labels.nii.gz", "label_names.json") if not (folder / name).is_file()]:
        raise Refusal(f"{folder} holds no {missing[0]}. Give a folder with a label image and the labels' names.")
    image = sitk.DICOMOrient(sitk.ReadImage(folder / "labels.nii.gz"), "LPS")
    numbers, spacing_mm = sitk.GetArrayFromImage(image).astype(np.int16), image.GetSpacing()[::-1]
    table = np.full(numbers.max() + 1, Tissue.MUSCLE, np.uint8)
    for number, name in json.loads((folder / "label_names.json").read_bytes()).items():
        matches = (tissue for pattern, tissue in _TISSUE_BY_NAME.items() if re.search(pattern, name, re.IGNORECASE))
        table[int(number) : int(number) + 1] = next(matches, Tissue.MUSCLE)
    labels = table[numbers]
    labels = labels[bounding_box(labels != Tissue.AIR, margin=8)].copy()
    if (labels == Tissue.KIDNEY).any():
        view = labels[bounding_box(labels == Tissue.KIDNEY, margin=1)]
        depth_mm = ndimage.distance_transform_edt(view == Tissue.KIDNEY, spacing_mm)
        view[depth_mm > np.quantile(depth_mm[depth_mm > 0], 0.95)] = Tissue.RENAL_PELVIS
    return _anatomy(labels, spacing_mm)


def scanned_body(suv: Array, spacing_mm: tuple[float, float, float]) -> Anatomy:
    """A body with the uptake pattern of a static scan, smoothed by 6 mm against that scan's own noise.

    Kinetics follow the level of uptake. The liver is the largest thick region with an SUV from 1.6 to 3.5.
    """
    suv = blur(torch.from_numpy(suv).clamp(min=0), sigma_voxels(6, spacing_mm)).numpy()
    suv = suv[bounding_box(suv > 0.3, margin=4)]
    labels = _labels_by_uptake(suv)
    regions, count = ndimage.label(ndimage.binary_opening((suv > 1.6) & (suv < 3.5), iterations=3))
    if count:
        labels[regions == 1 + np.bincount(regions.ravel())[1:].argmax()] = Tissue.LIVER
    return _anatomy(labels, spacing_mm, suv)


def trunk(body: Anatomy, spacing_mm: tuple[float, ...] | None = None) -> Anatomy:
    """The slices from the lungs' middle to below the liver, on voxels of `spacing_mm` if that is given."""
    areas, slice_mm = body.mask(Tissue.LIVER).sum(axis=(1, 2)), body.grid.spacing_mm[0]
    (liver,) = bounding_box(areas > 0.05 * areas.max())
    below, above = (round(length_mm / slice_mm) for length_mm in _TRUNK_MM)
    labels, spacing_mm = (
        body.labels[max(liver.start - below, 0) : liver.stop + above],
        spacing_mm or body.grid.spacing_mm,
    )
    labels = ndimage.zoom(labels, np.divide(body.grid.spacing_mm, spacing_mm), order=0)
    return _anatomy(labels[bounding_box(labels != Tissue.AIR, margin=4)], spacing_mm)


def tumour_gallery(folder: Path, reference: Anatomy) -> Anatomy:
    """Real tumours with their surroundings, from pairs of `*_image.nii.gz` in SUV and `*_mask.nii.gz`.

    They lie four to a layer. The noise level is that of the `reference`'s liver.
    """
    images = sorted(folder.glob("*_image.nii.gz"))
    if not images or len(images) > 200:
        raise Refusal(f"{folder} holds {len(images)} files named *_image.nii.gz. Give 1 to 200, each with its mask.")
    tumours = [_tumour(path, FIRST_LESION + index) for index, path in enumerate(sorted(images, key=_slice_count))]
    side = max(max(labels.shape[1:]) for labels, _ in tumours)
    layers = []
    for first in range(0, len(tumours), 4):
        layer = np.zeros((2, max(len(labels) for labels, _ in tumours[first : first + 4]), 2 * side, 2 * side))
        for place, (labels, suv) in enumerate(tumours[first : first + 4]):
            (slices, rows, columns), (down, across) = labels.shape, np.multiply(divmod(place, 2), side)
            top, left = max(side - rows, down), max(side - columns, across)
            layer[:, :slices, top : top + rows, left : left + columns] = labels, suv
        layers.append(layer)
    labels, suv = np.concatenate(layers, axis=1)
    section = ndimage.zoom(reference.liver_section, np.divide(reference.grid.spacing_mm[1:], _GALLERY_MM[1:]), order=0)
    grid = centred_grid(labels.shape, _GALLERY_MM)
    return Anatomy(labels.astype(np.uint8), grid, section, suv.astype(np.float32), len(tumours))


def _slice_count(path: Path) -> int:
    return sitk.ReadImage(path).GetDepth()


def _tumour(path: Path, label: int) -> tuple[Labels, Array]:
    """A tumour's labels and SUV, with a margin, on the gallery's voxels."""
    mask_path = path.with_name(path.name.replace("_image.", "_mask."))
    if not mask_path.is_file():
        raise Refusal(f"{path.name} has no {mask_path.name} beside it. Give each tumour its outline.")
    image = sitk.ReadImage(path, sitk.sitkFloat32)
    zoom = np.divide(image.GetSpacing()[::-1], _GALLERY_MM)
    suv, mask = (
        ndimage.zoom(sitk.GetArrayFromImage(one), zoom, order=1)
        for one in (image, sitk.ReadImage(mask_path, sitk.sitkFloat32))
    )
    box = bounding_box(mask > 0.5, margin=5)
    labels = _labels_by_uptake(suv[box].clip(max=max(_TISSUE_FROM_SUV)))
    labels[mask[box] > 0.5] = label
    return labels, suv[box].clip(0)


def _labels_by_uptake(suv: Array) -> Labels:
    labels = np.zeros(suv.shape, np.uint8)
    for threshold, tissue in _TISSUE_FROM_SUV.items():
        labels[suv > threshold] = tissue
    return labels


def _anatomy(labels: Labels, spacing_mm: tuple[float, ...], suv: Array | None = None) -> Anatomy:
    liver = (labels == Tissue.LIVER).sum(axis=(1, 2))
    if not liver.any():
        raise Refusal("This anatomy has no liver, on which the noise level is set. Use one that includes it.")
    return Anatomy(labels, centred_grid(labels.shape, spacing_mm), labels[liver.argmax()], suv)
