"""Masks drawn elsewhere, brought onto a study's grid."""

from pgssd.masks.placement import check_placement
from pgssd.masks.reader import read_mask, read_regions
from pgssd.masks.region import Region

__all__ = ["Region", "check_placement", "read_mask", "read_regions"]
