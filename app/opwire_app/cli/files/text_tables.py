"""CSV and TSV files. Where a row or a column may or may not be data, the reader asks and never guesses."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import dropwhile, islice
from typing import BinaryIO

import numpy as np

from opwire_app.cli.files.options import ReadOptions, bad_cell
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.untyped import Untyped

_SAMPLE_ROWS = 100  # the separator and the index are worked out from this many rows
_PREAMBLE = re.compile(r"#( |$)|sep=.$|$")  # savetxt's comments, Excel's hint and blank lines
_LETTER_BEFORE_DIGITS = re.compile(r"\D*[^\W\d]")
_VALUE_WORD = re.compile(r"[+-]?(inf|infinity|nan)|#?(n/?a|nv|<na>|null|none)|#.*[!?]", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_BOOLS = {"true": True, "false": False, "wahr": True, "falsch": False}


def read(file: BinaryIO, options: ReadOptions) -> Untyped:
    """The table's numbers, as a vector if it has one column and otherwise as a matrix."""
    with io.TextIOWrapper(file, "utf-8-sig", errors="replace") as text:  # numbers are ASCII in every code page
        table = _Table(text, options)
        values = table.values()
    numbers = Untyped(values, "int64" if values.dtype == np.uint64 else values.dtype.name)
    return numbers.reshape((-1, len(table.columns))) if len(table.columns) > 1 else numbers


def write(file: BinaryIO, array: Array, _name: str, separator: str) -> None:
    """Write a row to a line, with no header. A float gets the shortest digits that read back as the same value."""
    for row in array:
        file.write(f"{separator.join(map(repr, row.tolist()))}\n".encode())


class _Table:
    """A table's layout, worked out from its first rows, and its cells, which are read from the file in each pass."""

    def __init__(self, text: io.TextIOWrapper, options: ReadOptions) -> None:
        self._text, self._options = text, options
        self._row = self._column = 0  # of the cell that was read last
        self._separator = _find_separator(list(islice(self._lines(), _SAMPLE_ROWS)), options)
        sample = [[cell.strip() for cell in row] for row in islice(filter(None, self._rows()), _SAMPLE_ROWS)]
        self._has_header = bool(sample) and _has_header(sample, options)
        if not (data := sample[self._has_header :]):
            raise InvalidArgument("it has no rows of numbers")
        self._names = sample[0] if self._has_header else [""] * len(sample[0])
        self.columns = options.choose_columns(self._names, index := _index_columns(self._names))
        is_settled = index or options.index is not None or options.columns is not None
        if not is_settled and len(self._names) > 1 and len(data) > 1 and _counts_from_zero([row[0] for row in data]):
            raise InvalidArgument("column 1 counts from 0, as pandas' index does; give --index or --no-index")

    def values(self) -> Array:
        """The cells in the first dtype that holds them all. A pass that fails mostly does so in the first row."""
        attempts: dict[str, Callable[[str], object]] = {"bool": _bool, "int64": _integer, "uint64": _integer}
        for dtype, parse in attempts.items():
            with suppress(_BadCell, OverflowError):
                return np.fromiter(map(parse, self._cells()), dtype)
        try:
            mark = self._options.decimal or self._find_decimal_mark()
            return np.fromiter(map(partial(_float, mark), self._cells()), np.float64)
        except _BadCell as fault:
            raise bad_cell(self._row, self._column, self._names, str(fault)) from None

    def _find_decimal_mark(self) -> str:
        usual, unusual = (",", ".") if self._separator == ";" else (".", ",")
        doubt = None
        for cell in self._cells():
            if usual in cell:
                return usual
            if _MAYBE_THOUSANDS.fullmatch(cell.strip()):
                fault = f"{show(cell)} may have a decimal mark or a thousands separator; give --decimal if the first"
                doubt = doubt or bad_cell(self._row, self._column, self._names, fault)
            elif unusual in cell:
                return unusual
        if doubt:
            raise doubt
        return usual

    def _cells(self) -> Iterator[str]:
        width, blank_row = len(self._names), 0
        for row in islice(self._rows(), self._has_header, None):
            if not row:
                blank_row = blank_row or self._row
            elif blank_row and width == 1:  # a spreadsheet writes an empty cell of a lone column as a blank line
                raise bad_cell(blank_row, 0, self._names, "the cell is empty")
            elif len(row) != width:
                hint = "; if a comma is the decimal mark, give --decimal ," if self._separator == "," else ""
                raise InvalidArgument(f"row {self._row} has {len(row)} cell(s), but the first row has {width}{hint}")
            else:
                for column in self.columns:
                    self._column = column
                    yield row[column]

    def _rows(self) -> Iterator[list[str]]:
        try:
            yield from csv.reader(self._lines(), delimiter=self._separator, skipinitialspace=True, strict=True)
        except csv.Error as error:
            raise InvalidArgument(f"row {self._row} is not valid CSV: {error}") from None

    def _lines(self) -> Iterator[str]:
        self._text.seek(0)
        numbered = enumerate((line.strip(" \n") for line in self._text), 1)
        for number, line in dropwhile(lambda entry: _PREAMBLE.match(entry[1]), numbered):
            self._row = number
            yield line


