"""What a spool holds, read from its files, whether or not its service runs."""

import shutil
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pgssd.app.locks import is_locked
from pgssd.app.service.outcomes import Outcome
from pgssd.app.service.processing.inbox import files, match
from pgssd.app.service.schedule import WAITING, WITHHELD
from pgssd.app.service.screening import STATIC
from pgssd.app.service.spool import Spool, SpooledStudy
from pgssd.errors import Refusal


def read_status(folder: Path, inbox: Path | None) -> dict[str, Any]:
    spool, rows = Spool(folder), []
    spool.require_format()
    studies = spool.studies()
    for study in studies:
        with suppress(FileNotFoundError):  # it is being removed
            rows.append(_study(study))
    try:
        unused = match(inbox or spool.inbox, studies).unused
    except OSError as error:
        raise Refusal(f"The inbox cannot be read: {error.strerror}. Check --inbox.") from None
    return {
        "running": is_locked(folder),
        "free_gb": round(shutil.disk_usage(folder).free / 1e9, 1),
        "refusing_images": spool.refusing.exists(),
        "studies": rows,
        "unused_in_inbox": {str(path): reason for path, reason in unused.items()},
    }


def _study(study: SpooledStudy) -> dict[str, Any]:
    activity, outcomes = study.activity, [_outcome(outcome) for outcome in study.outcomes]
    at_rest = not activity or activity[0] in (STATIC[0], WITHHELD)
    if at_rest and not all(outcome["delivered"] for outcome in outcomes):
        state, detail = "sending", ""
    elif activity or not outcomes:
        state, detail = activity or WAITING
    else:
        state, detail = "delivered" if outcomes[-1]["kind"] == "result" else "failed", ""
    return {
        "key": study.key,
        **asdict(study.identity),
        "images": len(study.image_names),
        "given": [path.name for path in files(study.given)],
        "state": state,
        "detail": detail,
        "outcomes": outcomes,
    }


def _outcome(outcome: Outcome) -> dict[str, Any]:
    summary, delivered = outcome.summary, outcome.delivered
    return {
        "kind": summary.kind,
        "number": summary.number,
        "text": outcome.text or str(summary),
        "delivered": delivered and datetime.fromtimestamp(delivered, UTC).isoformat(timespec="seconds"),
        "problem": outcome.problem,
        "folder": str(outcome.files),
    }


def describe(status: dict[str, Any]) -> str:
    lines = [
        f"The service is {'running' if status['running'] else 'not running'}. Studies in the spool: "
        f"{len(status['studies'])}. Free: {status['free_gb']} GB."
    ]
    if status["refusing_images"]:
        lines.append("The last image was refused, because the disk is full or cannot be written. See the log.")
    for study in status["studies"]:
        lines += [
            "",
            f"{study['key']}  {study['state']}  {study['detail']}".rstrip(),
            f"  Patient {study['patient_id']}, accession {study['accession'] or 'none'}, study {study['study_uid']}",
            f"  {', '.join([str(study['images']) + ' images', *study['given']])}",
        ]
        for one in study["outcomes"]:
            fate = f"Delivered {one['delivered']}." if one["delivered"] else "Not delivered."
            title = f"{one['kind'].capitalize()} {one['number']}"
            lines.append(f"  {title}: {one['text']} {fate} {one['problem'] or ''}".rstrip())
    lines += [f"\nNot used, since {reason}: {path}" for path, reason in status["unused_in_inbox"].items()]
    return "\n".join(lines)
