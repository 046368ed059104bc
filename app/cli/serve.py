"""`pgssd serve`: the service beside a PACS."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from pgssd.app.cli.options import Config, with_settings
from pgssd.app.cli.terminal import set_up_logging
from pgssd.app.process import printable
from pgssd.app.unattended import SHARED_FIELDS, shared_settings

_INCOMPLETE_PER_QUIET = 6


@with_settings(SHARED_FIELDS)
def serve(
    spool: Annotated[Path, typer.Option(metavar="DIR", help="Where studies and results wait. New, empty or a spool.")],
    port: Annotated[int | None, typer.Option(min=1, max=65535, metavar="N", help="The port to listen on.")] = None,
    send_to: Annotated[
        str | None,
        typer.Option(metavar="AET@HOST:PORT|URL", envvar="PGSSD_SEND_TO", help="The archive: C-STORE, or STOW-RS."),
    ] = None,
    listen: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="AET[@HOST]", help="A caller to admit. May be repeated. Required when not on loopback."),
    ] = None,
    quiet_seconds: Annotated[
        float, typer.Option(min=0, metavar="S", help="Start a study when no image has come for this long.")
    ] = 900,
    expected_passes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="A study with fewer passes is incomplete.")
    ] = None,
    incomplete_seconds: Annotated[
        float | None,
        typer.Option(min=0, metavar="S", help="Wait this long for missing images.  [default: 6 x --quiet-seconds]"),
    ] = None,
    job_seconds: Annotated[
        float, typer.Option(min=1, max=1e7, metavar="S", help="Stop a job that takes longer.")
    ] = 14400,
    keep_hours: Annotated[float, typer.Option(min=0, metavar="H", help="Keep images this long after delivery.")] = 72,
    reserve_gb: Annotated[
        float | None,
        typer.Option(min=0, metavar="GB", help="Refuse images below this free space.  [default: 10, or 10% if less]"),
    ] = None,
    inbox: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where blood files are handed in.  [default: inbox in the spool]")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Listen with TLS and this certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its key, if that is another file.")] = None,
    tls_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Callers must show a certificate signed by these.")
    ] = None,
    send_tls: Annotated[bool, typer.Option("--send-tls", help="Send by C-STORE with TLS.")] = False,
    send_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Trust these for the archive, in place of the usual ones.")
    ] = None,
    status: Annotated[bool, typer.Option("--status", help="Print what the spool holds, and exit.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With --status, print JSON.")] = False,
    config: Config = None,
    **options: object,
) -> None:
    """Receive studies as AE title PGSSD, and send their results to an archive."""
    if status:
        from pgssd.app.service.status import describe, read_status

        found = read_status(spool, inbox)
        print(json.dumps(found, indent=2) if as_json else printable(describe(found)))
        return
    if port is None or send_to is None:
        raise typer.BadParameter("Give --port and --send-to, or ask for --status.")
    settings = shared_settings(config, options)
    from pgssd.app.service.main import run_service
    from pgssd.app.service.policy import Policy
    from pgssd.app.service.receiving.callers import Listener
    from pgssd.app.service.sending.archive import choose_archive
    from pgssd.app.service.tls import Tls

    set_up_logging(logging.INFO)
    tls = Tls(tls_cert, tls_key, tls_ca, send_tls, send_ca)
    if incomplete_seconds is None:
        incomplete_seconds = _INCOMPLETE_PER_QUIET * quiet_seconds
    policy = Policy(quiet_seconds, incomplete_seconds, expected_passes, job_seconds, keep_hours * 3600, reserve_gb)
    run_service(
        spool, inbox, Listener.of(listen, port, allow or (), tls), choose_archive(send_to, tls), policy, settings
    )
