"""A table with some rows changed, at the cost of those rows alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.blocks import blocks

_PIECES_PER_BLOCK = 2**14  # a piece of a gather may be a single byte, but locating it takes about 50 bytes


@dataclass(frozen=True)
class Patched:
    """A scatter's result that is never built: `table`, with `values` in place of its sorted, distinct `rows`."""

    table: Array
    rows: Array
    values: Array  # of rank 2

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.values.nbytes

    def whole(self) -> Array:
        return self._between(0, self.table.size // self.values.shape[1]).reshape(self.shape)

    def blocks(self, size: int) -> Iterator[Array]:
        """The whole result in C order, about `size` bytes at a time."""
        width = self.values.shape[1]
        step = max(1, size // (width * self.dtype.itemsize))
        return (self._between(first, first + step) for first in range(0, self.table.size // width, step))

    def _between(self, first: int, end: int) -> Array:
        block = self.table.reshape(-1, self.values.shape[1])[first:end].copy()
        inside = slice(*np.searchsorted(self.rows, [first, end]))
        block[self.rows[inside] - first] = self.values[inside]
        return block

    def correct(self, gathered: Array, at: Addresses) -> None:
        """Turn what a gather took from `table` into what it would take from the whole result."""
        if not (gathered.size and self.values.size):
            return
        # A gathered row and a patched row each span some last axes of the table, so one width divides the other.
        width = self.values.shape[1]
        unit = min(at.width, width)
        parts, taken, pieces = at.width // unit, at.rows(), gathered.reshape(-1, unit)
        values = self.values.reshape(len(self.rows), -1, unit)
        for span in blocks(len(pieces), size=_PIECES_PER_BLOCK):
            block = pieces[span]
            position, part = np.divmod(np.arange(span.start, span.stop), parts)
            rows, within_row = np.divmod(taken[position] * parts + part, width // unit)
            places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
            changed = self.rows[places] == rows
            block[changed] = values[places[changed], within_row[changed]]
