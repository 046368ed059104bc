"""The studies that the benchmarks share. Each is made once, as a folder of FOLDER.

python benchmarks/studies.py FOLDER NAME...
"""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Variant:
    """The reference study's body and kinetics, scanned in another way, with new noise.

    `steps` are the reference's slices and pixels per voxel. A `hospital` export has a series per pass, JPEG-LS, noise
    in the air, no blood file, and a patient who moves before the last two passes.
    """

    passes: int
    slices: slice
    matrix: int = 400
    steps: tuple[int, int] = (1, 1)
    hospital: bool = False


SHAPE, SPACING_MM = (700, 400, 400), (2.03, 2.04, 2.04)
VARIANTS = {
    "tenth": Variant(14, slice(430, 500)),
    "total-body": Variant(60, slice(0, 700)),
    "many-files": Variant(140, slice(0, 700), 128, (1, 3)),
    "small": Variant(8, slice(380, 560), 168, (2, 2)),
    "hospital": Variant(17, slice(0, 700), 220, (2, 2), hospital=True),
}


def study(folder: Path, name: str) -> Path:
    """`reference` or one of the variants. It is made in another process, which keeps this one small."""
    if not (folder / name).exists():
        subprocess.run([sys.executable, __file__, folder, name], check=True)
    return folder / name


def _write_reference(target: Path) -> None:
    from dataclasses import replace

    import numpy as np
    from synthesis import Padded

    from pgssd.dicom.export import export_study
    from pgssd.kinetics.blood.files import write_blood
    from pgssd.training.simulator import Scan, add_lesions, random_body, simulate
    from pgssd.training.simulator.anatomy import centred_grid

    rng = np.random.default_rng(8)
    body = random_body(rng, SPACING_MM, extent_mm=(-10, 1600))
    body = replace(
        body, labels=body.labels[-SHAPE[0] :], grid=replace(body.grid, shape=(SHAPE[0], *body.grid.shape[1:]))
    )
    simulation = simulate(add_lesions(body, rng, 30), Scan(), rng)
    print(f"The body has {np.count_nonzero(body.labels) / 1e6:.1f} million voxels.")
    frames = Padded(simulation.study.frames, SHAPE[1])
    export_study(replace(simulation.study, frames=frames, grid=centred_grid(SHAPE, SPACING_MM)), target)
    write_blood(target / "blood.csv", simulation.input_function)


def _write_variant(variant: Variant, reference: Path, target: Path) -> None:
    import pydicom
    from synthesis import rescan

    from pgssd.dicom.export import export_study

    scanned = rescan(reference, variant.passes, variant.slices, variant.matrix, variant.steps, variant.hospital)
    export_study(scanned, target, layout="per_pass" if variant.hospital else "dynamic")
    if not variant.hospital:
        shutil.copy(reference / "blood.csv", target)
        return
    for path in target.iterdir():
        image = pydicom.dcmread(path)
        image.compress(pydicom.uid.JPEGLSLossless)
        image.save_as(path)


def main(folder: Path, names: list[str]) -> None:
    for name in names:
        if not (folder / name).exists():
            shutil.rmtree(partial := folder / f"{name}.partial", ignore_errors=True)
            if name == "reference":
                _write_reference(partial)
            else:
                _write_variant(VARIANTS[name], study(folder, "reference"), partial)
            partial.rename(folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
