"""The blood in the images: the aorta, corrected as a blurred cylinder, and the heart's pool where the two agree."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pgssd.errors import Refusal
from pgssd.kinetics.aorta.curve import Points, RegionCurve, sample_points
from pgssd.kinetics.aorta.cylinder import Cylinder, fit_cylinder
from pgssd.kinetics.aorta.heart import find_heart_pool
from pgssd.kinetics.aorta.maps import TrunkMaps, is_axial
from pgssd.kinetics.aorta.mask import centre_line, core_of
from pgssd.kinetics.aorta.search import find_aorta
from pgssd.masks import read_mask
from pgssd.study import Study

_SLOWEST_FALL_PER_MIN = 0.003
_MASK_OFFSET_MM = 7.0
_MOST_ASIDE_MM, _MOST_RIGHT_MM = 68.0, 15.0
_MASK_SEARCH_MM = 20.0
"""For FDG alone, since other tracers may show the spine brighter than the blood."""

_HEART_SD = (0.022, 0.0006)
"""The systematic error of the heart's pool: of its level, and of its trend per minute."""

_AMPLE_ML, _AMPLE_MIN = 9.0, 60.0
"""A smaller pool lies nearer the heart's wall, and a shorter scan tells the two apart less well."""

_UNMEASURED_SD = (0.1, 0.002)
_CYLINDER_SD = (0.2, 0.0035)
"""The same for a cylinder, per unit of blur over diameter. OSEM that is stopped early dims a vessel beyond its blur."""

_AGREEMENT_SDS = 3.5
_CHECK_THE_MASK = "Check that the mask lies in the aorta on the PET images."


@dataclass(frozen=True, eq=False)
class ImageBlood:
    """Where the images show blood.

    The aorta's `curve` is corrected if there is a `cylinder`; without one it is the core of the user's mask.
    `heart_mm` is the heart's pool, which is read in its place if found. `mask_offset_mm` is from mask to vessel.
    """

    curve: RegionCurve
    cylinder: Cylinder | None
    heart_mm: Points | None = None
    aorta_over_heart: float | None = None
    mask_offset_mm: float | None = None
    heart_sd: tuple[float, float] = _HEART_SD

    def sample(self, study: Study) -> RegionCurve | None:
        """The whole blood in each pass of a study or of its early bed, or nothing if that misses it."""
        if self.heart_mm is not None:
            return sample_points(study, self.heart_mm)
        return self.cylinder.sample(study) if self.cylinder else sample_points(study, self.curve.points_mm)

    @property
    def systematic_sd(self) -> tuple[float, float]:
        """The relative error of the curve's level, and of its trend per minute, that no count would lessen."""
        if self.heart_mm is not None:
            return self.heart_sd
        if self.cylinder is None:
            return _UNMEASURED_SD
        level, trend = np.maximum(
            np.multiply(_CYLINDER_SD, self.cylinder.blur_mm / self.cylinder.diameter_mm), _HEART_SD
        )
        return float(level), float(trend)

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if (self.mask_offset_mm or 0) > _MASK_OFFSET_MM:
            warnings.append(
                f"The --aorta mask lies {self.mask_offset_mm:.0f} mm beside the vessel in the PET images, which is "
                "used in its place. Check that it is the aorta, and whether other masks are as far off."
            )
        if self.heart_mm is None and self.aorta_over_heart:
            warnings.append(
                f"The aorta and the heart's blood pool differ in level (ratio {self.aorta_over_heart:.2f}) or in "
                "trend, and the aorta is used. Check it in the report."
            )
        return warnings

    @property
    def name(self) -> str:
        return "the aorta" if self.heart_mm is None else "the heart's blood pool"

    def describe(self, study: Study) -> dict[str, Any]:
        points_mm, cylinder, curve = self.curve.points_mm, self.cylinder, self.sample(study)
        assert curve, "The study holds the voxels that were found in it."
        heart = self.heart_mm is not None and {
            "centre_lps_mm": curve.points_mm.mean(axis=0).round(1).tolist(),
            "volume_ml": round(len(curve.points_mm) * study.grid.voxel_ml, 1),
            "aorta_over_heart": self.aorta_over_heart and round(self.aorta_over_heart, 3),
        }
        return {
            "from": "search" if self.mask_offset_mm is None else "mask",
            "centre_lps_mm": points_mm.mean(axis=0).round(1).tolist(),
            "length_mm": round(float(np.ptp(points_mm[:, 2])), 1),
            "voxels": len(points_mm),
            "diameter_mm": cylinder and round(cylinder.diameter_mm, 1),
            "blur_mm": cylinder and round(cylinder.blur_mm, 1),
            "recovery": cylinder and round(cylinder.recovery, 3),
            "mask_offset_mm": self.mask_offset_mm and round(self.mask_offset_mm, 1),
            "heart": heart or None,
            "time_min": curve.time_min.round(3).tolist(),
            "blood_bq_ml": curve.activity_bq_ml.round(1).tolist(),
        }


