"""Finding the descending aorta in the PET frames."""

from pgssd.kinetics.aorta import Points
from pgssd.study import Study


def find_aorta(study: Study) -> Points | None:
    return None
