"""What becomes of a study that comes in parts, comes again, or cannot be used."""

import os
import signal
import time

from support.patients import blood
from support.rig import Service, StoreScp, notice_text, until


def test_only_new_passes_or_blood_give_a_new_result(network, new_study, tool, tmp_path):
    archive, study = StoreScp(network, tmp_path / "archive", "+xi").start(), new_study("12/34")
    service = Service(network, tmp_path, archive.address)
    service.hand_in(study, "blood.csv", blood())
    *early, hole = (path for paths in study.passes[:4] for path in paths)

    service.send(early)
    assert "Pass 4 has no image at" in service.wait(study, "incomplete", 0)["detail"]
    service.send([hole])
    service.wait(study, "delivered", 1)
    study.check(archive.instances(), passes=4)

    jobs = service.log.read_text().count("being processed")
    service.send([*early, hole])
    service.send(archive.paths())
    assert service.wait(study, "delivered", 1)["images"] == len(early) + 1
    assert service.log.read_text().count("being processed") == jobs

    service.send(study.passes[4])
    service.wait(study, "delivered", 2)
    service.hand_in(study, "blood.csv", blood(1.25))
    service.wait(study, "delivered", 3)
    study.check(archive.instances(), version=2)
    study.check(archive.instances(), version=3, plasma=1.25)
    assert "Error" not in tool("dciodvfy", archive.paths()[-2], check=False)

    sent = archive.paths()
    service.restart("--keep-hours", 0)
    until(lambda: not service.status() and not any((service.spool / "work").iterdir()))
    kept = [path for path in (service.spool / "studies").rglob("*") if path.is_file()]
    assert {path.name for path in kept if path.stat().st_size} == {"summary.json"}
    service.send(study.paths, "-xi")
    until(lambda: "same result again" in service.log.read_text() and not service.status())
    assert archive.paths() == sent


def test_each_bad_study_leaves_one_notice_and_stops_no_other(network, new_study, tool, tmp_path):
    archive = StoreScp(network, tmp_path / "archive").start()
    service = Service(network, tmp_path, archive.address, "--expected-passes", 5, "--incomplete-seconds", 0)
    killed, short, misnamed = new_study("killed"), new_study("short"), new_study("misnamed")

    service.send(killed.paths)
    os.kill(first := service.job(), signal.SIGKILL)
    os.kill(until(lambda: (job := service.job()) != first and job), signal.SIGKILL)
    service.send(short.paths[:-6])
    service.hand_in(misnamed, "samples.csv", blood())
    service.send(misnamed.paths)

    reasons = {killed: "lack of memory", short: "has 4 passes, and this site expects 5", misnamed: "Rename it to"}
    for study, reason in reasons.items():
        assert reason in service.wait(study, "failed", 1)["outcomes"][0]["text"]
        (notice,) = (one for one in archive.instances() if one.PatientID == study.patient_id)
        assert reason in " ".join(notice_text(notice).split())
        assert (notice.StudyInstanceUID, notice.PatientBirthDate) == (study.uid, "19470311")
    assert "Error" not in tool("dciodvfy", archive.paths()[0], check=False)

    service.send(short.paths[:1])
    until(lambda: "same notice again" in service.log.read_text())
    assert len(archive.paths()) == 3


def test_a_job_that_hangs_is_stopped_and_its_study_kept_until_delivery(network, new_study, tmp_path):
    archive, study = StoreScp(network, tmp_path / "archive"), new_study("slow")
    service = Service(network, tmp_path, archive.address, "--job-seconds", 1, "--keep-hours", 0)
    service.send(study.paths)
    os.kill(service.job(), signal.SIGSTOP)
    assert "stopped after 1 s" in service.wait(study, "sending", 1)["outcomes"][0]["text"]
    time.sleep(0.5)
    assert service.status(study)["images"] == len(study.paths)
    archive.start()
    until(lambda: not service.status())
    assert [one.PatientID for one in archive.instances()] == ["slow"]
    service.process.terminate()
    assert service.process.wait(30) == 128 + signal.SIGTERM
