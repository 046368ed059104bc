"""No text from a header or a user's file reaches the log, or stays in the spool."""

import os

from pgssd.app.service.spool import Spool
from support.rig import ENVIRONMENT, Service, StoreScp, notice_text

MARK = "zqxmark"
FAULTY = """
import sys
if "pgssd.app.child" in " ".join(sys.orig_argv):
    import logging, os, pgssd.app.unattended

    def read(shared, folder):
        text = (folder / "settings.yaml").read_text()
        if "fault" not in text:
            return real(shared, folder)
        os.write(2, text.encode())
        logging.getLogger("pgssd.reader").warning(text)
        raise ValueError(text)

    real, pgssd.app.unattended.study_settings = pgssd.app.unattended.study_settings, read
"""
"""Makes a job print, log and raise what it has read, as a library or a fault might."""


def test_what_refusals_and_faults_quote_is_shown_in_the_status_alone(network, new_study, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY)
    env = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))}
    archive = StoreScp(network, tmp_path / "archive").start()
    service = Service(network, tmp_path / "service", archive.address, env=env)
    refused, crashed, waiting = (new_study(f"{MARK}-{index}") for index in range(3))
    service.hand_in(refused, "settings.yaml", f"{MARK}: 1")
    service.hand_in(crashed, "settings.yaml", f"fault {MARK}")
    service.hand_in(waiting, "settings.yaml", f"series: {MARK}")
    service.send(refused.paths + crashed.paths + waiting.paths)

    assert MARK in service.wait(refused, "failed")["outcomes"][0]["text"]
    assert MARK in service.wait(waiting, "incomplete")["detail"]
    job_log = service.spool / "studies" / service.wait(crashed, "failed")["key"] / "job.log"
    assert job_log.read_text().count(MARK) == 3
    assert any(MARK in notice_text(one) for one in archive.instances())

    service.kill()
    spool = Spool(service.spool)
    for study in spool.studies():
        spool.retire(study)
    assert "A fault: ValueError" in service.log.read_text()
    for path in (service.log, *(service.spool / "studies").rglob("*")):
        assert MARK not in path.name + (path.read_text() if path.is_file() else ""), path
