"""What is known of where a study came from, whatever its format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from pgssd.bids.layout import Layout


@dataclass(frozen=True, eq=False)
class Origin:
    """`path` and `layout` belong to a NIfTI input, whose results keep its layout. `injection` may have a made-up date.

    `notes` are the assumptions made in reading, and `warnings` those that deserve a look. `identity` tells the record
    which images these were, and `scanner` holds PET-BIDS fields that describe how they were made. Only `path` and
    `patient` can name anybody.
    """

    format: Literal["DICOM", "PET-BIDS", "arrays"] = "arrays"
    path: Path | None = None
    patient: str = ""
    injection: datetime | None = None
    dose_bq: float | None = None
    infused: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    identity: Mapping[str, Any] = field(default_factory=dict)
    scanner: Mapping[str, Any] = field(default_factory=dict)
    layout: Layout | None = None
