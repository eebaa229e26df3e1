"""Stored tensors and saved graphs as lines of a table."""

from collections.abc import Iterable, Sequence
from typing import Any

from opwire_ops.core.spec import text


def tensor_row(entry: dict[str, Any]) -> list[str]:
    if "error" in entry:
        return ["tensor", entry["name"], entry["error"]]
    return ["tensor", entry["name"], describe(entry["dtype"], entry["shape"]), readable_size(entry["bytes"])]


def graph_row(entry: dict[str, Any]) -> list[str]:
    if "error" in entry:
        return ["graph", entry["name"], entry["error"]]
    inputs = ", ".join(f"{name}: {describe(x['dtype'], x['shape'])}" for name, x in entry["inputs"].items())
    return ["graph", entry["name"], f"({inputs}) -> {', '.join(entry['outputs'])}"]


def describe(dtype: str, shape: Sequence[int | None]) -> str:
    return dtype + text(shape)


def print_table(rows: Iterable[list[str]]) -> None:
    """Print rows in aligned columns. The last cell of a row may be long, so it does not count towards a width."""
    table = list(rows)
    widths: dict[int, int] = {}
    for row in table:
        widths |= {column: max(widths.get(column, 0), len(cell)) for column, cell in enumerate(row[:-1])}
    for *cells, last in table:
        print(*(cell.ljust(widths[column]) for column, cell in enumerate(cells)), last, sep="  ")


def readable_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{size} B"
