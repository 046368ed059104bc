"""Whether regions lie where the patient was scanned."""

from collections.abc import Sequence

import numpy as np

from pgssd.errors import Refusal
from pgssd.masks.region import Region
from pgssd.study import Study

_OUTSIDE_SHARE = 0.05
_AIR_SHARE = 0.5


def check_placement(regions: Sequence[Region], study: Study) -> list[str]:
    """The warnings about regions that are empty, cut off, or in the air. A mask that is mostly in air is refused."""
    found = [region for region in regions if region.inside.size]
    voxels = np.array([np.count_nonzero(region.inside) for region in found])
    in_air = np.array([np.count_nonzero(region.inside & ~study.survey.body[region.box]) for region in found])
    stray = in_air > _AIR_SHARE * voxels
    if stray.mean() > 0.5:
        raise Refusal(
            f"{in_air.sum() / voxels.sum():.0%} of the mask lies in the air around the patient. Draw it on this "
            "study's PET or CT, and save it with the image's position and orientation."
        )
    warnings = []
    if empty := [str(region.number) for region in regions if not region.inside.size]:
        warnings.append(
            f"These regions of --voi hold no voxel's centre and are not measured: number {', '.join(empty)}. "
            "They are empty, outside the images, or thinner than a voxel."
        )
    if cut := [f"{one.number} ({one.outside_share:.0%})" for one in found if one.outside_share > _OUTSIDE_SHARE]:
        warnings.append(
            f"These regions of --voi lie partly outside the images: number {', '.join(cut)}. Only the part inside is "
            "measured. Check the mask's position."
        )
    if stray.any():
        numbers = ", ".join(str(found[index].number) for index in np.flatnonzero(stray))
        warnings.append(f"These regions of --voi lie mostly in air: number {numbers}. Check the mask's position.")
    return warnings
