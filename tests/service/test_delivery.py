"""Every result arrives, whatever the archive refuses or stalls on."""

import threading

import pydicom
import pytest
from pydicom.uid import Comprehensive3DSRStorage, EncapsulatedPDFStorage, SecondaryCaptureImageStorage

from pgssd.app.service.identity import Identity
from pgssd.app.service.outcomes import Outcome, Summary
from pgssd.app.service.processing.notice import write_notice
from pgssd.app.service.sending import c_store, delivery
from pgssd.app.service.sending.archive import choose_archive
from pgssd.app.service.tls import Tls
from support.bench import PET
from support.rig import Service, StoreScp, until

PROFILE = f"""[[TransferSyntaxes]]
[Plain]
TransferSyntax1 = LittleEndianImplicit
[[PresentationContexts]]
[Taken]
PresentationContext1 = {SecondaryCaptureImageStorage}\\Plain
[[Profiles]]
[Picky]
PresentationContexts = Taken
"""


@pytest.fixture
def queue(bench, new_study, monkeypatch):
    """Puts an outcome into the spool for a patient: six PET images, an SR and a PDF."""
    monkeypatch.setattr(delivery, "_FIRST_WAIT_S", 0.01)
    paths = new_study("P").passes[0]

    def queue(patient_id, report=False):
        identity, draft = Identity("1.2", patient_id, "", ""), Outcome(bench.spool.work / "draft")
        study = bench.spool.study(identity.key)
        for index, image in enumerate(map(pydicom.dcmread, [*paths, paths[0]])):
            image.PatientID, image.SOPInstanceUID = patient_id, pydicom.uid.generate_uid()
            image.SOPClassUID = PET if index < len(paths) else Comprehensive3DSRStorage
            (folder := draft.files / ("ki" if index < len(paths) else "regions_sr")).mkdir(parents=True, exist_ok=True)
            image.save_as(folder / f"{index}.dcm", enforce_file_format=True)
        bench.spool.store(identity, "1", (draft.files / "ki/0.dcm").read_bytes())
        if report:
            write_notice(study, "A reason.", 1, draft.files / "report_dicom")
        draft.summarise(Summary("result", 1, "", ""))
        bench.sender.add(study, outcome := study.add_outcome(draft))
        return outcome

    return queue


def classes(instances):
    return [one.SOPClassUID for one in instances]


def test_results_that_the_archive_stalls_on_hold_up_no_other(bench, archive, queue):
    go_on, stalled = threading.Event(), []
    archive.mood = lambda one, _: 0 if one.PatientID == "healthy" else stalled.append(one) or 0 * go_on.wait()
    slow = [queue(f"slow {index}") for index in range(3)]
    try:
        bench.deliver(lambda: len(stalled) == 3)
        healthy = queue("healthy")
        bench.deliver(lambda: healthy.delivered)
        assert len(stalled) == 3 and not any(one.problem for one in slow), "It waited until they had timed out."
    finally:
        go_on.set()
    bench.deliver()
    assert len(archive.received) == len({one.SOPInstanceUID for one in archive.received}) == 4 * 7


@pytest.mark.parametrize("how", ["status", "abort"])
def test_a_refused_pdf_goes_as_pages_and_another_class_is_left_out_until_it_is_taken(bench, archive, queue, how):
    def mood(instance, association):
        if instance.SOPClassUID in (PET, SecondaryCaptureImageStorage):
            return 0
        return 0x0122 if how == "status" else association.abort() or 0x0110

    archive.mood, outcome = mood, queue("P", report=True)
    bench.deliver()
    assert classes(archive.received) == [PET] * 6 + [SecondaryCaptureImageStorage]
    assert "refuses Comprehensive 3D SR" in bench.status()["P"]["outcomes"][0]["problem"]

    archive.mood = lambda *_: 0
    bench.deliver(lambda: not outcome.pending)
    assert classes(archive.received)[7:] == [Comprehensive3DSRStorage] and not outcome.problem


def test_a_refused_class_keeps_no_study_in_the_spool_but_refused_images_do(bench, archive, queue, jobs):
    offers = []

    def mood(instance, _):
        offers.append(instance.PatientID)
        return 0 if instance.SOPClassUID == PET and instance.PatientID == "P" else 0xC000

    archive.mood, partly, unsent = mood, queue("P", report=True), queue("Q")
    bench.deliver(lambda: partly.delivered and offers.count("Q") > 4 * 7)
    assert EncapsulatedPDFStorage.name in partly.problem and not unsent.delivered
    bench.set(keep_s=0)
    assert list(bench.process()) == ["Q"] and not partly.pending


def test_a_notice_reaches_dcmtk_as_an_image_where_the_pdf_has_no_context(network, new_study, tool, tmp_path):
    (tmp_path / "profile").write_text(PROFILE)
    archive = StoreScp(network, tmp_path / "archive", "-xf", tmp_path / "profile", "Picky").start()
    service, study = Service(network, tmp_path, archive.address), new_study("P")
    (service.spool / "inbox" / "P").mkdir()
    (service.spool / "inbox" / "P" / "stray.csv").touch()
    service.send(study.paths)
    assert service.wait(study, "failed")["outcomes"][0]["problem"] is None
    (page,) = archive.instances()
    assert (page.SOPClassUID, page.StudyInstanceUID) == (SecondaryCaptureImageStorage, study.uid)
    assert "no result" in page.SeriesDescription and page.pixel_array.min() < 100
    assert "Error" not in (found := tool("dciodvfy", *archive.paths(), check=False)), found


def test_a_response_is_not_lost_to_a_reactor_thread_that_wakes_late(archive, new_study, monkeypatch):
    """On a busy host pynetdicom's reactor can look for a message after a request has gone out. Here it always does."""
    reserve = c_store.reserve_responses

    def with_a_late_reactor(association):
        reserve(association)
        association.dimse_timeout, send = 5, association.dimse.send_msg

        def send_and_look(*arguments):
            send(*arguments)
            until(lambda: not association.dimse.msg_queue.empty(), pause_s=0.001)
            association.dimse.get_msg(block=False)

        association.dimse.send_msg = send_and_look

    monkeypatch.setattr(c_store, "reserve_responses", with_a_late_reactor)
    paths = new_study("P").passes[0]
    assert list(choose_archive(archive.address, Tls()).send(paths)) == paths
