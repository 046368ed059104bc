"""How far Ki may be from the Ki of noise-free frames, and where the Patlak model does not hold."""

from pgssd.study.body_map import BodyMap
from pgssd.uncertainty.maps import Uncertainty, ki_uncertainty
from pgssd.uncertainty.region_error import RegionError

__all__ = ["BodyMap", "RegionError", "Uncertainty", "ki_uncertainty"]
