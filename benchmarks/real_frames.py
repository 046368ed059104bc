"""The whole job on two public sets of measured frames, each wrapped as PET-BIDS.

    python benchmarks/real_frames.py real_frames.tar.xz FOLDER [DENOISER ...]

Neither set has blood, and the brain has no times, so both get a made-up input. Their Ki means nothing. Their noise is
real, and the gain that the job measures on them is the point.
"""

import argparse
import json
import shutil
import tarfile
from pathlib import Path

import nibabel
import numpy as np

import pgssd
from pgssd.kinetics.blood.files import write_blood
from pgssd.kinetics.input_function import InputFunction, feng

SLICE_MM = 2.0
"""The slice's pixel size is not stated. A head fills 95 pixels of about this size."""


def write(root, name, frames, affine, start_min, duration_min, plasma, tracer):
    """`frames` has NIfTI's axes, with time last."""
    folder = root / f"sub-{name}" / "pet"
    folder.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(frames.astype(np.float32), affine)
    image.header.set_xyzt_units("mm", "sec")
    image.to_filename(folder / f"sub-{name}_pet.nii.gz")
    sidecar = {
        "Units": "Bq/mL",
        "TracerName": tracer,
        "TracerRadionuclide": "F18",
        "TimeZero": "12:00:00",
        "InjectionStart": 0,
        "FrameTimesStart": (60 * start_min).tolist(),
        "FrameDuration": (60 * duration_min).tolist(),
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": 0,
    }
    (folder / f"sub-{name}_pet.json").write_text(json.dumps(sidecar))
    write_blood(folder / "blood.csv", plasma)
    return folder.parent


def wrap_brain(data, root, name="brain", slices=slice(None)):
    """Twelve scans of one brain, each scaled to one mean, as frames of 4 min that follow a tissue's Patlak line."""
    image = nibabel.load(data / "repeated_brain" / "scans.nii.gz")
    scans = image.get_fdata()
    start_min, duration_min, plasma = 20 + 4.0 * np.arange(12), np.full(12, 4.0), feng().scaled(400)
    integral, free = plasma.frame_means(start_min, duration_min)
    curve = 0.025 * integral + 0.6 * free
    frames = scans / scans[scans.mean(axis=3) > 0.5 * scans.mean()].mean(axis=0) * curve
    return write(root, name, frames[:, :, slices], image.affine, start_min, duration_min, plasma, "FDG")


def wrap_slice(data, root, name, slices, *, on_the_line=False):
    """One slice of a reversible tracer. Its reference region's curve stands in for plasma.

    `on_the_line` scales each late frame so that the slice's mean follows a Patlak line.
    """
    with np.load(data / "dynamic_slice" / "slice.npz") as stored:
        frames, start_min, duration_min, reference = (
            stored[key] for key in ("frames", "start_min", "duration_min", "reference_curve")
        )
    end_min = start_min[-1] + duration_min[-1]
    time_min = np.concatenate([[0], start_min + duration_min / 2, [end_min]])
    plasma = InputFunction(time_min, np.concatenate([[0], reference.clip(0), reference[-1:]]))
    if on_the_line:
        late, means = start_min >= 20, frames.mean(axis=(1, 2))
        design = np.transpose(plasma.frame_means(start_min[late], duration_min[late]))
        frames[late] *= (design @ np.linalg.lstsq(design, means[late])[0] / means[late])[:, None, None]
    volume = np.repeat(frames.T[:, :, None], slices, axis=2)
    affine = np.diag([-SLICE_MM, -SLICE_MM, SLICE_MM, 1])
    return write(root, name, volume, affine, start_min, duration_min, plasma, "unnamed")


def wrap(archive, folder):
    """Each set's folder."""
    with tarfile.open(archive) as packed:
        packed.extractall(folder / "unpacked", filter="data")
    data, root = folder / "unpacked" / "real_frames", folder / "bids"
    return {
        "repeated_brain": wrap_brain(data, root),
        "repeated_brain, its middle slice": wrap_brain(data, root, "middle", slice(13, 14)),
        "dynamic_slice": wrap_slice(data, root, "slice", 1),
        "dynamic_slice, 8 times": wrap_slice(data, root, "slice8", 8),
        "dynamic_slice, scaled onto a Patlak line": wrap_slice(data, root, "line", 1, on_the_line=True),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("denoisers", nargs="*", default=["pgssd", "nlm", "hypr"])
    arguments = parser.parse_args()
    for name, study in wrap(arguments.archive, arguments.folder).items():
        for denoiser in arguments.denoisers:
            output = arguments.folder / "results" / f"{study.name}-{denoiser}"
            shutil.rmtree(output, ignore_errors=True)
            record = pgssd.run(study, output, pgssd.Settings(denoiser=denoiser))
            check = record["self_check"]
            gain = check["ki_gain_unknown"] or "Ki gain {:.2f} ({:.2f} to {:.2f})".format(
                check["ki_gain"], *check["ki_gain_interval"]
            )
            print(f"{name}, {denoiser}: {record['verdict']}, {gain}", flush=True)
            for reason in record["failures"] + record["warnings"]:
                print(f"    {reason}")


if __name__ == "__main__":
    main()
