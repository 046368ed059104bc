"""How far Ki may be from the Ki of noise-free frames, and where the Patlak model does not hold."""

from pgssd.uncertainty.body_map import BodyMap
from pgssd.uncertainty.maps import RegionError, Uncertainty, ki_uncertainty

__all__ = ["BodyMap", "RegionError", "Uncertainty", "ki_uncertainty"]
