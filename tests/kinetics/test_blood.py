import json
import tarfile
from datetime import datetime, time

import numpy as np
import openpyxl
import pytest

from pgssd.errors import Refusal
from pgssd.kinetics.blood.completion import complete
from pgssd.kinetics.blood.files import find_blood, read_blood, write_blood
from pgssd.kinetics.input_function import feng
from pgssd.kinetics.options import InputOptions
from support.blocks import PLASMA, public_data

TIME_MIN, PLASMA_BQ_ML = np.array([0, 0.5, 10, 60]), np.array([0, 74000, 18500, 3700])
PLAIN = "time (min),plasma (kBq/mL)\n0,0\n0.5,74\n10,18.5\n60,3.7\n"
BIDS = "time\tplasma_radioactivity\n0\t0\n30\t74\n600\t18.5\n3600\t3.7\n"
SAVED_AS = {
    "plain": PLAIN,
    "Excel for Windows": "\ufeff" + PLAIN.replace("\n", ",,\r\n"),
    "semicolons": "Time [min];Plasma [kBq/ml]\n0;0\n0,5;74\n10;18,5\n60;3,700\n",
    "quoted commas": 'time (min),plasma (kBq/mL)\n0,0\n"0,5",74\n10,"18,5"\n60,"3,7"\n',
    "thousands": "time (s);plasma (Bq/ml)\n0;0\n30;74.000\n600;18.500,0\n3.600;3.700\n",
    "titles": "Blood samples, FDG\nInjection time,10:30\n\n" + PLAIN.replace("\n10", "\n\n10") + "\nchecked by AB\n",
    "spaces": "# arterial\ntime (min)   plasma (kBq/mL)\n 0  0\n 0.5  74\n10  18.5\n60  3.7\n",
    "PMOD": "sample-time[seconds]\tplasma[kBq/cc]\n0\t0\n30\t74\n600\t18.5\n3600\t3.7\n",
    "capitals": "PLASMA_MBQ_ML,TIME_MIN\n0,0\n.074,.5\n1.85E-2,10\n0.0037,60\n",
    "curies": "Time (min),Plasma (µCi/cc)\n0,0\n0.5,2\n10,0.5\n60,0.1\n",
    "units below": "No,Time,Plasma,Glucose\n,min,nCi/mL,mg/dL\n1,0,0,90\n2,0.5,2000,\n3,10,500,\n4,60,100,95\n",
    "units in cells": PLAIN.replace("10,18.5", "10 min,18.5 kBq/mL"),
    "clock": "Clock time,plasma (kBq/mL)\n23:30:00,0\n23:30:30,74\n23:40,18.5\n00:30,3.7\n",
    "dates": "Time,Plasma (K Bq/M L)\n11:30 PM,0\n3/5/24 11:30:30 PM,74\n3/5/24 11:40 PM,18.5\n3/6/24 12:30 AM,3.7\n",
    "stopwatch": "time (mm:ss),plasma (kBq/mL)\n0:00,0\n0:30,74\n10:00,18.5\n60:00,3.7\n",
    "replicates": PLAIN.replace("10,18.5", "10,18\n10,19\n10,19"),
    "plasma before blood": "time (min),blood (kBq/ml),plasma (kBq/ml)\n0,0,0\n0.5,59.2,\n10,14.8,18.5\n60,2.96,3.7\n",
}
REFUSED = {
    "": "No header names a time and an activity",
    PLAIN.split("\n", 1)[1]: "No header names a time and an activity",
    PLAIN.split("\n", 1)[0]: "no samples below the header",
    PLAIN.replace(" (min)", ""): "time column has no unit",
    PLAIN.replace("kBq/mL", "cps"): "activity column has no unit",
    PLAIN.replace("kBq/mL", "kBq/100 mL"): "activity column has no unit",
    PLAIN.replace("plasma", "activity"): 'Put "plasma" or "whole blood" in it',
    PLAIN.replace("plasma", "uncorrected plasma"): "--blood-decay",
    PLAIN.replace("mL)", "mL),plasma 2 (Bq/mL)"): "compete",
    PLAIN.replace("18.5", "18,5"): "Line 4 has more numbers than the header",
    PLAIN.replace("18.5", "1B.5"): 'Line 4 holds "1B.5"',
    PLAIN.replace("10,", "10 s,"): 'Line 4 holds "10 s"',
    'time (s),plasma (Bq/mL)\n0,0\n30,"74,000"\n600,"18,500"\n': "may be 74000 or 74",
    PLAIN + "10,30\n": "Two samples at 10 min disagree",
    PLAIN + "time (s),plasma (Bq/mL)\n": "Line 6 starts a second table",
    PLAIN.replace("60,", "3600,"): "reach 3600 min",
    "time (min),plasma (kBq/mL)\n0,0\n1,50\n": "needs 3 samples",
    SAVED_AS["clock"].replace("23:", "11:"): "do not fall within 6 hours",
    "time,plasma (kBq/mL)\n0:00:00,0\n0:00:30,74\n0:10:00,18.5\n": "time of day or the time since injection",
    PLAIN + "\n" * 100_000: "over the limit",
    PLAIN + " " * 5_000_000: "over the limit",
}


