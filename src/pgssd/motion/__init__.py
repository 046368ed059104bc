"""Finding the passes in which the patient lay differently, and moving them back.

>>> motion = correct_motion(study, study.after(20))
>>> motion.corrected
(16, 17, 18, 19)
"""

from pgssd.motion.correction import Motion, correct_motion, measure_motion

__all__ = ["Motion", "correct_motion", "measure_motion"]
