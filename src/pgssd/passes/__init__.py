"""Finding passes and beds that do not belong with the others.

>>> check = check_passes(study.after(20))
>>> check.left_out
(14,)
>>> fitted = check.sound(study.after(20))
"""

from pgssd.passes.check import PassCheck, check_passes
from pgssd.passes.screening import screen

__all__ = ["PassCheck", "check_passes", "screen"]
