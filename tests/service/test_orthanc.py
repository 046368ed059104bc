"""From dcmtk's storescu, through the service, into a real Orthanc."""

import pytest

from support.patients import blood
from support.rig import Orthanc, Service, until


@pytest.mark.parametrize("way", ["C-STORE", "STOW-RS"])
def test_a_pushed_study_ends_as_ki_and_a_report_in_orthanc(network, new_study, command, tmp_path, way):
    orthanc, study = Orthanc(network, tmp_path / "orthanc"), new_study("MRN-1")
    wrong = orthanc.url.replace(orthanc.PASSWORD, "wr0ng-h0rse")
    service = Service(network, tmp_path, orthanc.address if way == "C-STORE" else wrong)
    assert network.run("echoscu", "-aec", "PGSSD", "127.0.0.1", service.port).returncode == 0
    service.hand_in(study, "blood.csv", blood())
    service.send(study.paths)
    if way == "STOW-RS":
        until(lambda: "HTTP status 401" in str(service.wait(study, "sending")["outcomes"]))
        service.restart("--send-to", orthanc.url)
    service.wait(study, "delivered")
    study.check(orthanc.instances())

    status, log = command("pgssd", "serve", "--spool", service.spool, "--status").stdout, service.log.read_text()
    assert "is running" in status and "MRN-1" in status and "Result 1: Verdict" in status
    assert all(" INFO " in line or "HTTP status 401" in line for line in log.splitlines())
    assert not any(secret in log for secret in ("h0rse", "MRN-1", "Quillfeather", study.uid))
    assert not any(b"h0rse" in path.read_bytes() for path in service.spool.rglob("*") if path.is_file())
