"""The study type, with its frames, grid and body. It knows no file format."""

from pgssd.study.study import DEFAULT_T_STAR_MIN, MIN_PASSES, TYPICAL_SUV_PER_BQ_ML, Study, Survey
from pgssd.study.tracers import F18_HALF_LIFE_MIN

__all__ = ["DEFAULT_T_STAR_MIN", "F18_HALF_LIFE_MIN", "MIN_PASSES", "TYPICAL_SUV_PER_BQ_ML", "Study", "Survey"]
