"""What the user says about how to read a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import typer

from opwire_ops.core.errors import InvalidArgument, show

Columns = Annotated[
    str | None, typer.Option(metavar="A,B", help="A table's columns to read, by name or by number from 1.")
]
Header = Annotated[bool | None, typer.Option(help="Whether a table's first row is a header, if it has numbers.")]
Index = Annotated[bool | None, typer.Option(help="Whether a table's first column is an index, which is left out.")]
Decimal = Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark in a CSV or TSV file.")]


@dataclass(frozen=True)
class ReadOptions:
    """The command's flags for reading a file. None leaves the choice to the reader."""

    columns: str | None = None
    header: bool | None = None
    index: bool | None = None
    decimal: str | None = None
    key: str | None = None
    all_keys: bool = False

    def choose_columns(self, names: Sequence[str], index_columns: Sequence[int]) -> list[int]:
        """The positions of the columns to read. `index_columns` are those that the file marks as its index."""
        if self.columns is not None:
            return [_find_column(word.strip(), names) for word in self.columns.split(",")]
        left_out = () if self.index is False else index_columns or ([0] if self.index else ())
        if not (chosen := [position for position in range(len(names)) if position not in left_out]):
            raise InvalidArgument("it has no columns of data")
        return chosen


def _find_column(word: str, names: Sequence[str]) -> int:
    if names.count(word) > 1:
        raise InvalidArgument(f"several columns are named {show(word)}; give the column's number")
    if word in names:
        return names.index(word)
    if any(map(str.isdecimal, names)):  # the word could be mistaken for a position
        raise InvalidArgument(f"no column is named {show(word)}; the names are {show(names)}")
    if word.isdecimal() and 1 <= int(word) <= len(names):
        return int(word) - 1
    known = f" or one of {show(names)}" if any(names) else ""
    raise InvalidArgument(f"there is no column {show(word)}; give a number from 1 to {len(names)}{known}")


def bad_cell(row: int, column: int, names: Sequence[str], fault: str) -> InvalidArgument:
    """The error for a table's cell. `row` counts from 1, and `column` is a position in `names`."""
    name = f" ({show(names[column])})" if names[column] else ""
    return InvalidArgument(f"row {row}, column {column + 1}{name}: {fault}")
