"""A spool that release 0.1.0 left is taken up whole.

`data/spool-0.1.0.tar.xz` is the spool of that release's service, killed with a study of `support.patients` in each
state. Each PatientID names the state. `sending` lacks only its PDF, `processing` was writing, `incomplete` lacks its
last image, and both notices quote a name from a blood file. tar keeps the nanoseconds by which images are recognised.
"""

import subprocess
from contextlib import closing
from pathlib import Path

import pydicom

from pgssd.app.service.migration import migrate
from pgssd.app.service.spool import Spool
from pgssd.app.service.status import read_status
from support.analytic_study import read_series
from support.bench import Bench
from support.patients import Study

STATES = ["delivered", "failed", "sending", "incomplete", "delayed", "processing", "waiting"]


def unpack(folder):
    subprocess.run(["tar", "-xf", Path(__file__).with_name("data") / "spool-0.1.0.tar.xz", "-C", folder], check=True)
    return folder / "spool"


def test_the_status_reads_it_as_it_is_and_the_migration_changes_nothing_in_that(tmp_path):
    folder = unpack(tmp_path)
    before = read_status(folder, None)["studies"]
    assert {row["patient_id"]: row["state"] for row in before} == dict(zip(STATES, STATES, strict=True))
    assert "Quillfeather" in next(row for row in before if row["state"] == "failed")["outcomes"][0]["text"]
    for _ in range(2):
        migrate(Spool(folder))
        assert read_status(folder, None)["studies"] == before
    summaries = list(folder.rglob("summary.json"))
    assert len(summaries) == 5 and not any("Quillfeather" in path.read_text() for path in summaries)


def test_every_study_goes_on_from_its_state(archive, in_process, tmp_path):
    with closing(Bench(unpack(tmp_path), archive)) as bench:
        source = read_series(bench.spool.study(bench.status()["waiting"]["key"]).images)
        source.sort(key=lambda image: (image.SeriesNumber, image.ImageIndex))
        studies = {}
        for index, name in enumerate(["expired", "expired-notice", *STATES]):
            studies[name] = Study(source, tmp_path / name, name, uid=f"2.25.{100 + index}", uptake=(10 + index) / 18)
            studies[name].uptake = 1 + index / 10  # the source has that of the last, 1.8
        (pdf,) = Path(bench.status()["sending"]["outcomes"][0]["folder"]).glob("report_dicom/*")
        bench.send(studies["incomplete"].paths[-1:], PatientName="Respelt")
        bench.send(studies["expired"].paths[:24])
        rows = bench.process()
        bench.deliver()

    assert [one.SOPInstanceUID for one in archive.of("sending")] == [pydicom.dcmread(pdf).SOPInstanceUID]
    assert not archive.of("delivered") and not archive.of("expired")
    assert rows["expired"]["state"] == "withheld" and "result 1 (5 passes)" in rows["expired"]["detail"]
    assert rows["failed"]["outcomes"][0]["delivered"]
    assert not any("notice 1" in one.SeriesDescription for one in archive.received)
    for name in ("incomplete", "delayed", "processing", "waiting"):
        studies[name].check(archive.received)
