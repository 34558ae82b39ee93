"""Tables of numbers in text files, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES = 200
_LEAST_NUMBERS = 3
"""A line with this many numbers is data. Above the data, one with fewer is a title or a header."""

_NUMBER = re.compile(r"[-+\u2212]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf|infinity) ?[%°]?", re.I)
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.I)
_GROUPED_BY_COMMAS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_GROUPED_BY_POINTS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(?:\.\d{3})+,\d*")


@dataclass(frozen=True)
class Table:
    """Rows of equal length, the line that each came from, and the lines above the first."""

    path: Path
    preamble: list[list[str]]
    columns: list[Sequence[str]]
    lines: list[int]
    separator: str

    def error(self, row: int, cause: str) -> ValueError:
        """Return the error for a fault in one row."""
        return ValueError(f"{self.path}, line {self.lines[row]}: {cause}")

    def is_numeric(self, column: int) -> bool:
        """Return whether a column is meant to hold numbers, even if some cells are faulty."""
        cells = self.columns[column][:_SAMPLE_LINES]
        return 2 * sum(map(is_number, cells)) >= len(cells)

    def numbers(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Return columns as a `(rows, columns)` array, or raise for the first faulty cell."""
        cells = [self.columns[column] for column in columns]
        try:
            if any("_" in "".join(column) for column in cells):  # `float` would read 1_0 as 10
                raise ValueError
            return np.array(cells, np.float64).reshape(len(cells), len(self.lines)).T
        except ValueError:
            decimal = self._decimal_mark(cells)
            rows = range(len(self.lines))
            return np.array([[self._number(row, k, decimal) for k in columns] for row in rows])

    def _decimal_mark(self, cells: list[Sequence[str]]) -> str:
        """Tell from all the cells whether a comma marks decimals or thousands."""
        doubtful, has_points = None, False
        for column in cells:
            for row, cell in enumerate(column):
                has_points = has_points or "." in cell
                if "," in cell and is_number(cell):
                    if not _GROUPED_BY_COMMAS.fullmatch(cell):
                        return ","
                    if "." in cell or cell.count(",") > 1:
                        return "."
                    doubtful = doubtful or (row, cell)
        if doubtful and not has_points:
            row, cell = doubtful
            raise self.error(
                row, f"the comma in {cell!r} may mark decimals or thousands; use points"
            )
        return "."

    def _number(self, row: int, column: int, decimal: str) -> float:
        cell = self.columns[column][row]
        text = cell.replace("\u2212", "-").rstrip("%° ")
        if decimal == "." and _GROUPED_BY_COMMAS.fullmatch(text):
            text = text.replace(",", "")
        elif decimal == "," and _GROUPED_BY_POINTS.fullmatch(text):
            text = text.replace(".", "")
        elif decimal == "," and "." in text and is_number(cell):
            raise self.error(row, f"{cell!r} has a point, but other numbers have a decimal comma")
        try:
            if not is_number(cell):
                raise ValueError
            return float(text.replace(decimal, ".")) / (100 if cell.endswith("%") else 1)
        except ValueError:
            found = f"holds {cell[:40]!r}" if cell else "is empty"
            raise self.error(row, f"column {column + 1} {found}, where a number belongs") from None


def is_number(cell: str) -> bool:
    """Return whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def read_table(path: Path, most_lines: int | None = None) -> Table:
    """Split a UTF-8 file at whichever separator it uses, leaving out empty rows and comments."""
    try:
        with path.open("rb") as file:
            text = b"".join(islice(file, most_lines)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    lines = [*text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), ""]
    filled = (line for line in lines if line.strip() and not line.lstrip().startswith("#"))
    sample = list(islice(filled, _SAMPLE_LINES))
    separator = max(_SEPARATORS, key=lambda mark: _count_numbers(sample, mark))
    if not _count_numbers(sample, separator):  # there is at most a header
        separator = next((mark for mark in _SEPARATORS if mark in text), separator)

    preamble: list[list[str]] = []
    table, width, filled_width = Table(path, preamble, [], [], separator), 0, 0
    flat: list[str] = []  # a list for each row would keep the garbage collector busy
    for number, comment, cells in _rows(path, lines, separator):
        if not flat:
            if comment or sum(map(is_number, cells)) < _LEAST_NUMBERS:
                preamble[:] = [*preamble[-_SAMPLE_LINES:], cells]
                continue
            width, filled_width = len(cells), max(k + 1 for k, cell in enumerate(cells) if cell)
        elif comment or cells in preamble:  # joined files repeat their header
            continue
        table.lines.append(number)
        if len(cells) != width:
            # A missing or an extra separator shifts the cells after it.
            if any(cells[width:]) or len(cells) < filled_width:
                cause = f"{len(cells)} values, where line {table.lines[0]} has {width}"
                raise table.error(-1, cause)
            cells = (cells + [""] * width)[:width]
        flat += cells
    table.columns.extend(flat[k::width] for k in range(width))
    if _ends_in_totals(table):
        return Table(
            path, preamble, [cells[:-1] for cells in table.columns], table.lines[:-1], separator
        )
    return table


def _ends_in_totals(table: Table) -> bool:
    """Return whether the last row calls itself a total, and is one."""
    if len(table.lines) < 2 or not any(_TOTAL.fullmatch(cells[-1]) for cells in table.columns):
        return False
    summed = [k for k, cells in enumerate(table.columns) if is_number(cells[-1])]
    values = table.numbers(summed)
    return bool(np.allclose(values[:-1].sum(0), values[-1], rtol=1e-3, atol=0))


def _count_numbers(lines: list[str], separator: str) -> int:
    cells = (cell for line in lines for cell in line.split(None if separator == " " else separator))
    return sum(
        is_number(cell.strip(" \xa0\"'")) for cell in cells if len(cell) < 100 and _is_one(cell)
    )


def _is_one(cell: str) -> bool:
    """Return whether a cell can be a single number, and not several with commas between."""
    return cell.count(",") < 2 or _GROUPED_BY_COMMAS.fullmatch(cell.strip('"')) is not None


def _rows(path: Path, lines: list[str], separator: str) -> Iterator[tuple[int, bool, list[str]]]:
    """Yield each row's line, whether it is a comment, and its cells, unless all are empty."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        text = line.lstrip()
        # A row of data may start with a hash too, as a spreadsheet's #DIV/0! does.
        comment = text.startswith(("# ", "##", "```")) or (
            text.startswith("#") and _count_numbers([line], separator) < _LEAST_NUMBERS
        )
        line = text.lstrip("#") if comment else line
        if separator == " ":
            line = " ".join(line.split()).replace(" [", "[").replace(" (", "(")
        cells = line.split(separator)
        if '"' in line and not comment:
            rest = (f"\n{following}" for _, following in numbered)
            reader = csv.reader(chain([line], rest), delimiter=separator, skipinitialspace=True)
            try:
                cells = next(reader)
            except csv.Error as error:
                raise ValueError(f"{path}, line {number}: {error}") from None
            if reader.line_num > 1 and number + reader.line_num > len(lines):
                raise ValueError(f"{path}, line {number}: a quotation mark is never closed")
        cells = list(map(str.strip, cells))
        if any(cells):
            yield number, comment, cells
