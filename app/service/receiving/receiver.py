"""The C-ECHO and C-STORE provider."""

import logging
import socket
import threading
from collections.abc import Callable
from functools import partial
from ssl import SSLContext
from typing import Any

from pydicom import uid
from pynetdicom import evt
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from pgssd.app.service.network import TCP_HANDLERS, new_entity
from pgssd.app.service.receiving.callers import Listener
from pgssd.errors import Refusal

_MAX_ASSOCIATIONS = 32
_HANDSHAKE_S = 30
_CALLER_NOT_RECOGNISED = (0x01, 0x01, 0x03)
_PREFERRED_SYNTAXES = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian),
    uid.ExplicitVRBigEndian,
)

logger = logging.getLogger(__name__)


def start_receiver(listener: Listener, store: Callable[[Event], int]) -> None:
    """Listen in threads of its own, until the process ends."""
    entity = new_entity()
    entity.add_supported_context(Verification)
    entity.require_called_aet, entity.maximum_associations = True, _MAX_ASSOCIATIONS
    try:
        server = entity.make_server(
            (listener.address, listener.port),
            evt_handlers=[*TCP_HANDLERS, (evt.EVT_REQUESTED, _negotiate, [listener]), (evt.EVT_C_STORE, store)],
            server_class=_Server,
            request_handler=partial(_Connection, listener.context),
        )
    except OSError as error:
        raise Refusal(
            f"The service cannot listen on {listener.address} port {listener.port}: {error.strerror}. "
            "Choose another --port or --listen."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()


class _Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


class _Connection(RequestHandler):
    """pynetdicom shakes hands in the thread that accepts connections, where one silent caller would block the rest."""

    def __init__(self, context: SSLContext | None, *arguments: Any) -> None:
        self._context = context
        super().__init__(*arguments)

    def handle(self) -> None:
        if self._context:
            try:
                self.request.settimeout(_HANDSHAKE_S)
                self.request = self._context.wrap_socket(self.request, server_side=True)
            except OSError as error:
                logger.warning("The TLS handshake with %s failed: %s", self.client_address[0], error)
                return
        super().handle()


def _negotiate(event: Event, listener: Listener) -> None:
    association, admitted = event.assoc, False
    try:
        request: Any = association.requestor.primitive
        title, address = request.calling_ae_title, association.requestor.address
        if not (admitted := listener.admits(title, address)):
            logger.warning("The caller %r at %s is rejected: --allow does not name it.", title, address)
        elif request.called_ae_title != association.acceptor.ae_title:
            logger.warning("The caller %r at %s is rejected: it called %r.", title, address, request.called_ae_title)
        for context in request.presentation_context_definition_list:  # pynetdicom takes the first, even a lossy one
            context.transfer_syntax.sort(key=_rank)
    finally:  # pynetdicom swallows an exception here and goes on, which must not admit anyone
        if not admitted:
            association.acse.send_reject(*_CALLER_NOT_RECOGNISED)
            association.kill()


def _rank(syntax: uid.UID) -> int:
    return _PREFERRED_SYNTAXES.index(syntax) if syntax in _PREFERRED_SYNTAXES else len(_PREFERRED_SYNTAXES)
