"""A table with some rows changed, at the cost of those rows alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_ops.addresses import Addresses
from opwire_ops.dtypes import Array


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
        result = self.table.copy()
        if self.values.size:
            result.reshape(-1, self.values.shape[1])[self.rows] = self.values
        return result

    def correct(self, gathered: Array, at: Addresses) -> None:
        """Turn what a gather took from `table` into what it would take from the whole result."""
        if not (gathered.size and self.values.size):
            return
        # Both kinds of row are some last axes of the table, so the longer is a whole number of the shorter.
        width = self.values.shape[1]
        unit = min(at.width, width)
        rows, within_row = np.divmod(subdivide(at.rows(), at.width // unit), width // unit)
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        changed = self.rows[places] == rows
        values = self.values.reshape(len(self.rows), -1, unit)
        gathered.reshape(-1, unit)[changed] = values[places[changed], within_row[changed]]


def subdivide(rows: Array, parts: int) -> Array:
    """The same places in a table whose rows are each cut into `parts`."""
    return np.ravel(rows[:, None] * parts + np.arange(parts))
