"""`pgssd demo`: the application on a small simulated study, against the truth."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pgssd.app.cli.run import run_application
from pgssd.app.process import printable
from pgssd.runtime.staging import staged, writing_to
from pgssd.settings import Settings
from pgssd.study.frames import Array
from pgssd.training.evaluation import metrics
from pgssd.training.simulator import Anatomy, Scan, Tissue, add_lesions, random_body, simulate
from pgssd.training.simulator.export import write_simulation

_SEED = 1
_SPACING_MM = (3.3, 3.3, 3.3)
_CHEST_AND_LIVER_MM = (340.0, 580.0)
_LESIONS = 10


def run_demo(output: Path) -> None:
    """Write the study to `dicom/`, its truth to `truth/` and the application's output to `results/`."""
    with staged(output) as folder, writing_to(output):
        print("Simulating 14 passes over a chest and liver, at the paper's noise level.", flush=True)
        rng = np.random.default_rng(_SEED)
        anatomy = add_lesions(random_body(rng, _SPACING_MM, extent_mm=_CHEST_AND_LIVER_MM), rng, _LESIONS)
        write_simulation(simulate(anatomy, Scan(), rng), folder)
    results = output / "results"
    print(printable(f"Running: pgssd run -i {output / 'dicom'} -o {results}"), flush=True)
    run_application(output / "dicom", results, Settings())
    truth = sitk.GetArrayFromImage(sitk.ReadImage(output / "truth" / "ki.nii.gz"))
    print(_comparison(anatomy, truth, _read_map(results / "ki_conventional"), _read_map(results / "ki")))
    print(printable(f"The report is {results / 'report.pdf'}"))


def _read_map(folder: Path) -> Array:
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    return sitk.GetArrayFromImage(sitk.ReadImage(files, sitk.sitkFloat32))


def _comparison(anatomy: Anatomy, truth: Array, conventional: Array, denoised: Array) -> str:
    means = (metrics.lesion_means(ki, anatomy) for ki in (truth, conventional, denoised))
    lines = ["", "Mean Ki in each lesion, in ml/min/ml", "", "   Volume     Truth     Conventional         Denoised"]
    for volume_ml, true, *found in sorted(zip(metrics.lesion_volumes_ml(anatomy), *means, strict=True)):
        lines.append(
            f"{volume_ml:6.1f} ml    {true:.4f}" + "".join(f"     {ki:.4f} {ki / true - 1:+5.0%}" for ki in found)
        )
    body = ~anatomy.mask(Tissue.AIR)
    return "\n".join(
        [
            *lines,
            "",
            f"RMSE of Ki over the body: conventional {metrics.rmse(conventional, truth, body):.5f}, "
            f"denoised {metrics.rmse(denoised, truth, body):.5f}",
            f"Ki gain: {metrics.ki_gain(conventional, denoised, truth, body):.1f}",
            "These data are simulated, with the simulator that trained the network. The truth is the Ki of the",
            "same scan without noise. For research use only.",
        ]
    )
