"""Values from headers that may be incomplete or malformed."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from pydicom import DataElement, Dataset
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue

Element = DataElement | RawDataElement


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
