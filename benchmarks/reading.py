"""Reading the reference study, beside dcm2niix, SimpleITK and a pydicom loop.

    python benchmarks/reading.py FOLDER

Each reader is a process of its own, timed from its start to its exit, so imports count. Each reads every pixel and
rescales it to float32, and the Python ones print the sum as proof. None keeps more than a pass in memory, but for
dcm2niix, which also cannot help writing a file. The file names tell SimpleITK the passes, which it cannot find.
"""

import shutil
import sys
from itertools import groupby
from pathlib import Path

from studies import study
from usage import measure, prepare

ROUNDS = 2


def with_pgssd(source: Path) -> float:
    from pgssd.dicom.reader import read_study
    from pgssd.runtime.threads import in_threads

    frames = read_study(source).frames
    return sum(in_threads(lambda at: float(frames.block(slice(at, at + 1)).sum()), range(frames.shape[1])))


def with_pydicom(source: Path) -> float:
    import numpy as np
    import pydicom

    images = map(pydicom.dcmread, source.glob("*.dcm"))
    return sum(float((image.pixel_array.astype(np.float32) * float(image.RescaleSlope)).sum()) for image in images)


def with_simpleitk(source: Path) -> float:
    import SimpleITK as sitk

    total = 0.0
    for _, paths in groupby(sorted(source.glob("*.dcm")), lambda path: path.name.split("_")[1]):
        volume = sitk.ReadImage(list(map(str, paths)), sitk.sitkFloat32)
        total += float(sitk.GetArrayViewFromImage(volume).sum())
    return total


READERS = {"pgssd": with_pgssd, "pydicom loop": with_pydicom, "SimpleITK": with_simpleitk}


def main(folder: Path) -> None:
    source, output, seconds = study(folder, "reference"), folder / "output", {}
    commands = {name: (sys.executable, __file__, source, name) for name in READERS}
    commands["dcm2niix"] = ("dcm2niix", "-z", "n", "-b", "n", "-o", output, source)
    for name, command in commands.items():
        usages = []
        for _ in range(ROUNDS):
            prepare(source, output)
            output.mkdir()
            usages.append(measure(*command))
        seconds[name] = min(usages).seconds
        print(f"{name:14}{min(usages)}  {min(usages).output.splitlines()[-1] * (name in READERS)}", flush=True)
    shutil.rmtree(output)
    own = seconds.pop("pgssd")
    print(f"The better of {ROUNDS} rounds each. pgssd is {min(seconds.values()) / own:.1f} times as fast as the next.")
    print("Its sum is larger, since it also corrects for the decay from the injection to the series' start.")


if __name__ == "__main__":
    if sys.argv[2:]:
        print(f"sum {READERS[sys.argv[2]](Path(sys.argv[1])):.5g}")
    else:
        main(Path(sys.argv[1]))
