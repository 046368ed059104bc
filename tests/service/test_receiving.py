"""Who may send, and what reaches the disk."""

import stat
from pathlib import Path

import pydicom
import pytest
from pydicom import uid
from pynetdicom import build_context

from support.bench import PET
from support.rig import Service, StoreScp, certificate, until

NOWHERE, WAIT = "NOBODY@127.0.0.1:104", ("--quiet-seconds", 600)


def altered(source, path, **elements):
    with pydicom.config.disable_value_validation():
        image = pydicom.dcmread(source)
        image.update(elements)
        image.save_as(path, enforce_file_format=True)
    return path


def test_only_listed_callers_are_admitted(network, tmp_path):
    allowed = ("PET@localhost", "ROUTER@127.0.0.0/8", "ANYWHERE", "FAR@127.0.0.9")
    service = Service(network, tmp_path, NOWHERE, "--listen", "0.0.0.0", *(f"--allow={one}" for one in allowed))

    def admitted(calling, called="PGSSD"):
        return not network.run("echoscu", "-aet", calling, "-aec", called, "127.0.0.1", service.port).returncode

    assert admitted("PET") and admitted("ROUTER") and admitted("ANYWHERE")
    assert not (admitted("FAR") or admitted("STRANGER") or admitted("PET", "OTHER"))
    assert "'FAR' at 127.0.0.1 is rejected" in service.log.read_text()


def test_the_spool_is_private_and_takes_no_name_from_a_header(network, new_study, command, tmp_path):
    source, service = new_study("P").paths[0], Service(network, tmp_path / "service", NOWHERE, *WAIT)
    odd = altered(source, tmp_path / "odd.dcm", PatientID="../../up\x1b[2J", StudyInstanceUID="../../../out")
    namesake = altered(source, tmp_path / "namesake.dcm", PatientName="Other^Person", FrameOfReferenceUID="1.2")
    padded = altered(source, tmp_path / "padded.dcm", PatientName="QUILLFEATHER^OTTOLINE^^", SOPInstanceUID="1.2.3")
    ct = altered(source, tmp_path / "ct.dcm", SOPClassUID=pydicom.uid.CTImageStorage, PatientID="CT")
    service.send([source, odd, namesake, padded, ct], "--propose-jpeg8", "+C")
    assert not service.sending([altered(source, tmp_path / "lost.dcm", StudyInstanceUID="")]).acknowledged()

    assert sorted(row["images"] for row in service.status()) == [1, 1, 2]
    for path in (service.spool, *service.spool.rglob("*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    for path in service.spool.rglob("*.dcm"):
        assert int(path.stem, 16) and int(path.parents[2].name, 16)
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == pydicom.uid.ExplicitVRLittleEndian
    status = command("pgssd", "serve", "--spool", service.spool, "--status").stdout
    assert "../../up" in status and "\x1b" not in status


@pytest.mark.parametrize("reserve_gb", [0, 40e-6])
def test_a_full_disk_refuses_images_and_loses_none(network, new_study, tmp_path, reserve_gb):
    study, spool = new_study("P"), tmp_path / "spool"
    spool.mkdir()
    small_disk = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=96k tmpfs "$0" && exec "$@"', spool)
    service = Service(network, tmp_path, NOWHERE, *WAIT, "--reserve-gb", reserve_gb, prefix=small_disk)
    seen = Path(f"/proc/{service.process.pid}/root{spool}")

    def stored():
        return {(one.SOPInstanceUID, one.PixelData) for one in map(pydicom.dcmread, seen.rglob("*.dcm"))}

    sending = service.sending(study.paths, "--no-halt")
    acknowledged = sending.acknowledged()
    assert "Refused: OutOfResources" in sending.output.read_text() and (seen / "refusing").exists()
    assert 0 < len(acknowledged) < (12 if reserve_gb else 24)
    assert stored() == {(one.SOPInstanceUID, one.PixelData) for one in map(pydicom.dcmread, acknowledged)}

    grow = ("mount", "--options-mode=ignore", "-o", "remount,size=1m", spool)
    assert network.run("nsenter", f"--target={service.process.pid}", "--mount", *grow).returncode == 0
    service.send(set(study.paths) - acknowledged)
    assert len(stored()) == len(study.paths) and not (seen / "refusing").exists()


def test_tls_checks_both_the_caller_and_the_archive(network, new_study, tmp_path):
    own, scanner, pacs, stranger = (certificate(tmp_path, name) for name in ("pgssd", "scanner", "pacs", "stranger"))
    archive = StoreScp(network, tmp_path / "archive", "+tls", *pacs, "+cf", own[1]).start()
    options = ("--tls-key", own[0], "--tls-cert", own[1], "--tls-ca", scanner[1], "--send-tls")
    service = Service(network, tmp_path, archive.address, *options, "--send-ca", stranger[1], "--incomplete-seconds", 0)
    study = new_study("P")
    silent = network.start("bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{service.port}; echo; exec sleep 600", stdout=-1)
    silent.stdout.readline()

    assert not service.sending(study.paths[:1]).acknowledged()
    assert not service.sending(study.paths[:1], "+tls", *stranger, "+cf", own[1]).acknowledged()
    service.send(study.paths[:18], "+tls", *scanner, "+cf", own[1], "--acse-timeout", 20)
    until(lambda: "TLS failed" in str(service.wait(study, "sending")["outcomes"]))
    assert not archive.paths()
    service.restart("--send-ca", pacs[1], *WAIT)
    service.wait(study, "failed")
    assert len(archive.paths()) == 1


def test_pet_in_a_syntax_that_cannot_be_read_is_rejected_so_that_the_sender_falls_back(bench):
    philips = "1.3.46.670589.33.1.4.1"

    def accepted(*proposals):
        association = bench.connect([build_context(*proposal) for proposal in proposals])
        association.release()
        assert {context.result for context in association.rejected_contexts} <= {4}
        return [(context.abstract_syntax, *context.transfer_syntax) for context in association.accepted_contexts]

    plain, ct = (PET, uid.ImplicitVRLittleEndian), (uid.CTImageStorage, uid.JPEGBaseline8Bit)
    assert accepted((PET, uid.JPEGBaseline8Bit), (PET, philips), (PET, uid.JPEG2000), plain, ct) == [plain, ct]
    assert accepted((PET, [philips, uid.JPEG2000]), (PET, uid.JPEGExtended12Bit)) == [(PET, uid.JPEG2000)]