def measure_blood(fitted: Study, maps: TrunkMaps | None, mask: Path | None) -> ImageBlood | None:
    """The blood at a mask, or else where the search finds it. `maps` are there for FDG alone."""
    if mask:
        return _at_mask(fitted, maps, mask)
    if maps is None:
        return None
    for faint in (False, True):
        line_mm = find_aorta(maps, faint=faint)
        cylinder = None if line_mm is None else fit_cylinder(fitted, line_mm)
        if cylinder and (aorta := cylinder.sample(fitted)) and _falls(aorta):
            blood = _with_heart(ImageBlood(aorta, cylinder), fitted, maps)
            if blood.heart_mm is not None or not faint:
                return blood
    return None


def _at_mask(fitted: Study, maps: TrunkMaps | None, path: Path) -> ImageBlood:
    try:
        mask = read_mask(path, fitted, region="aorta")
    except Refusal as refusal:
        raise Refusal(f"The file given with --aorta cannot be used. {refusal}") from refusal
    cylinder, offset_mm = None, 0.0
    if is_axial(fitted.grid):
        line_mm = centre_line(mask, fitted.grid)
        cylinder = fit_cylinder(fitted, line_mm, search_mm=_MASK_SEARCH_MM if fitted.is_fdg else 0)
    if aorta := cylinder and cylinder.sample(fitted):
        offset_mm = float(np.linalg.norm((aorta.points_mm.mean(axis=0) - line_mm.mean(axis=0))[:2]))
    else:
        cylinder, aorta = None, sample_points(fitted, core_of(mask, fitted.grid))
    assert aorta, "A mask that was read holds voxels."
    if (empty := aorta.pass_numbers[aorta.activity_bq_ml <= 0]).size:
        raise Refusal(f"The aorta holds no activity in pass {empty[0]}. Check --aorta, or drop the pass with --passes.")
    if fitted.is_fdg and not _falls(aorta):
        raise Refusal(
            f"Activity in the --aorta mask changes by {aorta.trend_per_min()[0]:+.2%} a minute, and blood falls by "
            f"about 1%. {_CHECK_THE_MASK}"
        )
    if maps and abs(side_mm := maps.left_of_middle_mm(aorta.points_mm.mean(axis=0))) > _MOST_ASIDE_MM:
        raise Refusal(
            f"The --aorta mask lies {abs(side_mm):.0f} mm to the {'left' if side_mm > 0 else 'right'} of the body's "
            f"middle, where no aorta does. {_CHECK_THE_MASK}"
        )
    blood = _with_heart(ImageBlood(aorta, cylinder, mask_offset_mm=offset_mm), fitted, maps)
    if fitted.is_fdg and cylinder is None and blood.heart_mm is None:
        raise Refusal(f"The --aorta mask lies neither on a vessel nor in the heart's blood pool. {_CHECK_THE_MASK}")
    if maps and (cylinder is None or side_mm < -_MOST_RIGHT_MM) and not _agrees_with_search(blood, fitted, maps):
        raise Refusal(f"Activity in the --aorta mask differs from that of the descending aorta. {_CHECK_THE_MASK}")
    return blood


def _agrees_with_search(blood: ImageBlood, fitted: Study, maps: TrunkMaps) -> bool:
    """A mask that is not plainly the descending aorta may be liver, whose dome would then pass for the heart."""
    found = measure_blood(fitted, maps, None)
    own, other = blood.sample(fitted), found and found.sample(fitted)
    if not (found and own and other):
        return True
    return _compare(own, other, maps, np.hypot(blood.systematic_sd, found.systematic_sd))[1]


def _compare(curve: RegionCurve, other: RegionCurve, maps: TrunkMaps, sd: np.ndarray) -> tuple[float, bool]:
    """One curve's level over another's, and whether both that and their trends agree, given their systematic `sd`."""
    reference = other.activity_bq_ml * curve.expected(maps.unit) / other.expected(maps.unit)
    level = float(curve.activity_bq_ml.sum() / reference.sum())
    trend, noise = curve.trend_per_min(reference)
    return level, bool(max(abs(np.log(level)) / sd[0], abs(trend) / np.hypot(sd[1], noise)) <= _AGREEMENT_SDS)


def _falls(curve: RegionCurve) -> bool:
    trend, error = curve.trend_per_min()
    return trend - 2 * error < -_SLOWEST_FALL_PER_MIN and bool((curve.activity_bq_ml > 0).all())


def _with_heart(blood: ImageBlood, fitted: Study, maps: TrunkMaps | None) -> ImageBlood:
    """The heart's pool joins if it has the aorta's level and trend, within the errors of the two."""
    core = sample_points(fitted, blood.curve.points_mm)
    if maps is None or core is None:
        return blood
    expected = core.expected(maps.unit)
    points_mm = find_heart_pool(maps, fitted.grid, core.points_mm, core.activity_bq_ml.mean() / expected.mean())
    heart = None if points_mm is None else sample_points(fitted, points_mm)
    if heart is None:
        return blood
    sd = np.hypot(blood.systematic_sd if blood.cylinder else _HEART_SD, _HEART_SD)
    level, agrees = _compare(blood.curve, heart, maps, sd)
    if not agrees:
        return replace(blood, aorta_over_heart=level)
    smallness = max(_AMPLE_ML / (len(heart.points_mm) * fitted.grid.voxel_ml), 1) ** 0.7
    heart_sd = _HEART_SD[0] * smallness, _HEART_SD[1] * smallness * max(_AMPLE_MIN / float(np.ptp(heart.time_min)), 1)
    return replace(blood, heart_mm=heart.points_mm, aorta_over_heart=level, heart_sd=heart_sd)
