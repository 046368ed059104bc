"""Values from headers that may be incomplete or malformed."""

import logging
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from pydicom import DataElement, Dataset
from pydicom.charset import python_encoding
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue

Element = DataElement | RawDataElement


def looks_like_dicom(start: bytes) -> bool:
    """From a file's first 132 bytes. Without a preamble, it begins with an element of group 2 or 8."""
    return start[128:132] == b"DICM" or start[:2] in (b"\2\0", b"\x08\0")


def element_text(element: Element) -> str:
    """The value as it is written in a file. Raw elements are not converted, which would take most of the time."""
    value = element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip(" \0")
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute's value, or "" if it is absent, empty or unreadable."""
    try:
        return element_text(dataset[keyword])
    except Exception:
        return ""


def terms(dataset: Dataset, keyword: str) -> list[str]:
    """The values of a code string."""
    return [term.strip() for term in text(dataset, keyword).upper().split("\\") if term.strip()]


def first_item(dataset: Dataset, keyword: str) -> Dataset:
    """A sequence's first item, or an empty one."""
    try:
        return dataset[keyword].value[0]
    except Exception:
        return Dataset()


def number(value: str, default: float = math.nan) -> float:
    try:
        result = float(value.replace(",", "."))
    except ValueError:
        return default
    return result if math.isfinite(result) else default


@lru_cache(maxsize=8192)
def numbers(value: str, count: int) -> tuple[float, ...]:
    """That many numbers, or as many NaN."""
    parts = value.split("\\")
    return tuple(map(number, parts)) if len(parts) == count else (math.nan,) * count


def repair_character_set(dataset: Dataset) -> None:
    """Spell SpecificCharacterSet as the standard does. An unknown one becomes Latin-1, in which any bytes are text."""

    def letters(term: str) -> str:
        return re.sub("[^A-Z0-9]", "", term.upper())

    stated = text(dataset, "SpecificCharacterSet").split("\\")
    if not all(term in python_encoding for term in stated):
        known = {letters(term): term for term in python_encoding} | {"UTF8": "ISO_IR 192"}
        repaired = [known.get(letters(term)) for term in stated]
        dataset.add_new("SpecificCharacterSet", "CS", "ISO_IR 100" if None in repaired else repaired)


@contextmanager
def quiet_pydicom() -> Iterator[None]:
    """pydicom's warnings quote values and file names, either of which can identify a patient."""
    logger = logging.getLogger("pydicom")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            yield
    finally:
        logger.setLevel(level)