def read(path, text=None, **options):
    if text is not None:
        path.write_text(text, encoding="utf-8", newline="")
    return read_blood(path, InputOptions(**options), injection=datetime(2024, 3, 5, 23, 30))


def assert_samples(samples, time_min=TIME_MIN, plasma_bq_ml=PLASMA_BQ_ML):
    assert samples.time_min == pytest.approx(time_min)
    assert samples.plasma_bq_ml == pytest.approx(plasma_bq_ml)


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, form):
    assert_samples(read(tmp_path / "blood.csv", SAVED_AS[form]))


@pytest.mark.parametrize("text", REFUSED, ids=REFUSED.values())
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text):
    with pytest.raises(Refusal, match=REFUSED[text]):
        read(tmp_path / "blood.csv", text)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(Refusal, match="cannot be read"):
        read(tmp_path / "blood.csv")


def test_half_filled_lines_are_skipped_and_listed(tmp_path):
    samples = read(tmp_path / "blood.csv", PLAIN + "70,clotted\n,2.5\n")
    assert_samples(samples)
    assert samples.incomplete_lines == (6, 7)


def test_a_workbook_is_read_from_the_sheet_that_holds_the_samples(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "blood.xlsx"
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    clocks = (time(23, 30), time(23, 30, 30), time(23, 40), time(0, 30))
    for row in (["Study"], [], ["Clock time", "Plasma\n(kBq/ml)"], *zip(clocks, (0, 74, "18,5", 3.7), strict=True)):
        sheet.append(row)
    book.save(path)
    assert_samples(read(path))

    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(Refusal, match="2 sheets hold blood samples"):
        read(path)


def test_whole_blood_becomes_plasma(tmp_path):
    text = PLAIN.replace("plasma", "whole blood")
    assert_samples(read(tmp_path / "a.csv", text), plasma_bq_ml=PLASMA_BQ_ML * 1.1)
    assert_samples(read(tmp_path / "a.csv", text, plasma_to_blood=1.2), plasma_bq_ml=PLASMA_BQ_ML * 1.2)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (PLAIN, {"blood_decay": "uncorrected"}),
        (PLAIN.replace("mL)", "mL; not decay-corrected)"), {}),
        ("Decay corrected:,no\n" + PLAIN, {}),
    ],
)
def test_decay_is_corrected_where_it_is_declared_missing(tmp_path, text, options):
    assert_samples(read(tmp_path / "a.csv", text, **options), plasma_bq_ml=PLASMA_BQ_ML * 2 ** (TIME_MIN / 109.77))


def test_a_declared_delay_is_subtracted(tmp_path):
    assert_samples(read(tmp_path / "a.csv", PLAIN, blood_delay_s=15), TIME_MIN - 0.25)


def test_bids_takes_units_and_the_injection_from_its_sidecars(tmp_path):
    path = tmp_path / "sub-1_recording-manual_blood.tsv"
    with pytest.raises(Refusal, match="sidecar"):
        read(path, BIDS)
    path.with_suffix(".json").write_text(json.dumps({"plasma_radioactivity": {"Units": "kBq/mL"}}))
    assert_samples(read(path))
    (tmp_path / "sub-1_pet.json").write_text(json.dumps({"InjectionStart": 12, "ImageDecayCorrectionTime": 612}))
    assert_samples(read(path), TIME_MIN - 0.2, PLASMA_BQ_ML * 2 ** (10 / 109.77))


def test_a_written_curve_reads_back(tmp_path):
    write_blood(tmp_path / "blood.csv", PLASMA)
    assert_samples(read(tmp_path / "blood.csv"), PLASMA.time_min, PLASMA.plasma_bq_ml)


def test_one_blood_file_is_found_in_a_folder(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "._sub-1_blood.tsv").touch()
    assert find_blood(tmp_path) is None
    (tmp_path / "lab" / "Blood.CSV").touch()
    assert find_blood(tmp_path) == tmp_path / "lab" / "Blood.CSV"
    (tmp_path / "sub-1_blood.tsv").touch()
    with pytest.raises(Refusal, match=r"2 blood files.*--aif"):
        find_blood(tmp_path)


def test_all_public_bids_files_are_read(tmp_path):
    """OpenNeuro ds004513 (Castrillon et al. 2023)."""
    with tarfile.open(public_data("bids_blood.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    paths = list(tmp_path.rglob("*_blood.tsv"))
    assert len(paths) == 29
    for path in paths:
        seconds, plasma = np.loadtxt(path, skiprows=1).T
        curve = complete(read_blood(path), feng(), 45)
        assert curve.function.at(seconds / 60) == pytest.approx(plasma, abs=1e-3)
        assert curve.sampled_from_min == 0
