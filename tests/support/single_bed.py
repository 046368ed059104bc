"""The analytic phantom on one bed, in each format. Nothing here uses the product's writers."""

import json
from dataclasses import dataclass
from functools import cached_property

import nibabel
import numpy as np
from pydicom.uid import generate_uid

from support import analytic_study as truth

START_MIN = np.array([10.0, 20, 30, 40, 50, 60])
DURATION_MIN = np.full(6, 10.0)
BLOOD_MIN = np.concatenate([np.arange(0, 3, 0.05), np.arange(3, 20, 0.5), np.arange(20, 73, 2.0)])
AFFINE = np.array([[-4.0, 0, 0, 60], [0, -4, 0, 50], [0, 0, 4, -200], [0, 0, 0, 1]])
"""Where `analytic_study` puts its images."""


@dataclass(frozen=True)
class Phantom:
    """The parent's curve is that of `analytic_study`. With metabolites, total plasma lies above it."""

    tracer: str = "FDG"
    nuclide: str = "F18"
    half_life_min: float = 109.77
    metabolised_per_min: float = 0.0

    def parent_fraction(self, time_min):
        return np.exp(-self.metabolised_per_min * time_min)

    @cached_property
    def _instants(self):
        minutes = START_MIN[:, None] + DURATION_MIN[:, None] * (np.arange(200) + 0.5) / 200
        return minutes, 2 ** (-minutes / self.half_life_min)

    @property
    def mean_decay(self):
        return self._instants[1].mean(axis=1)

    @cached_property
    def frames(self):
        """Bq/ml at injection, with axes (pass, slice, row, column)."""
        minutes, decay = self._instants
        trapped, free = (np.average(curve(minutes), 1, decay) for curve in (truth._integral, truth.plasma_bq_ml))
        return np.multiply.outer(trapped, truth.KI) + np.multiply.outer(free, truth.INTERCEPT)

    @property
    def arrays(self):
        """The keywords of `pgssd.analyse`."""
        times = {"start_min": START_MIN, "duration_min": DURATION_MIN, "spacing_mm": (4, 4, 4)}
        return times | {"plasma_min": BLOOD_MIN, "plasma_bq_ml": truth.plasma_bq_ml(BLOOD_MIN), "tracer": self.tracer}

    def sidecar(self, injection_s=0.0, reference_s=0.0):
        return {
            "Units": "Bq/mL",
            "TracerName": self.tracer,
            "TracerRadionuclide": self.nuclide,
            "InjectedRadioactivity": 250,
            "InjectedRadioactivityUnits": "MBq",
            "TimeZero": "10:30:00",
            "ScanStart": injection_s + 60 * START_MIN[0],
            "InjectionStart": injection_s,
            "FrameTimesStart": (injection_s + 60 * START_MIN).tolist(),
            "FrameDuration": (60 * DURATION_MIN).tolist(),
            "ImageDecayCorrected": True,
            "ImageDecayCorrectionTime": reference_s,
        }

    def write_bids(self, folder, name="sub-01", *, injection_s=0.0, reference_s=0.0, scale=1.0, **fields):
        """The image's path. A field that is None is left out, and `scale` may have a value per frame."""
        folder.mkdir(parents=True, exist_ok=True)
        values = self.frames.T * scale * 2 ** ((injection_s - reference_s) / 60 / self.half_life_min)
        nibabel.Nifti1Image(values.astype(np.float32), AFFINE).to_filename(folder / f"{name}_pet.nii.gz")
        sidecar = self.sidecar(injection_s, reference_s) | fields
        (folder / f"{name}_pet.json").write_text(json.dumps({k: v for k, v in sidecar.items() if v is not None}))
        self.write_blood(folder, name, injection_s)
        return folder / f"{name}_pet.nii.gz"

    def write_blood(self, folder, name="sub-01", injection_s=0.0):
        """PET-BIDS blood, which is corrected for decay to TimeZero."""
        fraction = self.parent_fraction(BLOOD_MIN)
        plasma = truth.plasma_bq_ml(BLOOD_MIN) / fraction * 2 ** (injection_s / 60 / self.half_life_min)
        columns = {"time": injection_s + 60 * BLOOD_MIN, "plasma_radioactivity": plasma / 1000}
        columns |= {"metabolite_parent_fraction": fraction} if self.metabolised_per_min else {}
        stem = folder / f"{name}_recording-manual_blood"
        table = np.column_stack(list(columns.values()))
        np.savetxt(f"{stem}.tsv", table, fmt="%.7g", delimiter="\t", header="\t".join(columns), comments="")
        sidecar = {"PlasmaAvail": True, "WholeBloodAvail": False, "MetaboliteAvail": bool(self.metabolised_per_min)}
        sidecar |= {"time": {"Units": "s"}, "plasma_radioactivity": {"Units": "kBq/mL"}}
        stem.with_suffix(".json").write_text(json.dumps(sidecar))

    def write_dicom(self, folder, dose=250e6):
        """A series per pass, corrected to its own start."""
        folder.mkdir(parents=True)
        study_uid, frame_uid = generate_uid(), generate_uid()
        for number, (start, frame) in enumerate(zip(START_MIN, self.frames, strict=True)):
            series_uid, decay = generate_uid(), 2 ** (-start / self.half_life_min)
            for index, activity in enumerate(frame):
                image = truth._image(activity * decay, index, start, start)
                image.StudyInstanceUID, image.FrameOfReferenceUID = study_uid, frame_uid
                image.SeriesInstanceUID, image.SeriesNumber = series_uid, number + 1
                image.ActualFrameDuration = round(DURATION_MIN[number] * 60_000)
                image.FrameReferenceTime = image.ActualFrameDuration // 2
                image.DecayFactor = f"{decay / self.mean_decay[number]:.6f}"
                tracer = image.RadiopharmaceuticalInformationSequence[0]
                tracer.Radiopharmaceutical, tracer.RadionuclideTotalDose = self.tracer, dose
                tracer.RadionuclideHalfLife = f"{self.half_life_min * 60:.1f}"
                image.save_as(folder / f"{number}-{index}.dcm", enforce_file_format=True)
        self.write_blood(folder)
        return folder


FDG = Phantom()
PSMA = Phantom("68Ga-PSMA-11", "Ga68", 67.71, metabolised_per_min=0.008)


def read_map(output, name="ki"):
    """With axes (slice, row, column), from results on the grid of `AFFINE`."""
    image = nibabel.load(output / "nifti" / f"{name}.nii.gz")
    np.testing.assert_allclose(image.affine, AFFINE, atol=1e-4)
    return image.get_fdata().T
