"""Tables that people open in a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pgssd import RESEARCH_USE

Row = dict[str, Any]


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write rows with the same keys. A byte-order mark tells spreadsheets of UTF-8 where it matters."""
    content = io.StringIO()
    writer = csv.writer(content, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*rows[0], "intended_use"])
    writer.writerows([*map(_cell, row.values()), RESEARCH_USE] for row in rows)
    text = content.getvalue()
    path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _cell(value: object) -> object:
    """Text that a spreadsheet could take for a formula, a number or a date gets an apostrophe."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value if value[0].isalpha() else f"'{value}"
    return float(f"{value:.6g}") if isinstance(value, float) else value
