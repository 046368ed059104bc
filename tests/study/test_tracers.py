"""Tracers other than FDG, and a dose that cannot be."""

from dataclasses import replace

import numpy as np
import pytest

from pgssd.errors import Refusal
from pgssd.study import Study
from pgssd.study.dose import dose_conflict
from pgssd.study.frames import ArrayFrames
from pgssd.study.grid import Grid
from pgssd.study.origin import Origin
from pgssd.study.tracers import names_another, nuclide_in, tracer_name
from support.scanner import assert_right_ki, item, read, scan, tracer

GALLIUM = {"RadionuclideHalfLife": None, "RadionuclideCodeSequence": [item(CodeMeaning="^68^Gallium")]}
FDG_CODE = {"RadiopharmaceuticalCodeSequence": [item(CodeValue="C-B1031", CodeMeaning="Fluorodeoxyglucose F^18^")]}


def scan_with(**changes):
    images = scan(decay="ADMIN", factors=False)
    for image in images:
        tracer(image).update(changes)
    return images


@pytest.mark.parametrize(
    ("name", "nuclide"),
    [
        *(
            (name, "F18")
            for name in ("18FDG", "NaF", "Sodium fluoride", "18F-FLT", "FDOPA", "PSMA-1007", "Fluorine-18")
        ),
        *((name, "Ga68") for name in ("[⁶⁸Ga]Ga-PSMA-11", "Dotatate Ga^68^", "ga68", "^68^Gallium")),
        *((name, "F18") for name in ("FDGal", "Me-4FDG", "fluorodeoxysorbitol")),
        ("[11C]L-DOPA", "C11"),
        ("64Cu-DOTATATE", "Cu64"),
        *((name, "None") for name in ("PSMA-11", "DOTATATE", "Solution", "C11 or F18")),
    ],
)
def test_a_name_tells_its_nuclide_or_none(name, nuclide):
    assert str(nuclide_in(name)) == nuclide


FDG_SPELLINGS = (
    *("FDG", "fdg", "18F-FDG", "[18F]FDG", "[¹⁸F]FDG", "2-[18F]FDG", "18FDG", "FDG18", "F-18 FDG", "F18_FDG"),
    *("FDG -- fluorodeoxyglucose", "Fludeoxyglucose F^18^", "Fluorodeoxyglucose (FDG)", "Flourodeoxyglucose"),
    *("Fludeoxyglucose", "2-Fluor-2-Desoxyglukose", "Fluorodésoxyglucose", "Fluorodesossiglucosio"),
    *("Fludesoxiglucosa", "2-deoxy-2-[18F]fluoro-D-glucose", "18F-deoxyglucose", "Fluorine-18 FDG"),
    *("Fludeoxyglucose F 18 Injection, USP", "FDG 370 MBq i.v.", "FDG-PET"),
)
LOOKALIKES = (
    *("[18F]FDGal", "FDGAL", "FDG-al", "Me4FDG", "Me-4FDG", "6-FDG", "6FDG", "4-[18F]FDG", "3 FDG", "L-FDG", "FDM"),
    *("fluorodeoxygalactose", "fluorodeoxysorbitol", "2-deoxy-2-[18F]fluoro-D-mannose", "[11C]2-deoxyglucose"),
    *("6-deoxy-6-[18F]fluoro-D-glucose", "2-deoxy-2-fluoro-L-glucose", "2-deoxyglucose", "[11C]glucose"),
    *("N-[18F]fluoroacetyl-2-deoxyglucosamine", "FDG-6-phosphate", "FDG-labelled leukocytes", "FDG WBC"),
    *("FDG-folate", "non-FDG", "FDG + NaF", "Solution", "18F"),
)


def test_only_fdg_is_called_fdg():
    assert [name for name in FDG_SPELLINGS if tracer_name(name) != "FDG" or names_another(name)] == []
    assert [name for name in LOOKALIKES if tracer_name(name) != name] == []
    assert tracer_name(" Na\nF ") == "Na F"


@pytest.mark.parametrize(
    ("changes", "options", "name", "half_life_min"),
    [
        ({"Radiopharmaceutical": "Fluorothymidine"}, {}, "Fluorothymidine", 109.77),
        ({"Radiopharmaceutical": "PSMA-1007", **FDG_CODE}, {}, "PSMA-1007", 109.77),
        ({"Radiopharmaceutical": "FDGal", **FDG_CODE}, {}, "FDGal", 109.77),
        ({"Radiopharmaceutical": "FTHA", **FDG_CODE}, {}, "FTHA / FDG", 109.77),
        ({"Radiopharmaceutical": "Solution", **FDG_CODE}, {}, "FDG", 109.77),
        ({"Radiopharmaceutical": "Ga-PSMA", **GALLIUM}, {}, "Ga-PSMA", 67.71),
        ({"Radiopharmaceutical": None}, {"tracer": "NaF", "assume_fdg": True}, "NaF", 109.77),
        ({"Radiopharmaceutical": None, "RadionuclideHalfLife": None}, {"tracer": "Ga-68 FAPI"}, "Ga-68 FAPI", 67.71),
    ],
)
def test_a_dicom_study_has_its_tracers_name_and_half_life(changes, options, name, half_life_min, tmp_path):
    study = read(scan_with(**changes), tmp_path, **options)
    assert (study.tracer, study.is_fdg, study.origin.warnings) == (name, name == "FDG", ())
    assert study.half_life_min == pytest.approx(half_life_min)


@pytest.mark.parametrize(("name", "warns"), [(None, False), ("Solution", False), ("NaF", True), ("FDGal", True)])
def test_fdg_can_be_assumed_and_warns_against_another_name(name, warns, tmp_path):
    study = read(scan_with(Radiopharmaceutical=name), tmp_path, assume_fdg=True)
    assert_right_ki(study)
    assert study.is_fdg and "it is assumed" in study.origin.notes[0] and bool(study.origin.warnings) == warns


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"Radiopharmaceutical": None}, {}, "not named.*--tracer.*--assume-fdg"),
        ({"Radiopharmaceutical": "Ga-PSMA", **GALLIUM}, {"assume_fdg": True}, "means F18.*67.71 min"),
        ({"RadionuclideHalfLife": 4057.7}, {}, "means F18.*67.63 min"),
        ({"Radiopharmaceutical": "68Ga-PSMA"}, {}, "means Ga68.*109.8 min"),
        ({"Radiopharmaceutical": "DOTATATE", "RadionuclideHalfLife": None}, {}, "names no nuclide"),
    ],
)
def test_a_tracer_without_a_name_or_its_own_nuclide_is_refused(changes, options, message, tmp_path):
    with pytest.raises(Refusal, match=message):
        read(scan_with(**changes), tmp_path, **options)


@pytest.mark.parametrize(("part", "mean_suv", "voxel_mm"), [("legs", 0.35, 25), ("brain", 6, 11), ("small", 0.6, 2)])
def test_the_images_rule_out_a_dose_in_mci_and_not_the_true_one(part, mean_suv, voxel_mm):
    frames, times = np.zeros((4, 8, 20, 20), np.float32), np.ones((4, 8))
    frames[:, :, 4:16, 4:16] = mean_suv * 300e6 / 75e3
    study = Study(ArrayFrames(frames), Grid((8, 20, 20), (voxel_mm,) * 3), times, times, (1, 2, 3, 4))

    def conflict(dose_bq):
        return dose_conflict(replace(study, suv_per_bq_ml=75e3 / dose_bq, origin=Origin(dose_bq=dose_bq)))

    assert conflict(300e6) is None
    assert "mCi" in conflict(300e6 / 37)
