"""Time and peak memory of `pgssd run` on a study of the paper's size, beside a plain pydicom loop.

    python benchmarks/full_study.py FOLDER

FOLDER needs about 7 GB. The simulated study is kept there for the next run.
"""

import json
import os
import shutil
import sys
import time
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

SHAPE = (700, 400, 400)
SPACING_MM = (2.03, 2.04, 2.04)


def write_study(folder: Path) -> None:
    import numpy as np

    from pgssd.dicom.export import export_study
    from pgssd.frames import ALL, Array, Frames
    from pgssd.kinetics.blood import write_blood
    from pgssd.training.simulator import Scan, add_lesions, random_body, simulate
    from pgssd.training.simulator.anatomy import centred_grid

    @dataclass(frozen=True)
    class Padded(Frames):
        base: Frames

        @property
        def shape(self) -> tuple[int, ...]:
            return (self.base.shape[0], *SHAPE)

        def image(self, pass_index: int, slice_index: int, rows: slice = ALL, columns: slice = ALL) -> Array:
            image = self.base.image(pass_index, slice_index)
            spare = np.subtract(SHAPE[1:], image.shape)
            return np.pad(image, np.transpose([spare // 2, spare - spare // 2]))[rows, columns]

    rng = np.random.default_rng(8)
    body = random_body(rng, SPACING_MM, extent_mm=(-10, 1600))
    body = replace(
        body, labels=body.labels[-SHAPE[0] :], grid=replace(body.grid, shape=(SHAPE[0], *body.grid.shape[1:]))
    )
    simulation = simulate(add_lesions(body, rng, 30), Scan(), rng)
    print(f"The body has {np.count_nonzero(body.labels) / 1e6:.1f} million voxels.")
    export_study(
        replace(simulation.study, frames=Padded(simulation.study.frames), grid=centred_grid(SHAPE, SPACING_MM)), folder
    )
    write_blood(folder / "blood.csv", simulation.input_function)


def pydicom_loop(study: Path, output: Path) -> float:
    """Read, rescale and rewrite every image, and return the seconds taken."""
    import numpy as np
    import pydicom

    output.mkdir()
    start = time.perf_counter()
    for index, path in enumerate(study.rglob("*.dcm")):
        dataset = pydicom.dcmread(path)
        values = dataset.pixel_array.astype(np.float32) * float(dataset.RescaleSlope)
        dataset.RescaleSlope = f"{max(float(values.max()), 1) / 32767:.6g}"
        dataset.PixelData = np.rint(values / float(dataset.RescaleSlope)).astype(np.int16).tobytes()
        dataset.save_as(output / f"{index}.dcm")
    return time.perf_counter() - start


def main(folder: Path) -> None:
    study, output = folder / "study", folder / "output"
    if not (study / "blood.csv").exists():
        # In a process of its own, since a child's peak memory starts from its parent's.
        writer = get_context("spawn").Process(target=write_study, args=(study,))
        writer.start()
        writer.join()
    shutil.rmtree(output, ignore_errors=True)
    program, start = str(Path(sys.executable).with_name("pgssd")), time.perf_counter()
    _, status, usage = os.wait4(os.spawnl(os.P_NOWAIT, program, program, "run", "-i", study, "-o", output), 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("pgssd run failed.")
    print(json.loads((output / "result.json").read_text())["seconds"])
    shutil.rmtree(output)
    peer = pydicom_loop(study, output)
    shutil.rmtree(output)
    print(f"pgssd run: {seconds:.1f} s, peak memory {usage.ru_maxrss / 2**20:.2f} GiB")
    print(f"pydicom loop: {peer:.1f} s; ratio {seconds / peer:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
