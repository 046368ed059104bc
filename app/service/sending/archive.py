"""Where results go."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID

from pgssd.app.service.network import ae_title
from pgssd.app.service.tls import Tls
from pgssd.errors import Refusal

ALREADY_STORED = 0x0111
"""The status with which some archives answer an instance that they have."""

OUT_OF_RESOURCES = range(0xA700, 0xA800)

Encoding = tuple[UID, UID]
"""A SOP class and a transfer syntax."""

_PEER = re.compile(r"(?P<title>[^@/]+)@(?:\[(?P<address>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})")


class Undelivered(Exception):
    """Some files were not stored. The message is fit for the log and the status, so it never quotes the archive.

    `refused` are the files that the archive answered with a failure, or at which it stopped answering.
    """

    def __init__(self, message: str, refused: Collection[Path] = ()) -> None:
        super().__init__(message)
        self.refused = refused


class Archive(Protocol):
    @property
    def name(self) -> str:
        """Its address, without credentials."""

    def send(self, paths: Sequence[Path]) -> Iterator[Path]:
        """Yield each file that the archive confirms, and raise `Undelivered` in the end if any is left.

        Several threads may send at once.
        """


def encodings(paths: Sequence[Path]) -> dict[Path, Encoding]:
    """One file is read in each folder, since a folder of results holds series of one kind."""
    metas = {folder: read_file_meta_info(path) for folder, path in {path.parent: path for path in paths}.items()}
    return {path: (metas[path.parent].MediaStorageSOPClassUID, metas[path.parent].TransferSyntaxUID) for path in paths}


def choose_archive(send_to: str, tls: Tls) -> Archive:
    """No refusal quotes `send_to`, which may hold a password."""
    scheme = send_to.partition("://")[0].lower()
    is_url, secure = scheme in ("http", "https"), scheme == "https" or (tls.send and scheme != "http")
    if (tls.send or tls.send_ca) and not secure:
        raise Refusal("The results would be sent without TLS. Give an https URL, or --send-tls with AET@HOST:PORT.")
    context = tls.client_context() if secure else None
    if is_url:
        from pgssd.app.service.sending.stow import StowArchive

        return StowArchive(send_to, tls)
    if not (peer := _PEER.fullmatch(send_to)) or not 0 < int(peer["port"]) < 2**16:
        raise Refusal("--send-to is no archive. Write it as PACS@10.0.0.5:104 or as https://pacs.example/dicom-web.")
    from pgssd.app.service.sending.c_store import CStoreArchive

    title, host = ae_title(peer["title"], "--send-to"), peer["address"] or peer["host"]
    return CStoreArchive(title, host, int(peer["port"]), context)
