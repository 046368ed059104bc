"""TLS, for callers and towards the archive."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pgssd.errors import Refusal


@dataclass(frozen=True)
class Tls:
    """The options --tls-cert, --tls-key, --tls-ca, --send-tls and --send-ca."""

    cert: Path | None = None
    key: Path | None = None
    ca: Path | None = None
    send: bool = False
    send_ca: Path | None = None

    def __post_init__(self) -> None:
        if (self.key or self.ca) and not self.cert:
            raise Refusal("--tls-key and --tls-ca need the service's own certificate. Give it with --tls-cert.")

    def server_context(self) -> ssl.SSLContext | None:
        if not self.cert:
            return None
        context = self._with_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        if self.ca:
            context.verify_mode = ssl.CERT_REQUIRED
            with _loading("--tls-ca"):
                context.load_verify_locations(self.ca)
        return context

    def client_context(self) -> ssl.SSLContext:
        """It checks the archive's certificate and name."""
        with _loading("--send-ca"):
            context = ssl.create_default_context(cafile=self.send_ca)
        return self._with_certificate(context)

    def _with_certificate(self, context: ssl.SSLContext) -> ssl.SSLContext:
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self.cert:
            with _loading("--tls-cert or --tls-key"):
                context.load_cert_chain(self.cert, self.key, password="")
        return context


@contextmanager
def _loading(option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(
            f"The file of {option} cannot be used: {error.strerror}. Give a PEM file, without a passphrase."
        ) from None
