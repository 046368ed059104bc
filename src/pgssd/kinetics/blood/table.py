"""Tables of numbers as people save them: delimited text or a workbook."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

from pgssd.errors import Refusal

MAX_BYTES = 5_000_000
MAX_ROWS = 100_000
_MAX_UNPACKED_BYTES = 10 * MAX_BYTES
_MAX_COLUMNS = 100
_SPACES = re.compile(r"\s+(?![\s(\[])")
_WITH_UNIT = re.compile(r"([\d.,+-]+) ?([^\W\de][\w/]*)")
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?=[{decimal}]?\d)([1-9]\d{{0,2}}([{group}' ]\d{{3}})+|\d*)([{decimal}]\d*)?(e[+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


@dataclass(frozen=True)
class Table:
    """Rows of trimmed cells. `decimal` is the mark that goes with the delimiter."""

    rows: list[list[str]]
    decimal: str = "."

    def cell(self, row: int, column: int) -> str:
        return self.rows[row][column] if column < len(self.rows[row]) else ""

    def numbers(self, rows: Sequence[int], column: int, is_unit: Callable[[str], bool]) -> list[float]:
        """A column's values. Other cells settle whether 1,234 and 1.234 hold a decimal mark or a thousands mark."""
        texts = [self.cell(row, column) for row in rows]
        suffixes = map(_WITH_UNIT.fullmatch, texts)
        texts = [split[1] if split and is_unit(split[2]) else text for split, text in zip(suffixes, texts, strict=True)]
        readings = list(map(_readings, texts))
        marks = _decimal_marks(readings) or _decimal_marks([_readings(cell) for row in rows for cell in self.rows[row]])
        values = []
        for row, text, reading in zip(rows, texts, readings, strict=True):
            if not reading:
                raise Refusal(f'Line {row + 1} holds "{text[:40]}" where a number belongs. Correct or delete the line.')
            if len(set(reading.values())) == 1:
                values.append(next(iter(reading.values())))
            elif len(marks) == 1:
                values.append(reading[next(iter(marks))])
            elif self.decimal in text:
                values.append(reading[self.decimal])
            else:
                raise Refusal(
                    f'"{text}" in line {row + 1} may be {reading["."]:g} or {reading[","]:g}. '
                    "Save the file with commas between columns, decimal points and no thousands marks."
                )
        return values


def _readings(text: str) -> dict[str, float]:
    """A cell's value under each decimal mark that makes it a number."""
    text = text.lower().replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return {
        mark: float(re.sub(rf"[^\de+\-{mark}]", "", text).replace(",", "."))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def _decimal_marks(readings: Sequence[dict[str, float]]) -> set[str]:
    return {mark for reading in readings if len(reading) == 1 for mark in reading}


def read_tables(path: Path) -> Iterator[Table]:
    """Each sheet of a workbook, or a text file as each usual delimiter splits it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large()
        yield from _sheets(path) if zipfile.is_zipfile(path) else _splittings(path)
    except OSError as error:
        raise Refusal(f"The file cannot be read ({error.strerror or 'it is no workbook'}). Check its path.") from error
    except (csv.Error, zipfile.BadZipFile, KeyError, ValueError, ParseError) as error:
        raise Refusal("The file is damaged, or is no table. Save it again as UTF-8 CSV or as xlsx.") from error


def _splittings(path: Path) -> Iterator[Table]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    if len(lines) > MAX_ROWS:
        raise _too_large()
    for delimiter in "\t;,|":
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines)
        yield Table([[_trim(cell) for cell in row] for row in rows], "," if delimiter == ";" else ".")
    yield Table([_SPACES.split(_trim(line)) for line in lines])


def _sheets(path: Path) -> Iterator[Table]:
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise _too_large()
    with path.open("rb") as file:
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            rows = list(islice(sheet.iter_rows(max_col=_MAX_COLUMNS, values_only=True), MAX_ROWS + 1))
            if len(rows) > MAX_ROWS:
                raise _too_large()
            yield Table([[_trim(cell) for cell in row] for row in rows])


def _trim(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15e}"  # Leaves no doubt about the decimal mark.
    return "" if cell is None else " ".join(str(cell).replace("\N{ZERO WIDTH SPACE}", "").split())


def _too_large() -> Refusal:
    return Refusal(
        f"The file is over the limit of {MAX_BYTES / 1e6:g} MB or {MAX_ROWS:,} rows. Keep the samples alone."
    )
