"""What the receiving and the sending side of DICOM networking share."""

import socket
from contextlib import suppress

from pynetdicom import AE, _config, evt
from pynetdicom.events import Event

from pgssd.errors import Refusal

AE_TITLE = "PGSSD"
TIMEOUT_S, NEGOTIATION_S = 120, 30

_MAX_PDU_BYTES = 2**20

_config.LOG_HANDLER_LEVEL = "none"
_config.STORE_SEND_CHUNKED_DATASET = True  # files are sent as they lie, without being parsed
_config.UNRESTRICTED_STORAGE_SERVICE = True  # a router that forwards whole studies must not stall on their CT


def new_entity() -> AE:
    entity = AE(AE_TITLE)
    entity.maximum_pdu_size = _MAX_PDU_BYTES
    entity.connection_timeout = entity.acse_timeout = NEGOTIATION_S
    entity.dimse_timeout = entity.network_timeout = TIMEOUT_S
    return entity


def ae_title(text: str, option: str) -> str:
    title = text.strip()
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable() and "\\" not in title):
        raise Refusal(f"The AE title in {option} is not valid. Give 1 to 16 ASCII characters, without a backslash.")
    return title


def _prepare(event: Event) -> None:
    """Send at once. And never wait for ever on a peer that stops in the middle of a message."""
    if (link := event.assoc.dul.socket) and link.socket:
        link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.socket.settimeout(TIMEOUT_S)


def _acknowledge_at_once(event: Event) -> None:
    """A peer with Nagle's algorithm would wait 40 ms an image for a delayed ACK. Linux resets this on each send."""
    if (link := event.assoc.dul.socket) and link.socket:
        with suppress(OSError):
            link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


TCP_HANDLERS: list[evt.EventHandlerType] = [(evt.EVT_CONN_OPEN, _prepare), (evt.EVT_DATA_SENT, _acknowledge_at_once)]
