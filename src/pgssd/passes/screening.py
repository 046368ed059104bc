"""Motion and faults together, since each can hide or mimic the other."""

from pgssd.motion import Motion, correct_motion, measure_motion
from pgssd.passes.check import PassCheck, check_passes
from pgssd.runtime.progress import Progress, silent
from pgssd.study import Study


def screen(study: Study, fitted: Study, progress: Progress = silent, *, correct: bool) -> tuple[Motion, PassCheck]:
    """The study and its fitted passes without a faulty one, in one position if motion is to be `correct`ed."""

    def motion_of(study: Study, fitted: Study) -> Motion:
        return correct_motion(study, fitted, progress) if correct else measure_motion(fitted, study)

    motion = motion_of(study, fitted)
    # Uncorrected motion would be named as a fault of the scanner, and fails the job in any case.
    check = PassCheck() if motion.uncorrected else check_passes(motion.fitted)
    return motion_of(check.sound(study), check.sound(fitted)) if check.left_out else motion, check
