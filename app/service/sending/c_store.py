"""Sending by C-STORE."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from ssl import SSLContext

from pydicom import dcmread
from pydicom.uid import ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from pgssd.app.service.network import TCP_HANDLERS, new_entity
from pgssd.app.service.sending.archive import ALREADY_STORED, OUT_OF_RESOURCES, Encoding, Undelivered, encodings


@dataclass(frozen=True)
class CStoreArchive:
    title: str
    host: str
    port: int
    context: SSLContext | None

    @property
    def name(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"

    def send(self, paths: Sequence[Path]) -> Iterator[Path]:
        files, problem, refused = encodings(paths), None, []
        association = self._associate(set(files.values()))
        try:
            accepted = {(one.abstract_syntax, one.transfer_syntax[0]) for one in association.accepted_contexts}
            for index, (path, (sop_class, syntax)) in enumerate(files.items()):
                if not accepted & {(sop_class, syntax), (sop_class, ImplicitVRLittleEndian)}:
                    problem = f"The archive does not accept {sop_class.name}. Enable that SOP class there."
                    refused.append(path)
                    continue
                status, instance = None, path if (sop_class, syntax) in accepted else dcmread(path)
                if association.is_established:
                    status = association.send_c_store(instance, msg_id=index % 0xFFFF + 1).get("Status")
                if status is None:
                    raise Undelivered("The archive broke off the association, or did not answer.", [*refused, path])
                if status == ALREADY_STORED or code_to_category(status) in ("Success", "Warning"):
                    yield path
                    continue
                problem = f"The archive refused an instance of {sop_class.name} with status 0x{status:04X}."
                if status in OUT_OF_RESOURCES:
                    break
                refused.append(path)
        finally:
            association.release()
        if problem:
            raise Undelivered(problem, refused)

    def _associate(self, needed: set[Encoding]) -> Association:
        proposed = needed | {(sop_class, ImplicitVRLittleEndian) for sop_class, _ in needed}
        try:
            association = new_entity().associate(
                self.host,
                self.port,
                [build_context(*encoding) for encoding in sorted(proposed)],
                ae_title=self.title,
                tls_args=(self.context, self.host) if self.context else None,
                evt_handlers=TCP_HANDLERS,
            )
        except OSError as error:
            raise Undelivered(f"The archive cannot be reached: {error.strerror}.") from None
        if association.is_rejected:
            raise Undelivered("The archive rejected the association. Check its AE title, and that it knows PGSSD.")
        if not (association.is_established or association.rejected_contexts):
            raise Undelivered(f"The archive cannot be reached{', or TLS failed' * bool(self.context)}.")
        reserve_responses(association)
        return association


def reserve_responses(association: Association) -> None:
    """Keep pynetdicom's reactor thread from taking a response, for which the sender would wait until the timeout.

    `send_c_store` pauses that thread, but can mistake the last pause for this one while the thread waits for a core.
    The reactor alone asks without blocking, and an archive sends no requests for it to serve.
    """
    take = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: take(block) if block else (None, None)  # type: ignore[method-assign]
