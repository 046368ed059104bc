"""Sending by DICOMweb STOW-RS. No message quotes the library's errors or the archive's, which can hold credentials."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

import requests
from pydicom.filereader import read_file_meta_info

from pgssd.app.service.network import TIMEOUT_S
from pgssd.app.service.sending.archive import ALREADY_STORED, OUT_OF_RESOURCES, Undelivered
from pgssd.app.service.tls import Tls
from pgssd.errors import Refusal
from pgssd.runtime.batching import in_batches

_REQUEST_BYTES, _REQUEST_FILES = 16 * 2**20, 100
_ALREADY_STORED_IN_AZURE = 45070
_STORED, _FAILED, _INSTANCE_UID, _FAILURE_REASON = "00081199", "00081198", "00081155", "00081197"
_CONFLICT = 409
_ABOUT_THE_FILES = (400, 413, 415, 422, 500)
"""The HTTP errors with which archives reject a request for what it holds."""


class StowArchive:
    def __init__(self, url: str, tls: Tls) -> None:
        try:
            parts = urlsplit(url)
            if not parts.hostname or parts.port == 0 or parts.query or parts.fragment or "@" in parts.path:
                raise ValueError
        except ValueError:
            raise Refusal(
                "The URL of --send-to is not valid. Write it as https://USER:PASSWORD@HOST:PORT/dicom-web, without a "
                "query, and with a password's special characters percent-encoded."
            ) from None
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._tls, self._headers = tls, {"Accept": "application/dicom+json"}
        self._login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        if token := os.environ.get("PGSSD_STOW_TOKEN", "").strip():
            self._headers["Authorization"] = f"Bearer {token}"

    def send(self, paths: Sequence[Path]) -> Iterator[Path]:
        left, refused = len(paths), list[Path]()
        with requests.Session() as session:
            for group in _requests(paths):
                try:
                    reply = self._post(session, group)
                except Undelivered as undelivered:
                    raise Undelivered(str(undelivered), [*refused, *undelivered.refused]) from None
                answers = _answers(reply)
                for path in group:
                    answer = answers.get(read_file_meta_info(path).MediaStorageSOPInstanceUID)
                    if answer in (0, ALREADY_STORED, _ALREADY_STORED_IN_AZURE):
                        left -= 1
                        yield path
                    elif (answer is not None or not reply.ok) and answer not in OUT_OF_RESOURCES:
                        refused.append(path)
        if left:
            raise Undelivered(
                f"The archive did not confirm {left} instance(s). Check the URL, and the archive's log.", refused
            )

    def _post(self, session: requests.Session, paths: Sequence[Path]) -> requests.Response:
        boundary, tls = secrets.token_hex(16), self._tls
        head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        body = b"".join([*(head + path.read_bytes() + b"\r\n" for path in paths), f"--{boundary}--\r\n".encode()])
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        try:
            reply = session.post(
                f"{self.name}/studies",
                body,
                headers=self._headers | {"Content-Type": kind},
                auth=self._login,
                verify=str(tls.send_ca) if tls.send_ca else True,
                cert=(str(tls.cert), str(tls.key or tls.cert)) if tls.cert else None,
                timeout=TIMEOUT_S,
            )
        except requests.exceptions.SSLError:
            raise Undelivered("TLS with the archive failed. Check its certificate, and --send-ca.") from None
        except requests.ConnectionError:
            raise Undelivered("The archive cannot be reached.") from None
        except requests.Timeout:
            raise Undelivered("The archive did not answer.", paths) from None
        except Exception as error:
            raise Undelivered(f"The exchange with the archive failed with {type(error).__name__}.") from None
        if not reply.ok and reply.status_code != _CONFLICT:
            refused = paths if reply.status_code in _ABOUT_THE_FILES else ()
            raise Undelivered(f"The archive answered with HTTP status {reply.status_code}.", refused)
        return reply


def _requests(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """A request holds files of one folder, so that an archive which rejects it whole rejects only one SOP class."""
    for _, group in groupby(paths, lambda path: path.parent):
        sized = ((path, path.stat().st_size) for path in group)
        yield from in_batches(sized, most_items=_REQUEST_FILES, most_bytes=_REQUEST_BYTES)


def _answers(reply: requests.Response) -> dict[str, int]:
    """The failure reason of each instance that the reply names, or 0 if it is stored.

    Only what is named counts, since a login page also has the status 200.
    """
    read = _items_of_xml if "xml" in reply.headers.get("Content-Type", "").lower() else _items_of_json
    with suppress(ValueError, TypeError, LookupError, AttributeError, ElementTree.ParseError):
        failed = {item.get(_INSTANCE_UID, ""): int(item.get(_FAILURE_REASON, 0)) or -1 for item in read(reply, _FAILED)}
        return {item.get(_INSTANCE_UID, ""): 0 for item in read(reply, _STORED)} | failed
    return {}


def _items_of_json(reply: requests.Response, sequence: str) -> Iterator[dict[str, str]]:
    found = reply.json()
    for dataset in found if isinstance(found, list) else [found]:
        for item in dataset.get(sequence, {}).get("Value") or ():
            yield {tag: element["Value"][0] for tag, element in item.items() if element.get("Value")}


def _items_of_xml(reply: requests.Response, sequence: str) -> Iterator[dict[str, str]]:
    for item in ElementTree.fromstring(reply.content).iterfind(f"{{*}}DicomAttribute[@tag='{sequence}']/{{*}}Item"):
        yield {element.get("tag", ""): element.findtext("{*}Value", "").strip() for element in item}
