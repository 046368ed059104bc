"""What is handed in is used, refused or warned of, and never passed over."""

import io
import shutil

import pydicom
import pytest

from pgssd.app.service.identity import Identity
from pgssd.app.service.processing import notice
from support.patients import blood


@pytest.fixture
def outcome(bench, jobs, new_study, monkeypatch):
    """Hands in files for the study A1 of patient Mrn-7, and gives its last outcome's summary and sentence."""
    monkeypatch.setattr(notice, "write_notice", lambda study, reason, number, folder: folder.mkdir())
    study = new_study("Mrn-7")

    def outcome(*names):
        for name in names:
            path = bench.spool.inbox / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("t_star: 25" if name.endswith("yaml") else blood())
        for path in () if bench.spool.studies() else study.paths:
            image = pydicom.dcmread(path)
            image.AccessionNumber = "A1"
            image.save_as(content := io.BytesIO())
            bench.spool.store(Identity.of(image), image.SOPInstanceUID, content.getvalue())
        for one in bench.spool.studies():
            bench.schedule.hear(one)
        text = bench.process()["Mrn-7"]["outcomes"][-1]["text"]
        return f"{bench.spool.studies()[0].outcomes[-1].summary} {text}"

    return outcome


USED, REFUSED = "Verdict pass; 5 of 5 passes fitted; blood samples.", "No result."


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Mrn-7/a1/blood.csv"], USED),
        (["MRN-7/A1 /blood.csv"], USED),
        (["Thumbs.db", "Mrn-7/Thumbs.db", "Mrn-7/A1/~$blood.xlsx", "Mrn-7/A1/@eaDir/x", "Mrn-7/A1/blood.csv"], USED),
        (["Mrn-7/desktop.ini", "Mrn-7/A1/Thumbs.db", "Other/B2/blood.csv"], "Verdict pass"),
        (["Mrn-7/A1/samples.csv", "Mrn-7/A1/settings.yaml"], REFUSED),
        (["Mrn-7/A1/blood.csv.pdf", "Mrn-7/A1/settings.yaml"], REFUSED),
        (["Mrn7/A-1/blood.csv"], REFUSED),
        (["A1/blood.csv"], REFUSED),
        (["A1_blood.csv"], REFUSED),
        (["Mrn-7/A1/blood.csv", "Mrn-7/A1/lesions.nii.gz"], "Verdict warn"),
        (["Mrn-7/Al/blood.csv"], "Verdict warn"),
        (["Mrn-8/A1/blood.csv"], "Verdict warn"),
        (["blood.csv"], "Verdict warn"),
        (["Plasma (1).csv"], "Verdict warn"),
        (["A1/Mrn-7/blood.csv"], "Verdict warn"),
        (["Mrn-7_A1/blood.csv"], "Verdict warn"),
        (["A1-blood.csv"], "Verdict warn"),
        (["blood/A1.csv"], "Verdict warn"),
        (["Quillfeather/blood.csv"], "Verdict warn"),
        (["2027/Mrn-7/A1/blood.csv"], "Verdict warn"),
        (["README.txt", "Mrn-70_A12/blood.csv", "done/Mrn-7/A0/blood.csv"], "Verdict pass"),
        (["Mrn-7/A1/blood.csv", "Mrn-7/A1/settings.json"], "Verdict warn"),
        (["Mrn-7/A1/blood.csv", "Mrn-7/A1/blood.json", "Mrn-7/A1/sub-7_pet.json"], USED),
    ],
    ids=str,
)
def test_no_file_is_passed_over(outcome, names, expected):
    assert outcome(*names).startswith(expected)


def test_removing_a_stray_file_gives_the_study_its_result(bench, outcome):
    assert outcome("Mrn-7/blood.csv").startswith(REFUSED)
    shutil.rmtree(bench.spool.inbox / "Mrn-7")
    assert bench.process()["Mrn-7"]["outcomes"][-1]["kind"] == "result"


def test_the_folder_of_an_earlier_visit_is_no_cause_to_warn(bench, jobs, new_study):
    earlier = new_study("P")
    bench.hand_in(f"P/{earlier.uid}", blood_csv=blood())
    bench.send(earlier.paths)
    bench.process()
    bench.expire()
    bench.send(new_study("P").paths)
    bench.process()
    assert jobs == ["", ""]


def test_a_static_scan_under_the_same_accession_does_not_take_the_blood(bench, jobs, new_study):
    bench.hand_in("P/A1", blood_csv=blood())
    bench.send(new_study("P").passes[0] + new_study("P").paths, AccessionNumber="A1")
    bench.process()
    assert [one.summary.basis.blood for study in bench.spool.studies() for one in study.outcomes] == [True]
