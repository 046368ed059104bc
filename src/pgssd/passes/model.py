"""Whether the body as a whole follows the Patlak model with a given input function."""

from collections.abc import Sequence

import numpy as np

from pgssd.kinetics.input_function import InputFunction
from pgssd.passes.curves import Curves, Values
from pgssd.study import Study

_STANDARD_ERRORS = 3.0


def lack_of_fit(study: Study, layers: Sequence[Curves], function: InputFunction) -> Values:
    """Each pass's relative distance from the Patlak fit of each layer, averaged, less what noise can explain."""
    design = np.stack(function.frame_means(study.start_min, study.duration_min), axis=-1)
    residuals = []
    for layer in layers:
        columns, level = design[:, layer.slices].mean(axis=1), layer.activity[0]
        # The scatter of single blood samples, a few percent in real curves, says nothing of the images.
        log_time = np.log(layer.time_min)
        columns[:, 1] = np.exp(np.polyval(np.polyfit(log_time, np.log(columns[:, 1].clip(1e-9)), 2), log_time))
        residuals.append(level - columns @ np.linalg.lstsq(columns, level)[0])
    mean = np.average(residuals, axis=0, weights=[layer.weight for layer in layers])
    return np.sign(mean) * (np.abs(mean) - _STANDARD_ERRORS * np.sqrt(Curves.joined(layers).variance[0])).clip(0)
