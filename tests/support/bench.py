"""The service's parts in the test's own process, stepped by hand, and an archive with moods. All listen on loopback."""

import os
import socketserver
from dataclasses import replace

import pydicom
from pynetdicom import AE, build_context, evt

from pgssd.app.service.migration import migrate
from pgssd.app.service.network import TCP_HANDLERS
from pgssd.app.service.policy import Policy
from pgssd.app.service.processing.processor import Processor
from pgssd.app.service.receiving.callers import Listener
from pgssd.app.service.receiving.intake import Intake
from pgssd.app.service.receiving.receiver import start_receiver
from pgssd.app.service.schedule import Schedule
from pgssd.app.service.sending.archive import choose_archive
from pgssd.app.service.sending.c_store import reserve_responses
from pgssd.app.service.sending.delivery import Sender
from pgssd.app.service.spool import Spool
from pgssd.app.service.status import read_status
from pgssd.app.service.tls import Tls
from pgssd.settings import Settings
from support.rig import until

PET = pydicom.uid.PositronEmissionTomographyImageStorage


class MoodyArchive:
    """Keeps every copy that it is sent. `mood` is asked for each instance's status, and may take its time."""

    def __init__(self):
        self.received, self.mood = [], lambda instance, association: 0
        entity = AE("ARCHIVE")
        entity.add_supported_context(PET)
        entity.maximum_associations = 32
        handlers = [*TCP_HANDLERS, (evt.EVT_C_STORE, self._store)]
        self._server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
        self.address = f"ARCHIVE@127.0.0.1:{self._server.server_address[1]}"

    def _store(self, event):
        instance = event.dataset
        instance.file_meta = event.file_meta
        if not (status := self.mood(instance, event.assoc)):
            self.received.append(instance)
        return status

    def of(self, patient_id):
        return [one for one in self.received if one.PatientID == patient_id]

    def close(self):
        self._server.shutdown()


class Bench:
    """Every study is due at once, and has its last chance."""

    def __init__(self, folder, archive):
        self.spool, self.archive = Spool(folder), archive
        self.policy = Policy(0, 0, None, 600, 3600, 0)
        self.start()

    def start(self):
        self.lock = self.spool.claim()
        if self.spool.needs_migration:
            migrate(self.spool)
        self.schedule = Schedule(self.spool.studies(), 0)
        self.sender = Sender(self.spool, choose_archive(self.archive.address, Tls()))
        settings = Settings(denoiser="none", motion_correction=False)
        self.processor = Processor(
            self.spool, self.lock, self.spool.inbox, self.schedule, self.policy, settings, self.sender.add
        )
        self.server = start_receiver(Listener("127.0.0.1", 0, (), None), Intake(self.spool, self.schedule, 0))

    def close(self):
        socketserver.BaseServer.shutdown(self.server)
        self.server.server_close()
        os.close(self.lock)

    def restart(self):
        self.close()
        self.start()

    def set(self, **policy):
        self.policy = self.processor.policy = replace(self.policy, **policy)

    def connect(self, contexts=None):
        contexts = contexts or [build_context(PET, pydicom.uid.ExplicitVRLittleEndian)]
        port = self.server.server_address[1]
        return AE("SCANNER").associate("127.0.0.1", port, contexts, "PGSSD", evt_handlers=TCP_HANDLERS)

    def send(self, images, end="release", **elements):
        """Send files or datasets in one association, and end that with `release`, with `abort`, or not at all."""
        association = self.connect()
        reserve_responses(association)
        for one in images:
            image = one if isinstance(one, pydicom.Dataset) else pydicom.dcmread(one)
            image.update(elements)
            assert association.send_c_store(image).Status == 0
        if end:
            getattr(association, end)()
            until(lambda: not any(map(self.schedule.transfers.is_open, self.spool.studies())), pause_s=0.005)
        return association

    def hand_in(self, folder, **files):
        (self.spool.inbox / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (self.spool.inbox / folder / ".".join(name.rsplit("_", 1))).write_text(content)

    def process(self):
        """The status of each study by its PatientID, once none is due."""
        self.processor.step()
        while self.schedule.due():
            self.processor.step()
        return self.status()

    def status(self):
        return {row["patient_id"]: row for row in read_status(self.spool.folder, None)["studies"]}

    def deliver(self, condition=None):
        """Send until all is delivered, or until the condition holds."""

        def delivered():
            return all(one.delivered for study in self.spool.studies() for one in study.outcomes)

        until(lambda: self.sender.step() or (condition or delivered)(), pause_s=0.01)

    def expire(self):
        self.deliver()
        self.set(keep_s=0)
        assert not self.process()
        self.set(keep_s=3600)
