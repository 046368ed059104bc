"""Whom and what the results name: their maker, the scanner, the tracer and the patient."""

import io
from dataclasses import replace

import matplotlib
import numpy as np
import pydicom
import pytest

from pgssd.dicom.provenance import is_own_result
from pgssd.dicom.writer import write_frames, write_map
from pgssd.dicom.writing.documents import first_image, write_pdf
from pgssd.dicom.writing.output import code
from pgssd.dicom.writing.parametric_map import write_parametric_map
from pgssd.dicom.writing.secondary_capture import write_pages
from pgssd.report.page import STYLE, Page, shorten, wrap
from support.scanner import KI, read, scan, tracer

LABELS = {"description": "FAIL Result", "derivation": "By a test.", "comments": "FAIL: too few passes."}
NAMES = ("王小东", "王小東", "山田 太郎 やまだ ヤマダ", "ﾔﾏﾀﾞ", "홍길동")


def pdf_of(lines):
    pdf = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        page = Page()
        page.lines(12, 24, lines)
        page.heading(12, 80, lines[0])
        page.fill(100, 200, 20, 20, "#ff0000")
        page.figure.savefig(pdf, format="pdf")
    return pdf.getvalue()


def write_all(study, folder):
    ki = KI.astype(np.float32)
    write_frames(study, folder / "frames", **LABELS)
    write_map(study, ki, folder / "ki", quantity="ki", **LABELS)
    write_parametric_map(ki, folder / "ki", folder / "map", description="Ki")
    write_pdf(pdf_of(["A report"]), first_image(folder / "ki"), folder / "pdf", description="FAIL Report")
    write_pages(pydicom.dcmread(min((folder / "pdf").iterdir())), folder / "pages")
    return {name: first_image(folder / name) for name in ("frames", "ki", "map", "pdf", "pages")}


@pytest.mark.parametrize("maker", ["SIEMENS", ""])
def test_we_are_the_manufacturer_and_the_scanner_contributes(maker, tool, tmp_path):
    study = read(scan(Manufacturer=maker, ManufacturerModelName="Vision"), tmp_path / "in")
    written = write_all(study, tmp_path)
    for header in written.values():
        contributors = {
            item.PurposeOfReferenceCodeSequence[0].CodeValue: (item.Manufacturer, item.ManufacturerModelName)
            for item in header.ContributingEquipmentSequence
        }
        assert contributors == {"109102": ("pgssd", "pgssd")} | ({"109101": (maker, "Vision")} if maker else {})
        assert (header.Manufacturer, header.ManufacturerModelName) == ("pgssd", "pgssd") and is_own_result(header)
        assert "Error" not in (found := tool("dciodvfy", header.filename, check=False)), found
    for name in ("frames", "ki", "map"):
        assert written[name].Modality == "PT"
        assert written[name].ImageComments == "FAIL: too few passes. For research use only."
    page = pydicom.dcmread(written["pages"].filename)
    assert (page.SeriesDescription, page.PatientID) == ("FAIL Report", written["ki"].PatientID)
    assert page.pixel_array[round(210 / 25.4 * 150), round(110 / 25.4 * 150)].tolist() == [255, 0, 0]


@pytest.mark.parametrize("coded", [True, False])
def test_another_tracer_keeps_its_own_name_and_nuclide(coded, tool, tmp_path):
    study = read(scan(), tmp_path / "in")
    nuclide = [code("35337001", "SCT", "^68^Gallium")] * coded
    compound = code("PSMA11", "99SITE", "PSMA-11") if coded else code("35321007", "SCT", "Fluorodeoxyglucose F^18^")
    for number in study.pass_numbers:
        stated = tracer(study.source.header(number))
        stated.update({"RadiopharmaceuticalCodeSequence": [compound], "RadionuclideCodeSequence": nuclide})
    write_frames(replace(study, tracer="PSMA-11", half_life_min=67.7), tmp_path / "out", **LABELS)
    header = first_image(tmp_path / "out")
    assert tracer(header).Radiopharmaceutical == "PSMA-11"
    assert list(tracer(header).RadionuclideCodeSequence) == nuclide
    assert list(tracer(header).get("RadiopharmaceuticalCodeSequence", ())) == [compound] * coded
    assert tracer(header).RadionuclideHalfLife == pytest.approx(67.7 * 60)
    assert "Error" not in (found := tool("dciodvfy", header.filename, check=False)), found


@pytest.mark.filterwarnings("error")
def test_chinese_japanese_and_korean_names_print(tool, tmp_path, caplog):
    (tmp_path / "page.pdf").write_bytes(pdf_of([shorten(name, 58) for name in NAMES]))
    printed = "".join(tool("pdftotext", tmp_path / "page.pdf", "-").split())
    assert all(name.replace(" ", "") in printed for name in NAMES), printed
    assert not caplog.records
    assert all(shorten(line, 60) == line for line in wrap("山田太郎" * 40, 60))