def _find_separator(lines: list[str], options: ReadOptions) -> str:
    """The separator that is in the most lines, outside quotes. Of equals, one that no number can hold goes first."""
    if any("\0" in line for line in lines):
        raise InvalidArgument("it is not UTF-8 text; save a table as CSV in UTF-8")
    unquoted = [re.sub('"[^"]*"', "", line) for line in lines if line]
    marks = "\t;|, " if unquoted and " " in unquoted[-1] else "\t;|,"  # a space in the header alone separates nothing
    return max(marks.replace(options.decimal or ".", ""), key=lambda mark: sum(mark in line for line in unquoted))


def _has_header(sample: list[list[str]], options: ReadOptions) -> bool:
    labels = list(dropwhile(lambda cell: not cell, sample[0]))
    names = list(filter(_is_name, labels))
    if names and names == labels:
        return True
    if options.header is not None:
        return options.header
    if names:
        other = next(label for label in labels if not _is_name(label))
        beside = show(other) if other else "an empty cell"
        fault = f"{show(names[0])} is not a number, and {beside} is not a name; give --header or --no-header"
        raise InvalidArgument(f"row 1, column {sample[0].index(names[0]) + 1}: {fault}")
    if _counts_from_zero(sample[0][1:]) and [row[0] for row in sample[:2]] == ["", "0"]:
        return True  # pandas' default labels, above its default index
    if len(sample) > 1 and _counts_from_zero(labels):
        raise InvalidArgument("row 1 counts from 0, as pandas' column labels do; give --header or --no-header")
    return False


def _is_name(cell: str) -> bool:
    """A mistyped number, such as 1O, is not a name, and neither is a word for a value or for its absence."""
    return bool(_LETTER_BEFORE_DIGITS.match(cell)) and not (_VALUE_WORD.fullmatch(cell) or cell.lower() in _BOOLS)


def _index_columns(names: list[str]) -> range:
    """pandas and R leave the first columns unnamed if they are an index. pandas renames them when it reads them."""
    rest = list(dropwhile(re.compile(r"(Unnamed: [\d.]+)?").fullmatch, names))
    return range(len(names) - len(rest) if rest and all(rest) else 0)


def _counts_from_zero(cells: list[str]) -> bool:
    return bool(cells) and cells == [str(number) for number in range(len(cells))]


class _BadCell(Exception):
    """A cell does not hold a value of the dtype that is being tried."""


def _bool(cell: str) -> bool:
    if (value := _BOOLS.get(cell.strip().lower())) is None:
        raise _BadCell
    return value


def _integer(cell: str) -> int:
    try:
        value = int(cell)
    except ValueError:
        raise _BadCell from None
    if "_" in cell or (value == 0 and "-" in cell):  # Python reads 1_0 as 10, and only a float can be -0
        raise _BadCell
    return value


def _float(mark: str, cell: str) -> float:
    try:
        if "_" in cell or (mark == "," and "." in cell):
            raise ValueError
        value = float(cell.replace(mark, "."))
    except ValueError:
        hint = f" with the decimal mark {mark!r} and no thousands separator" if re.search(r"\d[.,]\d", cell) else ""
        raise _BadCell(f"{show(cell)} is not a number{hint}" if cell.strip() else "the cell is empty") from None
    if abs(value) >= 2**53:
        if math.isinf(value) and "inf" not in cell.lower():
            raise _BadCell(f"{show(cell)} is too large for every dtype")
        if cell.strip().lstrip("+-").isdecimal() and int(cell) != value:
            raise _BadCell(f"{show(cell)} would be rounded, since the table needs floats; pick columns with --columns")
    return value
