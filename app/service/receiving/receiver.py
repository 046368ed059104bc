"""The C-ECHO and C-STORE provider."""

import logging
import math
import socket
import threading
from functools import partial
from ssl import SSLContext
from typing import Any

from pydicom import uid
from pynetdicom import evt
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from pgssd.app.service.network import TCP_HANDLERS, new_entity
from pgssd.app.service.receiving.callers import Listener
from pgssd.app.service.receiving.intake import Intake
from pgssd.dicom.reading.scan import PET_CLASSES
from pgssd.errors import Refusal

_MAX_ASSOCIATIONS = 32
_HANDSHAKE_S = 30
_CALLER_NOT_RECOGNISED = (0x01, 0x01, 0x03)
_PREFERRED_SYNTAXES = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian),
    *(uid.ExplicitVRBigEndian, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
)
_MAYBE_LOSSLESS = (uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless)
_READABLE = (*_PREFERRED_SYNTAXES, *_MAYBE_LOSSLESS)

logger = logging.getLogger(__name__)


def start_receiver(listener: Listener, intake: Intake) -> ThreadedAssociationServer:
    """Listen in threads of its own."""
    entity = new_entity()
    entity.add_supported_context(Verification)
    entity.require_called_aet, entity.maximum_associations = True, _MAX_ASSOCIATIONS
    try:
        server = entity.make_server(
            (listener.address, listener.port),
            evt_handlers=[
                *TCP_HANDLERS,
                (evt.EVT_REQUESTED, _negotiate, [listener]),
                (evt.EVT_C_STORE, intake.store),
                (evt.EVT_ACSE_RECV, intake.note_release),
            ],
            server_class=_Server,
            request_handler=partial(_Connection, listener.context),
        )
    except OSError as error:
        raise Refusal(
            f"The service cannot listen on {listener.address} port {listener.port}: {error.strerror}. "
            "Choose another --port or --listen."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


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
        _choose_syntaxes(request.presentation_context_definition_list)
        association.network_timeout_response = "A-RELEASE"  # a sender that is only idle answers, and has not broken off
    finally:  # pynetdicom swallows an exception here and goes on, which must not admit anyone
        if not admitted:
            association.acse.send_reject(*_CALLER_NOT_RECOGNISED)
            association.kill()


def _choose_syntaxes(contexts: list[PresentationContext]) -> None:
    """Reject PET that could not be read, so that its sender falls back. What may be lossy is a last resort.

    pynetdicom accepts the first syntax of any storage context. As one for Verification, a context is rejected for its
    transfer syntaxes, and the answer does not name the abstract syntax.
    """
    for context in contexts:
        context.transfer_syntax.sort(key=lambda syntax: _READABLE.index(syntax) if syntax in _READABLE else math.inf)
    lossless = {one.abstract_syntax for one in contexts if set(one.transfer_syntax) & set(_PREFERRED_SYNTAXES)}
    for context in contexts:
        taken = _PREFERRED_SYNTAXES if context.abstract_syntax in lossless else _READABLE
        if context.abstract_syntax in PET_CLASSES and not set(context.transfer_syntax) & set(taken):
            context.abstract_syntax = Verification
