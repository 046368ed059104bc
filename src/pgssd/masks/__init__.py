"""Masks drawn elsewhere, brought onto a study's grid."""

from pgssd.masks.reader import Region, read_mask, read_regions

__all__ = ["Region", "read_mask", "read_regions"]
