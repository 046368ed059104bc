"""A simulation as files."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pgssd.dicom.export import export_study
from pgssd.kinetics.blood.files import write_blood
from pgssd.kinetics.patlak import Patlak, fit_maps
from pgssd.training.simulator.simulation import Simulation
from pgssd.training.simulator.tissues import FIRST_LESION, Tissue
from pgssd.volumes import to_image


def write_simulation(simulation: Simulation, folder: Path) -> None:
    """Write `dicom/` with its `blood.csv`, and `truth/`: the noise-free fit after 20 min, the labels and the aorta."""
    export_study(simulation.study, folder / "dicom")
    write_blood(folder / "dicom" / "blood.csv", simulation.input_function)
    truth, anatomy = simulation.truth.after(), simulation.anatomy
    maps = fit_maps(truth.frames, Patlak.for_study(truth, simulation.input_function))
    volumes: dict[str, np.ndarray] = {
        "ki": maps.ki_per_min,
        "intercept": maps.intercept,
        "labels": anatomy.labels,
        "aorta": anatomy.mask(Tissue.AORTA).astype(np.uint8),
    }
    (folder / "truth").mkdir()
    for name, volume in volumes.items():
        sitk.WriteImage(to_image(volume, truth.grid), folder / "truth" / f"{name}.nii.gz")
    labels = {int(tissue): tissue.name.lower() for tissue in Tissue}
    labels |= {FIRST_LESION + index: f"lesion {index + 1}" for index in range(anatomy.lesion_count)}
    record = {"format_version": 1, "scan": asdict(simulation.scan), "labels": labels}
    (folder / "truth" / "simulation.json").write_text(json.dumps(record, indent=2))
