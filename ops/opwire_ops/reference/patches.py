"""A table with some rows changed or added, at the cost of those rows alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.reference.blocks import blocks

_PIECES_PER_BLOCK = 2**14  # a piece of a gather may be a single byte, but locating it takes about 50 bytes
_MERGING_BYTES = 48  # for each row of two patches that become one


@dataclass(frozen=True)
class Patched:
    """A result that is never built: `table`, with `values` in place of its sorted, distinct `rows`.

    With a `length`, the table's first axis is first cut to that, or extended to it with zeros.
    """

    table: Array
    rows: Array
    values: Array  # of rank 2
    length: int | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape if self.length is None else (self.length, *self.table.shape[1:])

    @property
    def ndim(self) -> int:
        return self.table.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.values.nbytes

    def whole(self) -> Array:
        if not self.size:
            return np.empty(self.shape, self.dtype)
        return self._between(0, self.size // self.values.shape[1]).reshape(self.shape)

    def blocks(self, size: int) -> Iterator[Array]:
        """The whole result in C order, about `size` bytes at a time."""
        width = self.values.shape[1] or 1
        height, step = self.size // width, max(1, size // (width * self.dtype.itemsize))
        return (self._between(first, min(first + step, height)) for first in range(0, height, step))

    def _between(self, first: int, end: int) -> Array:
        old = self.table.reshape(-1, self.values.shape[1])[first:end]
        block = np.zeros((end - first, old.shape[1]), self.dtype)
        block[: len(old)] = old
        inside = slice(*np.searchsorted(self.rows, [first, end]))
        block[self.rows[inside] - first] = self.values[inside]
        return block

    def take(self, rows: Array, width: int) -> Array:
        """Some rows of the result, seen as rows of `width` elements."""
        if not self.values.size:
            return self.table.reshape(-1, width)[rows]
        # A wanted row and a patched row each span some last axes of the table, so one width divides the other.
        unit = min(width, self.values.shape[1])
        taken = np.zeros((len(rows), width), self.dtype)
        pieces, old = taken.reshape(-1, unit), self.table.reshape(-1, unit)
        values = self.values.reshape(len(self.rows), -1, unit)
        for span in blocks(len(pieces), size=_PIECES_PER_BLOCK):
            block = pieces[span]
            position, part = np.divmod(np.arange(span.start, span.stop), width // unit)
            wanted = rows[position] * (width // unit) + part
            row, within_row = np.divmod(wanted, values.shape[1])
            places = np.searchsorted(self.rows, row).clip(max=len(self.rows) - 1)
            is_patched = self.rows[places] == row
            is_old = ~is_patched & (wanted < len(old))
            block[is_old] = old[wanted[is_old]]
            block[is_patched] = values[places[is_patched], within_row[is_patched]]
        return taken

    def updated(self, rows: Array, values: Array) -> "Patched":
        """The result with some more rows changed, which are sorted and distinct, and may be of another width."""
        if not (values.size and self.values.size):
            return replace(self, rows=rows, values=values) if values.size else self
        unit = min(values.shape[1], self.values.shape[1])
        (earlier, old), (later, new) = _split(self.rows, self.values, unit), _split(rows, values, unit)
        merged = np.union1d(earlier, later)
        both = np.empty((len(merged), unit), self.dtype)
        both[np.searchsorted(merged, earlier)] = old
        both[np.searchsorted(merged, later)] = new
        return replace(self, rows=merged, values=both)

    def appended(self, more: Array) -> "Patched":
        """The result with `more` after it, along its first axis."""
        length, width = self.shape[0], math.prod(more.shape[1:])
        longer = replace(self, length=length + len(more))
        return (
            longer.updated(np.arange(length, length + len(more)), more.reshape(len(more), width)) if width else longer
        )

    def room_to_update(self, elements: int, width: int) -> int:
        """The working memory, in bytes, of `updated` with so many elements in rows of this width."""
        if not (elements and self.values.size):
            return 0
        elements += self.values.size
        return elements * self.dtype.itemsize + _MERGING_BYTES * elements // min(width, self.values.shape[1])


def unchanged(table: Array) -> Patched:
    return Patched(table, np.empty(0, np.int64), np.empty((0, 1), table.dtype))


def _split(rows: Array, values: Array, width: int) -> tuple[Array, Array]:
    """The same changes, to narrower rows."""
    parts = values.shape[1] // width
    return (rows[:, None] * parts + np.arange(parts)).ravel(), values.reshape(-1, width)
