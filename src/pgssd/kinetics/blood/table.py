"""Tables of numbers as people save them: delimited text or a workbook.

A file may hold a patient's name anywhere, and refusals reach logs. So they give a line and a column, and never a cell.
"""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

import charset_normalizer

from pgssd.errors import Refusal

MAX_BYTES = 5_000_000
MAX_ROWS = 100_000
_MAX_UNPACKED_BYTES = 10 * MAX_BYTES
_MAX_COLUMNS = 100
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
_EXCEL_EPOCH = datetime(1899, 12, 31)
_DETECTION_LIMIT = 0.02
"""A value such as <0.01 counts as 0 if it is no more than this share of its column's greatest."""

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
    """Rows of trimmed cells. `lines` holds the line on which each starts, where cells may wrap."""

    rows: list[list[str]]
    delimiter: str = ","
    lines: Sequence[int] = ()

    def line(self, row: int) -> int:
        return self.lines[row] if self.lines else row + 1

    def place(self, row: int, column: int) -> str:
        return f"line {self.line(row)}, column {column + 1}"

    def cell(self, row: int, column: int) -> str:
        return self.rows[row][column] if column < len(self.rows[row]) else ""

    def numbers(self, rows: Sequence[int], column: int, is_unit: Callable[[str], bool]) -> list[float]:
        """A column's values. Other cells settle whether 1,234 and 1.234 hold a decimal mark or a thousands mark."""
        texts = [self.cell(row, column) for row in rows]
        is_limit = [text.startswith("<") for text in texts]
        texts = [text.removeprefix("<").lstrip() for text in texts]
        suffixes = map(_WITH_UNIT.fullmatch, texts)
        texts = [split[1] if split and is_unit(split[2]) else text for split, text in zip(suffixes, texts, strict=True)]
        readings = list(map(_readings, texts))
        marks = _decimal_marks(readings) or _decimal_marks([_readings(cell) for row in rows for cell in self.rows[row]])
        values, decimal = [], "," if self.delimiter == ";" else "."
        for row, text, reading in zip(rows, texts, readings, strict=True):
            if not reading:
                raise Refusal(f"The cell in {self.place(row, column)} is no number in its column's unit. Correct it.")
            if len(set(reading.values())) == 1:
                values.append(next(iter(reading.values())))
            elif len(marks) == 1:
                values.append(reading[next(iter(marks))])
            elif decimal in text:
                values.append(reading[decimal])
            else:
                raise Refusal(
                    f"The number in {self.place(row, column)} may hold a decimal mark or a thousands mark. "
                    "Save the file with commas between columns, decimal points and no thousands marks."
                )
        greatest = _DETECTION_LIMIT * max(values, default=0)
        for row, value, below in zip(rows, values, is_limit, strict=True):
            if below and value > greatest:
                raise Refusal(f"The limit in {self.place(row, column)} is too high to stand for 0. Give the value.")
        return [0.0 if below else value for value, below in zip(values, is_limit, strict=True)]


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
    decoded = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0).best()
    lines = list(io.StringIO(str(decoded or ""), newline=None))
    if len(lines) > MAX_ROWS:
        raise _too_large()
    for delimiter in "\t;,|":
        yield _split(lines, delimiter)
    yield Table([_SPACES.split(_trim(line)) for line in lines], " ")


def _split(lines: list[str], delimiter: str) -> Table:
    reader, rows, starts = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [], [1]
    swallowed = re.compile(rf"\n[\d.,: ]+{re.escape(delimiter)} *[\d.]")
    for cells in reader:
        if any(map(swallowed.search, cells)):
            raise Refusal(f"Line {starts[-1]} opens a quotation mark that takes in later samples. Remove it.")
        rows.append([_trim(cell) for cell in cells])
        starts.append(reader.line_num + 1)
    return Table(rows, delimiter, starts)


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
    if isinstance(cell, datetime) and cell.year <= 1900:  # A time of 24 hours or more, without a date.
        cell = cell - _EXCEL_EPOCH
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return "" if cell is None else " ".join(str(cell).replace("\N{ZERO WIDTH SPACE}", "").split())


def _too_large() -> Refusal:
    return Refusal(
        f"The file is over the limit of {MAX_BYTES / 1e6:g} MB or {MAX_ROWS:,} rows. Keep the samples alone."
    )
