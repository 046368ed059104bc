"""Sending by C-STORE."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from ssl import SSLContext

from pydicom import dcmread
from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from pgssd.app.service.network import TCP_HANDLERS, new_entity
from pgssd.app.service.sending.archive import ALREADY_STORED, Undelivered

Kind = tuple[UID, UID]
"""A SOP class and a transfer syntax."""

_OUT_OF_RESOURCES = range(0xA700, 0xA800)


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
        kinds = {folder: _kind(path) for folder, path in {path.parent: path for path in paths}.items()}
        association, problem = self._associate(set(kinds.values())), None
        try:
            accepted = {(one.abstract_syntax, one.transfer_syntax[0]) for one in association.accepted_contexts}
            for index, path in enumerate(paths):
                sop_class, _ = kind = kinds[path.parent]
                if not accepted & {kind, (sop_class, ImplicitVRLittleEndian)}:
                    problem = f"The archive does not accept {sop_class.name}. Enable that SOP class there."
                    continue
                status, instance = None, path if kind in accepted else dcmread(path)
                if association.is_established:
                    status = association.send_c_store(instance, msg_id=index % 0xFFFF + 1).get("Status")
                if status is None:
                    raise Undelivered("The archive broke off the association, or did not answer.")
                if status == ALREADY_STORED or code_to_category(status) in ("Success", "Warning"):
                    yield path
                    continue
                problem = f"The archive refused an instance of {sop_class.name} with status 0x{status:04X}."
                if status in _OUT_OF_RESOURCES:
                    break
        finally:
            association.release()
        if problem:
            raise Undelivered(problem)

    def _associate(self, kinds: set[Kind]) -> Association:
        proposed = kinds | {(sop_class, ImplicitVRLittleEndian) for sop_class, _ in kinds}
        try:
            association = new_entity().associate(
                self.host,
                self.port,
                [build_context(*kind) for kind in sorted(proposed)],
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
        return association


def _kind(path: Path) -> Kind:
    """That of every file in the same folder, since a folder of results holds series of one kind."""
    meta = read_file_meta_info(path)
    return meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID
