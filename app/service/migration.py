"""Bringing a spool of format 1, as release 0.1.0 left it, to format 2. A step that a kill cuts short is repeated."""

from contextlib import suppress

from pydicom import dcmread

from pgssd.app.service.identity import scan_mark
from pgssd.app.service.spool import Spool, SpooledStudy


def migrate(spool: Spool) -> None:
    """The summaries lose their text, which can quote a user's file, and each study gets the names of its scans."""
    for study in map(SpooledStudy, (spool.folder / "studies").iterdir()):
        for outcome in study.outcomes:
            text, summary = outcome.text, outcome.summary
            if text and not outcome.removed:
                outcome.describe(text)
            outcome.summarise(summary)
            if not outcome.pending:
                outcome.mark_delivered(whole=True)
        if not study.identity_file.exists():
            study.show_activity(None)
        for name in study.image_names[:1]:
            with suppress(Exception):  # a damaged image costs only the recognition of a respelt name
                study.add_mark("scans", scan_mark(dcmread(study.images / name, stop_before_pixels=True)))
    spool.mark_format()
