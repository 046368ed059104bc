import json
import random
import re
import tarfile
from datetime import datetime, time, timedelta

import numpy as np
import openpyxl
import pytest

from pgssd.errors import Refusal
from pgssd.kinetics.blood.completion import complete
from pgssd.kinetics.blood.files import find_blood, find_blood_files, read_blood, write_blood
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
    "wrapped headings": '"Time\n(min)","Plasma\r\n(kBq/mL)"\n' + PLAIN.split("\n", 1)[1],
    "sample numbers": "ID,time (min),plasma (kBq/mL)\n#1,0,0\n#2,0.5,74\n# redrawn\n#3,10,18.5\n#4,60,3.7\n",
    "a sample struck out": "ID,time (min),plasma (kBq/mL)\n1,0,0\n2,0.5,74\n#3,5,1\n4,10,18.5\n5,60,3.7\n",
    "a row of means": "ID,time (min),plasma (kBq/mL)\n1,0,0\n2,0.5,74\n3,10,18.5\n4,60,3.7\nMean,17.6,24.05\n",
    "detection limit": PLAIN.replace("0,0", "0,<0.01"),
    "stopwatch in Excel": "time (mm:ss),plasma (kBq/mL)\n0:00,0\n0:30,74\n10:00,18.5\n60:00:00,3.7\n",
    "stopwatch with hours": "time (mm:ss),plasma (kBq/mL)\n0:00:00,0\n0:00:30,74\n0:10:00,18.5\n1:00:00,3.7\n",
    "planned": "planned time (min),actual time (min),plasma (kBq/mL)\n0,0,0\n1,0.5,74\n8,10,18.5\n50,60,3.7\n",
    "actual clock": "time (min),actual time,plasma kBq/mL\n0,23:30,0\n1,23:30:30,74\n8,23:40,18.5\n50,00:30,3.7\n",
    "two clocks": "drawn at time,time (min),plasma kBq/mL\n9:30,0,0\n9:30,0.5,74\n9:40,10,18.5\n10:30,60,3.7\n",
    "exponents": PLAIN.replace("plasma (kBq/mL)", "[18F]FDG plasma (kBq cm-3)"),
    "footer": PLAIN + "Dose (MBq),350\nSmith born 12.03.1954,ID 4711\n",
    "raw and corrected": "time (min),raw plasma (kBq/mL),plasma (decay-corrected; kBq/mL)\n"
    "0,0,0\n0.5,70,74\n10,17,18.5\n60,2.5,3.7\n",
    "plasma before blood": "time (min),blood (kBq/ml),plasma (kBq/ml)\n0,0,0\n0.5,59.2,\n10,14.8,18.5\n60,2.96,3.7\n",
}
REFUSED = {
    "": "No header names a time and an activity",
    PLAIN.split("\n", 1)[1]: "No header names a time and an activity",
    PLAIN.split("\n", 1)[0]: "no samples below the header",
    PLAIN.replace(" (min)", ""): "time column has no unit",
    PLAIN.replace("kBq/mL", "cps"): "column 2 has no unit",
    PLAIN.replace("kBq/mL", "kBq/100 mL"): "column 2 has no unit",
    PLAIN.replace("plasma", "activity"): 'Put "plasma" or "whole blood" in it',
    PLAIN.replace("plasma", "uncorrected plasma"): "--blood-decay",
    PLAIN.replace("mL)", "mL),plasma 2 (Bq/mL)").replace("74", "74,7"): "compete",
    PLAIN.replace("18.5", "18,5"): "Line 4 has more numbers than the header",
    PLAIN.replace("18.5", "1B.5"): "line 4, column 2 is no number",
    PLAIN.replace("10,", "10 s,"): "line 4, column 1 is no number",
    'time (s),plasma (Bq/mL)\n0,0\n30,"74,000"\n600,"18,500"\n': "line 3, column 2 may hold a decimal mark",
    PLAIN + "10,30\n": "Two samples at 10 min disagree",
    PLAIN + "time (s),plasma (Bq/mL)\n": "Line 6 starts a second table",
    PLAIN.replace("60,", "3600,"): "line 5 lies over 360 min",
    "time (min),plasma (kBq/mL)\n0,0\n1,50\n": "needs 3 samples",
    SAVED_AS["clock"].replace("23:", "11:"): "do not fall within 6 hours",
    "time,plasma (kBq/mL)\n0:00:00,0\n0:00:30,74\n0:10:00,18.5\n": "time of day or the time since injection",
    **{
        PLAIN.replace("kBq/mL", unit): "column 2 has no unit"
        for unit in ("kBq/0.5 mL", "kBq/2mL", "x1000 Bq/mL", "10³ Bq/mL", "kBq/mL/MBq", "kBq/mL diluted", "kBq/g")
    },
    PLAIN.replace("(min)", "(0.1 min)"): "time column has no unit",
    PLAIN.replace("(min)", "from scan start (min)"): "do not count from injection",
    "time (s),blood (kBq/mL),plasma\n0,0,0\n30,70,74\n600,17,18.5\n": "column 3 has no unit",
    "time (s),blood (kBq/mL),plasma (Bq/mL)\n0,0,0\n30,70,74\n600,17,18.5\n": "Check the units of both",
    "All values in µCi/mL\n" + PLAIN: "line 1 may change the unit",
    PLAIN + "Activity per 0.5 mL\n": "line 6 may change the unit",
    PLAIN + "to be corrected for metabolites\n": "line 6 leaves open whether the plasma is corrected",
    PLAIN + "70,<3\n": "limit in line 6, column 2",
    PLAIN.replace("0.5,74", '0.5,74,"slow'): "Line 3 opens a quotation mark",
    SAVED_AS["two clocks"].replace("9:40", "9:43"): "columns 2 and 1 disagree",
    "time (s),plasma (kBq/mL),decay corrected\n0,0,no\n30,74,no\n600,18.5,no\n": "column 3 leaves open",
    "time (s),plasma (kBq/mL),parent fraction\n0,0,\n30,74,99\n600,18.5,80\n": "line 3, column 3 is not between",
    "time (s),plasma (kBq/mL),metabolites (%)\n0,0,\n30,74,1\n600,18.5,20\n": "Column 3 is about metabolites",
    "Decay corrected\n" + PLAIN + "not decay corrected\n": "line 1 and in line 7 disagree",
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


def test_lines_whose_value_is_lost_are_skipped_and_listed(tmp_path):
    samples = read(tmp_path / "blood.csv", PLAIN + "70,clotted\n,2.5\n80,ca. 2\n")
    assert_samples(samples)
    assert samples.incomplete_lines == (7, 8)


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


def placed(statement):
    """In a title, a footer, a comment and the heading."""
    heading = PLAIN.replace("plasma (kBq/mL)", f'"plasma (kBq/mL; {statement})"')
    return [f"{statement}\n{PLAIN}", f"{PLAIN}\n{statement}\n", f"# Study 7: {statement}\n{PLAIN}", heading]


@pytest.mark.parametrize(
    "statement",
    [
        "not decay-corrected",
        "Not corrected for radioactive decay",
        "Decay correction: not applied",
        "Decay corrected:,no",
        "Values have NOT been corrected for F-18 decay.",
        "background corrected, without decay correction",
    ],
)
def test_decay_is_corrected_where_it_is_declared_missing(tmp_path, statement):
    for text in placed(statement):
        assert_samples(read(tmp_path / "a.csv", text), plasma_bq_ml=PLASMA_BQ_ML * 2 ** (TIME_MIN / 109.77))


@pytest.mark.parametrize(
    "statement",
    [
        "decay-corrected",
        "Decay correction: yes",
        "corrected for decay to the time of injection",
        "background corrected",
    ],
)
def test_corrected_blood_is_not_corrected_again(tmp_path, statement):
    for text in placed(statement):
        assert_samples(read(tmp_path / "a.csv", text))


@pytest.mark.parametrize(
    "statement",
    [
        "no decay correction needed",
        "corrected to scan start",
        "Decay corrected, to scan start",
        "to be decay corrected",
        "should be corrected for decay",
        "decay corrected to time of sampling",
        "NDC",
        "not corrected",
    ],
)
def test_an_unclear_word_on_decay_stops_the_job_until_the_option_settles_it(tmp_path, statement):
    for text in placed(statement):
        with pytest.raises(Refusal, match="--blood-decay"):
            read(tmp_path / "a.csv", text)
        assert_samples(read(tmp_path / "a.csv", blood_decay="corrected"))
    uncorrected = read(tmp_path / "a.csv", blood_decay="uncorrected")
    assert_samples(uncorrected, plasma_bq_ml=PLASMA_BQ_ML * 2 ** (TIME_MIN / 109.77))


def test_a_label_is_read_with_the_answer_below_it(tmp_path):
    with pytest.raises(Refusal, match="line 1 leaves open"):
        read(tmp_path / "a.csv", "Patient,Decay corrected,Dose\nA,no,350\n" + PLAIN)
    samples = read(tmp_path / "a.csv", "Patient,Decay corrected\nA,no\n" + PLAIN)
    assert_samples(samples, plasma_bq_ml=PLASMA_BQ_ML * 2 ** (TIME_MIN / 109.77))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252", "utf-8-sig"])
def test_the_encoding_does_not_matter(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("Müller\n" + SAVED_AS["curies"], encoding=encoding)
    assert_samples(read(tmp_path / "a.csv"))


def test_minutes_and_seconds_typed_into_a_workbook_are_not_hours(tmp_path):
    book = openpyxl.Workbook()
    typed = (time(0, 0), time(0, 30), time(10, 0), timedelta(hours=60))
    for row in (["Time (mm:ss)", "Plasma (kBq/ml)"], *zip(typed, (0, 74, 18.5, 3.7), strict=True)):
        book.active.append(row)
    book.save(tmp_path / "blood.xlsx")
    assert_samples(read(tmp_path / "blood.xlsx"))


def test_no_refusal_repeats_text_from_the_file(tmp_path):
    rng, refusals = random.Random(0), []
    for text in (*SAVED_AS.values(), *list(REFUSED)[1:-2]):
        for cell in rng.choices(list(re.finditer(r"[^,;\t\n]+", text)), k=5):
            planted = rng.choice(["19540312 Zyx", "19540312", f"{cell[0]} Zyx"])
            try:
                read(tmp_path / "Zyx.csv", text[: cell.start()] + planted + text[cell.end() :])
            except Refusal as refusal:
                refusals.append(str(refusal))
    assert len(refusals) > 200
    assert not [text for text in refusals if re.search(r"zyx|1\.?954", text.lower())]


def test_a_declared_delay_is_subtracted(tmp_path):
    assert_samples(read(tmp_path / "a.csv", PLAIN, blood_delay_s=15), TIME_MIN - 0.25)


def test_bids_takes_units_and_the_injection_from_its_sidecars(tmp_path):
    path = tmp_path / "sub-1_recording-manual_blood.tsv"
    with pytest.raises(Refusal, match="sidecar"):
        read(path, BIDS)
    path.with_suffix(".json").write_text(json.dumps({"plasma_radioactivity": {"Units": "kBq/mL"}}))
    assert_samples(read(path))
    (tmp_path / "sub-1_pet.json").write_text(json.dumps({"InjectionStart": 12, "ImageDecayCorrectionTime": 612}))
    assert_samples(read(path), TIME_MIN - 0.2, PLASMA_BQ_ML * 2 ** (-0.2 / 109.77))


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


@pytest.mark.parametrize("name", ["P01_blood.csv", "Blood samples.xlsx", "plasma.txt", "AIF-7.tsv", "blood.xls"])
def test_a_table_is_found_by_any_name_that_means_blood(tmp_path, name):
    for other in (name, "~$blood.xlsx", "blood_glucose.csv", "blood_pool.nii.gz", "Haifa.txt"):
        (tmp_path / other).touch()
    assert find_blood(tmp_path) == tmp_path / name


def test_blood_under_another_name_is_not_passed_over(tmp_path):
    (tmp_path / "P01.csv").write_text(PLAIN)
    with pytest.raises(Refusal, match="looks like blood samples"):
        find_blood(tmp_path)
    assert find_blood_files(tmp_path, but=[tmp_path / "P01.csv"]) == []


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
