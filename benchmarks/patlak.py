"""The Patlak fit of 14 passes of 300 x 200 x 200 in memory, beside nifti-dynamic's.

    python -m venv PEER && PEER/bin/pip install nifti-dynamic==0.3.1
    python benchmarks/patlak.py PEER/bin/python

Each gets the frames in its own layout, and imports do not count. pgssd's time includes finding the weights and a
design matrix for each slice; nifti-dynamic has no weights and one design. Both must recover the Ki of the frames.
"""

import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

SHAPE, ROUNDS = (300, 200, 200), 3
TIME_MIN = np.r_[0, 22.5 + 5 * np.arange(14), 90]
PLASMA_BQ_ML = 8000 - 60 * TIME_MIN
"""A straight line, which both integrate exactly."""

Volume = NDArray[np.float32]


def with_pgssd(frames: Volume) -> Callable[[], Volume]:
    from pgssd.kinetics.input_function import InputFunction
    from pgssd.kinetics.patlak import Patlak, fit_maps
    from pgssd.study import Study
    from pgssd.study.frames import ArrayFrames
    from pgssd.study.grid import Grid

    start_min = np.tile(TIME_MIN[1:-1, None] - 2.5, SHAPE[0])

    def fit() -> Volume:
        study = Study(
            ArrayFrames(frames), Grid(SHAPE, (4, 4, 4)), start_min, np.full_like(start_min, 5), tuple(range(1, 15))
        )
        return fit_maps(study.frames, Patlak.for_study(study, InputFunction(TIME_MIN, PLASMA_BQ_ML))).ki_per_min

    return fit


def with_nifti_dynamic(frames: Volume) -> Callable[[], Volume]:
    import nibabel
    from nifti_dynamic.patlak import voxel_patlak

    image = nibabel.Nifti1Image(frames.T, np.eye(4))
    times_s, plasma = TIME_MIN[:-1] * 60, PLASMA_BQ_ML[:-1]
    return lambda: np.asarray(voxel_patlak(image, plasma, times_s, n_frames_linear_regression=14)[0].dataobj).T


def time_fit(prepare: Callable[[Volume], Callable[[], Volume]]) -> float:
    ki = np.random.default_rng(0).random(SHAPE, np.float32) * 0.03
    times, plasma = TIME_MIN[1:-1], PLASMA_BQ_ML[1:-1]
    integrals = (PLASMA_BQ_ML[0] + plasma) / 2 * times
    fit = prepare(
        np.stack([ki * area + 0.3 * now for area, now in zip(integrals.tolist(), plasma.tolist(), strict=True)])
    )
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        found = fit()
        seconds.append(time.perf_counter() - start)
        np.testing.assert_allclose(found[::10], ki[::10], atol=1e-5)
    return min(seconds)


def main(peer_python: str) -> None:
    peer, own = float(subprocess.check_output([peer_python, __file__, "--peer"])), time_fit(with_pgssd)
    print(f"The best of {ROUNDS} rounds: pgssd {own:.3f} s, nifti-dynamic {peer:.2f} s, {peer / own:.1f} times as long")


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        print(time_fit(with_nifti_dynamic))
    else:
        main(sys.argv[1])
