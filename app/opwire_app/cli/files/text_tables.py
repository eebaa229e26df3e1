"""CSV and TSV files. Where a row or a column may or may not be data, the reader asks and never guesses."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import dropwhile, islice, takewhile
from typing import BinaryIO

import numpy as np

from opwire_app.cli.files.options import ReadOptions, bad_cell
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.untyped import Untyped

_SAMPLE_ROWS = 100  # the separator and the index are worked out from this many rows
_PREAMBLE = re.compile(r"#( |$)|sep=.$|$")  # savetxt's comments, Excel's hint and blank lines
_INDEX_NAMES = ("", "id", "idx", "index")
_PANDAS_FLOAT = re.compile(r"[.,]0$|\d{16}")  # a spreadsheet writes 2.0 as 2, and at most 15 digits
_LETTER_BEFORE_DIGITS = re.compile(r"\D*[^\W\d]")
_VALUE_WORD = re.compile(r"[+-]?(inf|infinity|nan)|#?(n/?a|nv|<na>|null|none)|#.*[!?]", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_BOOLS = {"true": True, "false": False, "wahr": True, "falsch": False}


def read(file: BinaryIO, options: ReadOptions, is_tsv: bool = False) -> Untyped:
    """The table's numbers, as a vector if it has one column and otherwise as a matrix."""
    with io.TextIOWrapper(file, "utf-8-sig", errors="replace") as text:  # numbers are ASCII in every code page
        table = _Table(text, options, is_tsv)
        values = table.values()
    numbers = Untyped(values, "int64" if values.dtype == np.uint64 else values.dtype.name)
    return numbers.reshape((-1, len(table.columns))) if len(table.columns) > 1 else numbers


def write(file: BinaryIO, array: Array, _name: str, separator: str) -> None:
    """Write a row to a line, with no header. A float gets the shortest digits that read back as the same value."""
    corner = [list(map(repr, row)) for row in array[:2].tolist()]
    if len(corner) > 1 and (_counts_from_zero(corner[0]) or _counts_from_zero([row[0] for row in corner])):
        file.write(b"+")  # every reader takes +0 for 0, and ours cannot take it for pandas' label
    for row in array:
        file.write(f"{separator.join(map(repr, row.tolist()))}\n".encode())


class _Table:
    """A table's layout, worked out from its first rows, and its cells, which are read from the file in each pass."""

    def __init__(self, text: io.TextIOWrapper, options: ReadOptions, is_tsv: bool) -> None:
        self._text, self._options = text, options
        self._row = self._column = 0  # of the cell that was read last
        preamble = "".join(takewhile(_PREAMBLE.match, (line.lstrip(" ") for line in text)))
        hint = re.search("^sep=(.)$", preamble, re.MULTILINE)
        self._separator = hint[1] if hint else _find_separator(list(islice(self._lines(), _SAMPLE_ROWS)), options)
        sample = [[cell.strip() for cell in row] for row in islice(filter(None, self._rows()), _SAMPLE_ROWS)]
        if not any(map(any, sample)):
            raise InvalidArgument("it has no rows of numbers")
        self._width = len(sample[0])  # with the empty columns that a spreadsheet may leave at the right
        filled = max(position for row in sample for position, cell in enumerate(row, 1) if cell)
        first, *rest = (row[:filled] for row in sample)
        commented = _commented_names(preamble, self._separator, len(first))
        self._has_header = _has_header(first, rest, False if commented and options.header is None else options.header)
        if not (data := rest if self._has_header else [first, *rest]):
            raise InvalidArgument("it has no rows of numbers")
        self._names = first if self._has_header else commented or [""] * len(first)
        self.columns = options.choose_columns(self._names, index := _index_columns(self._names))
        if not index and options.index is None and options.columns is None:
            _check_index(self._names, data)
        if self._separator == "," and not (hint or options.decimal or any(self._names)):
            _check_split_numbers(data, is_tsv)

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
        width, filled, gap = self._width, len(self._names), 0
        # A blank line is skipped, unless it is how a spreadsheet writes an empty cell of a lone column.
        rows = self._rows() if width == 1 else filter(None, self._rows())
        for row in islice(rows, self._has_header, None):
            if not row or (width > 1 and not any(row)):  # a spreadsheet may leave empty rows at the end
                gap = gap or self._row
            elif gap:
                raise bad_cell(gap, self.columns[0], self._names, "the cell is empty")
            elif len(row) != width or any(row[filled:]):
                hint = "; if a comma is the decimal mark, give --decimal ," if self._separator == "," else ""
                raise InvalidArgument(f"row {self._row} has {len(row)} cell(s), but the first row has {filled}{hint}")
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
    if unquoted and _is_name(unquoted[0]) and not re.search("[\t;|,]", unquoted[0]):
        unquoted = [re.sub(r"^([+-]?\d+),(\d\S*)$", r"\1.\2", line) for line in unquoted]  # one name, one column
    marks = "\t;|, " if unquoted and " " in unquoted[-1] else "\t;|,"  # a space in the header alone separates nothing
    return max(marks.replace(options.decimal or ".", ""), key=lambda mark: sum(mark in line for line in unquoted))


def _commented_names(preamble: str, separator: str, count: int) -> list[str]:
    """savetxt writes its header as a comment. The last comment is taken for one if it has a name for each column."""
    comment = preamble.rstrip().rpartition("\n")[2]
    names = [name.strip() for name in comment[2:].split(separator.strip(" ") or None)]
    return names if comment.startswith("# ") and len(names) == count and all(names) else []


def _has_header(first: list[str], rest: list[list[str]], given: bool | None) -> bool:
    labels = list(dropwhile(lambda cell: not cell, first))
    names = list(filter(_is_name, labels))
    if names and names == labels:
        return True
    if given is not None:
        return given
    if names:
        other = next(label for label in labels if not _is_name(label))
        beside = show(other) if other else "an empty cell"
        fault = f"{show(names[0])} is not a number, and {beside} is not a name; give --header or --no-header"
        raise InvalidArgument(f"row 1, column {first.index(names[0]) + 1}: {fault}")
    if rest and _counts_from_zero(labels):
        if _are_pandas_labels(first, rest):
            return True
        raise InvalidArgument("row 1 counts from 0, as pandas' column labels do; give --header or --no-header")
    if labels and not first[0]:
        raise InvalidArgument("row 1, column 1: the cell is empty; if the row is a header, give --header")
    return False


def _are_pandas_labels(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a first row that counts from 0 is beside pandas' index, or above floats as only pandas spells them."""
    if not first[0]:
        return len(first) > 2 or rest[0][0] == "0"
    cells = [cell for row in rest for cell in row]
    has_integers = any(cell.lstrip("-").isdecimal() for cell in cells)
    return len(first) > 2 and not has_integers and any(map(_PANDAS_FLOAT.search, cells))


def _check_index(names: list[str], data: list[list[str]]) -> None:
    may_be_index = len(names) > 1 and names[0].lower() in _INDEX_NAMES
    if may_be_index and len(data) > 1 and _counts_from_zero([row[0] for row in data]):
        raise InvalidArgument("column 1 counts from 0, as pandas' index does; give --index or --no-index")


def _check_split_numbers(data: list[list[str]], is_tsv: bool) -> None:
    """Two columns of digits may be one column of numbers with commas. A leading zero suggests it, and so does .tsv."""
    lines = [",".join(row) for row in data]
    if all(re.fullmatch(r"-?\d+,\d+", line) for line in lines):
        for line in lines:
            if is_tsv or re.search(r",0\d", line):
                raise InvalidArgument(f"{show(line)} may be one number (give --decimal ,) or two (give --decimal .)")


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
