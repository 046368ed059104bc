"""Small studies of different patients, whose right Ki differs, so that a mix of images or of blood shows."""

from collections import defaultdict

import numpy as np
import pydicom

from support import analytic_study as truth

SLICES = np.s_[16:22]
"""They hold the lesion."""

_SLICE_COUNT = SLICES.stop - SLICES.start
_MAPS = 5


class Study:
    """Passes 4 to 8 of the analytic study, with its activity times `uptake`. All share their instance UIDs."""

    def __init__(self, source, folder, patient_id, *, uid=None, uptake=1.0):
        self.patient_id, self.uid, self.uptake = patient_id, uid or pydicom.uid.generate_uid(), uptake
        self.folder, self.passes = folder, [[] for _ in range(5)]
        folder.mkdir(parents=True)
        for image in source:
            if image.SeriesNumber >= 4 and SLICES.start < image.ImageIndex <= SLICES.stop:
                slope, path = image.RescaleSlope, folder / f"{image.SeriesNumber}-{image.ImageIndex}.dcm"
                image.PatientID, image.StudyInstanceUID, image.NumberOfSlices = patient_id, self.uid, _SLICE_COUNT
                image.RescaleSlope = f"{slope * uptake:.6g}"
                image.save_as(path)
                image.RescaleSlope = slope
                self.passes[image.SeriesNumber - 4].append(path)
        self.paths = [path for paths in self.passes for path in paths]

    def check(self, instances, *, passes=5, plasma=1.0, version=1):
        """The archive holds exactly one whole result of this version for this patient, with the right Ki."""
        series = defaultdict(list)
        for one in instances:
            if one.PatientID == self.patient_id and one.SeriesNumber // 10_000 == version - 1:
                assert one.StudyInstanceUID == self.uid
                assert one.SeriesDescription.startswith(f"v{version} ") == (version > 1)
                series[one.SeriesInstanceUID].append(one)
        images = [group for group in series.values() if group[0].Modality == "PT"]
        assert [len(group) for group in images] == [_SLICE_COUNT] * (passes + _MAPS)
        (report,) = (one for group in series.values() for one in group if "Patlak report" in one.SeriesDescription)
        assert report.EncapsulatedDocument.startswith(b"%PDF")
        (ki,) = (group for group in images if "Patlak Ki, not denoised" in group[0].SeriesDescription)
        self.check_ki(ki, plasma)

    def check_ki(self, images, plasma=1.0):
        ordered = sorted(images, key=lambda image: float(image.ImagePositionPatient[2]))
        ki = np.stack([image.pixel_array * float(image.RescaleSlope) for image in ordered])
        np.testing.assert_allclose(ki, truth.KI[SLICES] * self.uptake / plasma, rtol=0.01, atol=1e-5)


def blood(plasma=1.0):
    times = np.concatenate([np.arange(0, 3, 0.05), np.arange(3, 20, 0.5), np.arange(20, 91, 2.0)])
    rows = "".join(f"{time:.2f},{plasma * truth.plasma_bq_ml(time) / 1000:.5f}\n" for time in times)
    return "time (min),plasma (kBq/mL)\n" + rows
