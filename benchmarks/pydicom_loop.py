"""The plain loop that the whole job is measured against: read, rescale and rewrite every image.

    python benchmarks/pydicom_loop.py STUDY OUTPUT [STEP]

With a STEP, it takes only one file in so many.
"""

import sys
from pathlib import Path

import numpy as np
import pydicom


def main(study: Path, output: Path, step: int) -> None:
    output.mkdir()
    for index, path in enumerate(list(study.rglob("*.dcm"))[::step]):
        dataset = pydicom.dcmread(path)
        values = dataset.pixel_array.astype(np.float32) * float(dataset.RescaleSlope)
        dataset.RescaleSlope = f"{max(float(values.max()), 1) / 32767:.6g}"
        dataset.PixelData = np.rint(values / float(dataset.RescaleSlope)).astype(np.int16).tobytes()
        dataset.save_as(output / f"{index}.dcm")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 1)
