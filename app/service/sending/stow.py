"""Sending by DICOMweb STOW-RS. No message quotes the library's errors or the archive's, which can hold credentials."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from dicomweb_client.api import DICOMwebClient
from pydicom import Dataset, dcmread

from pgssd.app.service.network import TIMEOUT_S
from pgssd.app.service.sending.archive import ALREADY_STORED, Undelivered
from pgssd.app.service.tls import Tls
from pgssd.errors import Refusal
from pgssd.runtime.batching import in_batches

_REQUEST_BYTES, _REQUEST_FILES = 16 * 2**20, 100


class StowArchive:
    def __init__(self, url: str, tls: Tls) -> None:
        session = requests.Session()
        session.headers["Accept"] = "application/dicom+json"
        if token := os.environ.get("PGSSD_STOW_TOKEN", "").strip():
            session.headers["Authorization"] = f"Bearer {token}"
        if tls.send_ca:  # for each request, or else REQUESTS_CA_BUNDLE would win over it
            session.post = partial(session.post, verify=str(tls.send_ca))  # type: ignore[method-assign]
        if tls.cert:
            session.cert = (str(tls.cert), str(tls.key or tls.cert))
        try:
            parts = urlsplit(url)
            if not parts.hostname or parts.port == 0 or parts.query or parts.fragment or "@" in parts.path:
                raise ValueError
            if parts.username:
                session.auth = (unquote(parts.username), unquote(parts.password or ""))
            self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
            self._client = DICOMwebClient(self.name, session, chunk_size=sys.maxsize, timeout=TIMEOUT_S)
        except ValueError:
            raise Refusal(
                "The URL of --send-to is not valid. Write it as https://USER:PASSWORD@HOST:PORT/dicom-web, without a "
                "query, and with a password's special characters percent-encoded."
            ) from None
        self._client.set_http_retry_params(retry=False)

    def send(self, paths: Sequence[Path]) -> Iterator[Path]:
        left, sized = len(paths), ((path, path.stat().st_size) for path in paths)
        for group in in_batches(sized, most_items=_REQUEST_FILES, most_bytes=_REQUEST_BYTES):
            instances = {path: dcmread(path) for path in group}
            confirmed = _confirmed(self._post(list(instances.values())))
            stored = [path for path, one in instances.items() if one.file_meta.MediaStorageSOPInstanceUID in confirmed]
            left -= len(stored)
            yield from stored
        if left:
            raise Undelivered(f"The archive did not confirm {left} instance(s). Check the URL, and the archive's log.")

    def _post(self, instances: list[Dataset]) -> Dataset:
        try:
            return self._client.store_instances(instances)
        except requests.HTTPError as error:
            assert error.response is not None
            if error.response.status_code == HTTPStatus.CONFLICT:
                with suppress(ValueError, TypeError, KeyError):
                    return Dataset.from_json(error.response.json())
            raise Undelivered(f"The archive answered with HTTP status {error.response.status_code}.") from None
        except requests.exceptions.SSLError:
            raise Undelivered("TLS with the archive failed. Check its certificate, and --send-ca.") from None
        except (requests.ConnectionError, requests.Timeout):
            raise Undelivered("The archive cannot be reached.") from None
        except Exception as error:
            raise Undelivered(f"The exchange with the archive failed with {type(error).__name__}.") from None


def _confirmed(reply: Dataset) -> set[str]:
    """Only what the reply names counts as stored: a login page also has the status 200."""
    known = [item for item in reply.get("FailedSOPSequence") or () if item.get("FailureReason") == ALREADY_STORED]
    return {item.get("ReferencedSOPInstanceUID") for item in (*(reply.get("ReferencedSOPSequence") or ()), *known)}
