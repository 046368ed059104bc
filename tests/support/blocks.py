"""Noise-free studies of a few blocks of tissue, and the public data."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from pgssd.kinetics.blood.files import write_blood
from pgssd.kinetics.blood.samples import BloodSamples
from pgssd.kinetics.input_function import feng
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid
from pgssd.volumes import to_image

GRID = Grid((6, 16, 16), (4.0, 4.0, 4.0), (-30.0, -30.0, 100.0))
AORTA, LESION = np.s_[:, 2:7, 2:7], np.s_[:, 10:14, 10:14]
KI = 0.03
PLASMA = feng(amplitudes=(700, 26, 21), rates_per_min=(3.5, 0.15, 0.012), delay_min=0.3).scaled(500)
"""A patient who differs from the population."""
SAMPLE_MIN = np.r_[np.arange(0, 24) / 12, 2, 2.5, 3, 4, 5, 7, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90]


def block_study(plasma=PLASMA, starts_min=tuple(range(20, 90, 5)), duration_min=1.0, sweep_min=4.0):
    """A lesion and an aorta in muscle. Each pass takes `sweep_min` to reach its last slice."""
    start = np.array(starts_min, float)[:, None] + np.linspace(0, sweep_min, GRID.shape[0])
    duration = np.zeros_like(start) + np.reshape(duration_min, (-1, 1))
    integral, curve = (part[..., None, None] for part in plasma.frame_means(start, duration))
    frames = np.zeros((len(start), *GRID.shape), np.float32)
    frames[:] = 0.002 * integral + 0.15 * curve
    frames[:, *LESION] = KI * integral + 0.4 * curve
    frames[:, *AORTA] = curve / 1.1
    return Study(ArrayFrames(frames), GRID, start, duration, tuple(range(1, len(start) + 1)))


def lesion_ki(study, function):
    return float(fit_maps(study.frames, Patlak.for_study(study, function)).ki_per_min[LESION].mean())


def mask_file(folder, region=AORTA):
    mask = np.zeros(GRID.shape, bool)
    mask[region] = True
    sitk.WriteImage(to_image(mask, GRID), folder / "mask.nii.gz")
    return folder / "mask.nii.gz"


def blood_file(path, time_min=SAMPLE_MIN, *, plasma=PLASMA, factor=1.0, shift_min=0.0):
    time_min = np.asarray(time_min, float)
    write_blood(path, BloodSamples(time_min + shift_min, plasma.at(time_min) * factor))
    return path


def public_data(name):
    path = Path(__file__).resolve().parents[3] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"The public test data are absent: ../shared/data/{name}")
    return path
