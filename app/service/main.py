"""The service's three parts: the receiver, the processor and the sender."""

import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from pgssd.app.service.log import describe_fault, mute_others
from pgssd.app.service.migration import migrate
from pgssd.app.service.network import AE_TITLE
from pgssd.app.service.policy import LONGEST_POLL_S, Policy
from pgssd.app.service.processing.processor import Processor
from pgssd.app.service.receiving.callers import Listener
from pgssd.app.service.receiving.intake import Intake
from pgssd.app.service.receiving.receiver import start_receiver
from pgssd.app.service.schedule import Schedule
from pgssd.app.service.sending.archive import Archive
from pgssd.app.service.sending.delivery import Sender
from pgssd.app.service.spool import Spool
from pgssd.errors import Refusal
from pgssd.settings import Settings

_AFTER_A_FAULT_S = 30

logger = logging.getLogger(__name__)


def run_service(
    folder: Path, inbox: Path | None, listener: Listener, archive: Archive, policy: Policy, settings: Settings
) -> None:
    """Serve until a signal ends the process."""
    if inbox and not (inbox.is_dir() and os.access(inbox, os.R_OK | os.X_OK)):
        raise Refusal(f"The inbox {inbox} is no folder that the service can read. Make it, or check --inbox.")
    os.umask(0o077)
    spool = Spool(folder.absolute())
    lock = spool.claim()
    mute_others()
    if spool.needs_migration:
        migrate(spool)
    schedule, sender = Schedule(spool.studies(), policy.quiet_s), Sender(spool, archive)
    start_receiver(listener, Intake(spool, schedule, policy.reserve_gb))
    logger.info(
        "Listening as %s on %s port %d. Results go to %s.", AE_TITLE, listener.address, listener.port, archive.name
    )
    threading.Thread(target=_repeat, args=(sender.step, policy.poll_s), daemon=True).start()
    _repeat(Processor(spool, lock, inbox or spool.inbox, schedule, policy, settings, sender.add).step, policy.poll_s)


def _repeat(step: Callable[[], None], pause_s: float) -> None:
    """A step that takes long over many studies is followed by a longer pause."""
    while True:
        start_s = time.thread_time()
        try:
            step()
        except Exception as error:
            logger.error("The spool or the inbox cannot be used: %s", describe_fault(error))
            time.sleep(_AFTER_A_FAULT_S)
        time.sleep(min(max(pause_s, 10 * (time.thread_time() - start_s)), LONGEST_POLL_S))
