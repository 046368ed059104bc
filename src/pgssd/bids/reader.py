"""From a 4D PET-BIDS image and its sidecars to a study."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pgssd.bids.fields import Fields
from pgssd.bids.images import NiftiFile, UnpackedFrames
from pgssd.bids.layout import Layout
from pgssd.bids.sidecars import entities, read_sidecar
from pgssd.bids.timing import Timing, has_slice_times, read_timing
from pgssd.dicom.options import ReadOptions
from pgssd.errors import Refusal
from pgssd.runtime.progress import Progress, silent
from pgssd.study import Study
from pgssd.study.limits import moving_couch_warnings, require_size
from pgssd.study.origin import Origin
from pgssd.study.tracers import nuclide_in, renaming_warnings, require_own_nuclide, tracer_name

_SCANNER_FIELDS = (
    *("Manufacturer", "ManufacturersModelName", "BodyPart", "AcquisitionMode", "AttenuationCorrection"),
    *("InjectedMass", "InjectedMassUnits", "SpecificRadioactivity", "SpecificRadioactivityUnits"),
    *("ModeOfAdministration", "InfusionRadioactivity", "InfusionSpeed", "InfusionSpeedUnits", "InjectedVolume"),
    *("ReconMethodName", "ReconMethodParameterLabels", "ReconMethodParameterUnits", "ReconMethodParameterValues"),
    *("ReconFilterType", "ReconFilterSize", "TracerRadionuclide"),
)
_DICOM_OPTIONS = ("series", "injection_time", "slice_times", "decay_reference")
_TOTAL_BODY_MM = {"quadra": 1060, "uexplorer": 1940, r"panorama\W*gs": 1480, "pennpet": 1420}
"""The scanners that see a whole body from one bed, by their ManufacturersModelName."""

_LONGEST_BOLUS_S = 300.0


class Reading:
    """An image's header and sidecar, checked in full before any voxel is read."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        for name in _DICOM_OPTIONS:
            if getattr(options, name):
                raise Refusal(
                    f"--{name.replace('_', '-')} describes DICOM, and the input is PET-BIDS. Leave it out, and correct "
                    "the sidecar if that is wrong."
                )
        self.file, self.fields = NiftiFile.open(path), Fields(read_sidecar(path))
        if not self.fields.values:
            raise Refusal(
                "The image has no JSON sidecar, which gives its times, unit and tracer. Put one of the same name "
                "beside it, as sub-01_pet.json is for sub-01_pet.nii.gz."
            )
        *shape, self.passes = self.file.shape
        self.layout = Layout.of_file(tuple(shape), self.file.affine, keep_slices=has_slice_times(self.fields))
        require_size(self.passes, self.layout.grid.shape)
        self.name = options.given_tracer or self.fields.text("TracerName")
        self.half_life_min = self._half_life_min()
        self.bq_ml_per_unit, self.injection = self.fields.bq_ml_per_unit, self.fields.injection
        self.timing: Timing = read_timing(self.fields, self.layout, self.passes, self.half_life_min)
        self.pass_numbers = self._pass_numbers()

    def _half_life_min(self) -> float:
        if nuclide := nuclide_in(self.fields.text("TracerRadionuclide")):
            return nuclide.half_life_min
        if "RadionuclideHalfLife" in self.fields:
            half_life_s = self.fields.number("RadionuclideHalfLife", "the nuclide's half-life in seconds")
            if half_life_s > 0:
                return half_life_s / 60
        if "TracerRadionuclide" not in self.fields and (nuclide := nuclide_in(self.name)):
            return nuclide.half_life_min
        raise Refusal(
            'TracerRadionuclide in the sidecar is missing or unknown. Give it, as "F18" or "Ga68", or add '
            "RadionuclideHalfLife in seconds."
        )

    def _pass_numbers(self) -> tuple[int, ...]:
        """Frames that pgssd wrote keep the numbers that they had."""
        if "PassNumbers" not in self.fields:
            return tuple(range(1, self.passes + 1))
        numbers = self.fields.per_frame("PassNumbers", "the number of each frame's pass", self.passes)
        if (numbers % 1).any() or (np.diff(numbers, prepend=0) < 1).any():
            raise Refusal("PassNumbers in the sidecar are not whole numbers that rise. Correct or remove them.")
        return tuple(map(int, numbers))

    def require_dynamic(self) -> None:
        if self.passes == 1:
            raise Refusal(
                "The PET is static: the image has one frame, and a Patlak fit needs several. Give all frames."
            )
        if not self.name:
            raise Refusal("The sidecar has no TracerName. Add it, or name the tracer with --tracer.")
        require_own_nuclide(self.name, self.half_life_min)

    def study(self, progress: Progress = silent) -> Study:
        dose_bq, weight_kg, tracer = self.fields.dose_bq, self.fields.weight_kg, tracer_name(self.name)
        frames = UnpackedFrames(self.file, self.layout, self.timing.factors * self.bq_ml_per_unit, progress)
        origin = Origin(
            "PET-BIDS",
            path=self.file.path,
            patient=entities(self.file.path).get("sub", ""),
            injection=self.injection,
            dose_bq=dose_bq,
            infused=self._is_infusion(),
            notes=tuple(self._notes()),
            warnings=(*renaming_warnings(self.fields.text("TracerName"), tracer), *self._warnings(frames)),
            identity=identity_of(self.file.path),
            scanner=self._scanner(),
            layout=self.layout,
        )
        return Study(
            frames,
            self.layout.grid,
            self.timing.start_min,
            self.timing.duration_min,
            self.pass_numbers,
            half_life_min=self.half_life_min,
            suv_per_bq_ml=dose_bq and weight_kg and 1000 * weight_kg / dose_bq,
            tracer=tracer,
            origin=origin,
        )

    def _since_injection_s(self, name: str) -> float:
        value = self.fields.values.get(name)
        return value - self.fields.injection_s if isinstance(value, int | float) else 0.0

    def _is_infusion(self) -> bool:
        named = "infus" in self.fields.text("ModeOfAdministration").lower()
        return named or self._since_injection_s("InjectionEnd") > _LONGEST_BOLUS_S

    def _scanner(self) -> dict[str, Any]:
        copied = {name: self.fields.values[name] for name in _SCANNER_FIELDS if name in self.fields}
        times = ("InfusionStart", "InjectionEnd")
        return copied | {name: self._since_injection_s(name) for name in times if name in self.fields}

    def _notes(self) -> Iterator[str]:
        if not self.fields.dose_bq:
            yield (
                "There is no SUV: it needs InjectedRadioactivity in the sidecar, as a number, with "
                'InjectedRadioactivityUnits such as "MBq" or "mCi".'
            )
        if not self.fields.weight_kg:
            yield "There is no SUV: it needs BodyWeight in the sidecar, as a number in kg or in BodyWeightUnits."
        if self.timing.reference_min is None:
            yield "The images were not corrected for decay, and are corrected to the injection."

    def _warnings(self, frames: UnpackedFrames) -> Iterator[str]:
        fields, grid = self.fields, self.layout.grid
        model = fields.text("ManufacturersModelName").lower()
        bed_mm = next((mm for name, mm in _TOTAL_BODY_MM.items() if re.search(name, model)), None)
        whole_body = "FrameTimingNote" in fields or re.search(r"whole\W*body", fields.text("BodyPart"), re.IGNORECASE)
        if not has_slice_times(fields):
            remedy = "Give the DICOM series, or add SliceFrameTimesStart and SliceFrameDuration to the sidecar."
            yield from moving_couch_warnings(grid, remedy, bed_mm=bed_mm, whole_body=bool(whole_body))
        if "Frames, denoised with" in fields.text("Description"):
            yield "These frames were denoised before, so no map is conventional and the standard errors are too low."
        if frames.incomplete:
            yield f"{frames.incomplete:,} voxels are NaN in some of the frames. They are 0 in every frame and map."


def identity_of(image: Path) -> dict[str, str]:
    """The digests of an image and of the fields that apply to it."""
    fields = json.dumps(read_sidecar(image), sort_keys=True).encode()
    with image.open("rb") as file:
        image_sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return {"image_sha256": image_sha256, "sidecar_sha256": hashlib.sha256(fields).hexdigest()}


def read_image(path: Path, options: ReadOptions, progress: Progress = silent) -> Study:
    """The dynamic study in a NIfTI file. Its pixels stay on disk until asked for."""
    reading = Reading(path, options)
    reading.require_dynamic()
    return reading.study(progress)
