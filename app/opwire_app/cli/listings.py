"""Stored tensors, saved graphs and tables as lines of text."""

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


def table_row(entry: dict[str, Any]) -> list[str]:
    if "error" in entry:
        return ["table", entry["name"], entry["error"]]
    rows = describe(entry["dtype"], [entry["size"], entry["dim"]])
    return ["table", entry["name"], rows, readable_size(entry["bytes"]), entry["optimizer"]["name"]]


def counts(contents: dict[str, list[str]]) -> str:
    """How many tensors and graphs a backup holds, and how many tables if it has any."""
    line = f"{len(contents['tensors'])} tensor(s), {len(contents['graphs'])} graph(s)"
    return f"{line}, {len(contents['tables'])} table(s)" if contents["tables"] else line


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
