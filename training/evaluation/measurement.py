"""Everything that is measured on one study, for one method."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from pgssd.kinetics.patlak import Patlak
from pgssd.smoothing import blur, sigma_voxels
from pgssd.study.frames import Array, Frames, Mask
from pgssd.training.evaluation import metrics
from pgssd.training.simulator import Anatomy, Tissue
from pgssd.training.simulator.tissues import FIRST_LESION

Rows = dict[str, list[dict[str, Any]]]
"""Rows by the name of their table."""

_SECTION_SLICES = 16
_SHELL_MM = (8.0, 16.0)
_PEAKS = 20000


@dataclass(frozen=True, eq=False)
class Regions:
    """An anatomy's volumes of interest."""

    anatomy: Anatomy

    @cached_property
    def body(self) -> Mask:
        return self.anatomy.labels != Tissue.AIR

    @cached_property
    def liver(self) -> Mask:
        """The liver, 10 mm clear of its surface and of lesions."""
        return metrics.inner(self.anatomy.mask(Tissue.LIVER), 10, self.anatomy.grid.spacing_mm)

    @cached_property
    def pelvis(self) -> Mask:
        return self.anatomy.mask(Tissue.RENAL_PELVIS)

    @cached_property
    def backgrounds(self) -> list[tuple[NDArray[np.intp], ...]]:
        """Per lesion, the commonest tissue in a shell around it, clear of every lesion."""
        labels, spacing_mm = self.anatomy.labels, self.anatomy.grid.spacing_mm
        backgrounds = []
        for label, tight in enumerate(ndimage.find_objects(labels)[FIRST_LESION - 1 :], FIRST_LESION):
            reach = [round(_SHELL_MM[1] / spacing) for spacing in spacing_mm]
            box = tuple(
                slice(max(part.start - far, 0), part.stop + far) for part, far in zip(tight, reach, strict=True)
            )
            near = labels[box]
            shell = ndimage.distance_transform_edt(near != label, spacing_mm) <= _SHELL_MM[1]
            shell &= (ndimage.distance_transform_edt(near < FIRST_LESION, spacing_mm) > _SHELL_MM[0]) & (near > 0)
            shell &= near == np.bincount(near[shell], minlength=1).argmax()
            backgrounds.append(tuple(index + part.start for index, part in zip(shell.nonzero(), box, strict=True)))
        return backgrounds


@dataclass(frozen=True, eq=False)
class Fitted:
    """What is kept of one method's frames. `liver` has axes (pass, voxel)."""

    ki: Array
    nrss: Array
    liver: Array
    off_line_curve: NDArray[np.float64]
    spacing_mm: tuple[float, ...]

    @classmethod
    def of(cls, frames: Frames, patlak: Patlak, regions: Regions) -> "Fitted":
        ki, nrss = (np.empty(frames.shape[1:], np.float32) for _ in range(2))
        liver, curve = [], np.zeros(frames.shape[0])
        for index in range(len(ki)):
            part = slice(index, index + 1)
            block, operator = frames.block(part), patlak.select(slices=part)
            parameters = operator.fit(torch.from_numpy(block))
            residuals = block - operator.predict(parameters).numpy()
            ki[part], nrss[part] = parameters[0], metrics.nrss(block, residuals)
            liver.append(block[:, regions.liver[part]])
            curve += residuals[:, regions.pelvis[part]].sum(axis=1)
        return cls(ki, nrss, np.concatenate(liver, axis=1), curve, regions.anatomy.grid.spacing_mm)

    @cached_property
    def hotness(self) -> Array:
        """A plain spot detector: Ki smoothed by 4 mm, less Ki smoothed by 25 mm."""
        spot, around = (blur(torch.from_numpy(self.ki), sigma_voxels(fwhm_mm, self.spacing_mm)) for fwhm_mm in (4, 25))
        return (spot - around).numpy()


def measure(found: Fitted, truth: Fitted, regions: Regions) -> Rows:
    anatomy, body = regions.anatomy, regions.body
    classes = np.minimum(anatomy.labels[body], FIRST_LESION)
    squares = np.bincount(classes, np.square(found.ki[body] - truth.ki[body]))
    names = {**{int(tissue): tissue.name.lower().replace("_", " ") for tissue in Tissue}, FIRST_LESION: "lesion"}
    sections = [slice(first, first + _SECTION_SLICES) for first in range(0, len(body), _SECTION_SLICES)]
    kept = metrics.share_kept(found.off_line_curve, truth.off_line_curve) if regions.pelvis.any() else np.nan
    return {
        "studies": [{"rmse": metrics.rmse(found.ki, truth.ki, body), "mnrss": found.nrss[body].mean(), "kept": kept}],
        "tissues": [
            {"tissue": names[label], "rmse": np.sqrt(squares[label] / count)}
            for label, count in enumerate(np.bincount(classes))
            if count
        ],
        "sections": [
            {"section": part.start, "mnrss": found.nrss[part][body[part]].mean()}
            for part in sections
            if body[part].any()
        ],
        "liver": [
            {"frame": frame, "nstd": nstd}
            for frame, nstd in enumerate(metrics.nstd(found.liver), 1)
            if found.liver.size
        ],
        "lesions": _lesions(found, truth, regions),
        "spots": [] if anatomy.lesion_count else _spots(found, truth, body),
    }


def _lesions(found: Fitted, truth: Fitted, regions: Regions) -> list[dict[str, Any]]:
    anatomy = regions.anatomy
    inside = anatomy.labels >= FIRST_LESION
    hotness = np.full(anatomy.lesion_count, -np.inf)
    np.maximum.at(hotness, anatomy.labels[inside] - FIRST_LESION, found.hotness[inside])
    means, true_means = (metrics.lesion_means(one.ki, anatomy) for one in (found, truth))
    return [
        {
            "lesion": index + 1,
            "volume_ml": volume_ml,
            "size": metrics.size_class(volume_ml),
            "ki": means[index],
            "true_ki": true_means[index],
            "snr": means[index] / found.ki[background].std() if len(background[0]) > 1 else np.nan,
            "hotness": hotness[index],
        }
        for index, (volume_ml, background) in enumerate(
            zip(metrics.lesion_volumes_ml(anatomy), regions.backgrounds, strict=True)
        )
    ]


def _spots(found: Fitted, truth: Fitted, body: Mask) -> list[dict[str, Any]]:
    """The hottest local maxima, with the truth's greatest hotness within two voxels of each."""
    peaks = body & (found.hotness == ndimage.maximum_filter(found.hotness, 3))
    hotness, true = found.hotness[peaks], ndimage.maximum_filter(truth.hotness, 5)[peaks]
    return [{"hotness": hotness[index], "true_hotness": true[index]} for index in np.argsort(-hotness)[:_PEAKS]]
