"""A study that is plainly not dynamic is only listed."""

from datetime import timedelta

import pydicom
import pytest

from pgssd.app.service import screening
from pgssd.app.service.identity import Identity
from pgssd.app.service.spool import Spool
from support import scanner
from support.patients import blood
from support.scanner import of_pass, scan, shift


def volume(later_min=0, **options):
    images = of_pass(scan(per_pass=True, **options), 1)
    for prefix in ("Series", "Acquisition"):
        shift(images, prefix, 60 * later_min)
    return images


def reconstructions():
    """Five of one scan, each with the time at which it was made."""
    series = [volume(motion="beds") for _ in range(5)]
    for index, images in enumerate(series):
        shift(images, "Series", timedelta(minutes=5 * index).seconds)
    return [image for images in series for image in images]


def gates():
    images = [image for _ in range(8) for image in volume(SeriesInstanceUID="1.2", SeriesType=["GATED", "IMAGE"])]
    return images + volume()


def shifted_grids():
    images = [image for index in range(6) for image in volume(5 * index)]
    for index, image in enumerate(images):
        image.ImagePositionPatient[0] += index // 8 * 3
    return images


STATIC = {
    "one series": volume,
    "five reconstructions": reconstructions,
    "early and delayed": lambda: volume() + volume(60),
    "gated": gates,
    "enhanced": lambda: [scanner.enhanced(volume())],
    "without times": lambda: of_pass(scan(per_pass=True, AcquisitionTime=None, SeriesTime=None), 1),
}
DYNAMIC = {
    "one series": lambda: scan(SeriesType=["WHOLE BODY", "IMAGE"]),
    "three passes": lambda: scan(per_pass=True)[:24],
    "the first frame of 14": lambda: of_pass(scan(NumberOfTimeSlices=14), 1),
    "one AcquisitionTime": lambda: scan(AcquisitionTime="103000"),
    "without times": lambda: scan(per_pass=True, AcquisitionTime=None, SeriesTime=None),
    "enhanced": lambda: [scanner.enhanced(scan())],
    "passes on different grids": shifted_grids,
}


@pytest.mark.parametrize(
    ("images", "static"),
    [pytest.param(one, kinds is STATIC, id=name) for kinds in (STATIC, DYNAMIC) for name, one in kinds.items()],
)
def test_what_is_plainly_static(images, static, tmp_path):
    study = Spool(tmp_path).study(Identity("1", "", "", "").key)
    scanner.save(images(), study.images)
    assert screening.Screening().is_static(study) == static


def test_static_studies_get_no_job_and_no_notice_and_leave_no_trace(bench, jobs, new_study, monkeypatch):
    monkeypatch.setattr(screening, "dcmread", lambda *_, **__: pytest.fail("A header was read again."))
    study = new_study("dynamic")
    for index in range(5):
        end = "abort" if index % 2 else "release"
        bench.send(study.passes[0], end, PatientID=f"S{index}", StudyInstanceUID=pydicom.uid.generate_uid())
    bench.send(study.paths)
    bench.processor.step()
    rows = bench.status()
    assert len(rows.pop("dynamic")["outcomes"]) == len(jobs) == 1
    assert [(row["state"], row["outcomes"]) for row in rows.values()] == [("static", [])] * 5

    bench.restart()
    assert len(bench.schedule.due()) == 1
    monkeypatch.undo()
    bench.process()
    bench.expire()
    assert len(list((bench.spool.folder / "studies").iterdir())) == 1


def test_more_passes_or_a_folder_in_the_inbox_reopen_a_listed_study(bench, jobs, new_study):
    grows, awaited = new_study("grows"), new_study("awaited")
    bench.send(grows.passes[0] + awaited.passes[0])
    assert {row["state"] for row in bench.process().values()} == {"static"}
    bench.send(grows.paths[6:])
    bench.hand_in(f"awaited/{awaited.uid}", blood_csv=blood())
    rows = bench.process()
    assert "5 of 5 passes" in rows["grows"]["outcomes"][0]["text"]
    assert "The PET is static" in rows["awaited"]["outcomes"][0]["text"]
