"""The one rule behind gathers, scatters and segment ops: a tensor is a table of rows, and indices pick rows."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import IndexOutOfRange


class Addresses:
    """Indices into `depth` axes of a table, starting at `axis`. The axes after those make a row.

    The axes before `axis` are batches. With `tuples`, the last axis of `indices` holds an index for each of
    the `depth` axes, and each batch has its own indices. Otherwise `depth` is 1, and the batches share the indices.
    With `segments`, a negative index drops its position instead of counting from the end.
    A position is one index, or one index tuple, in one batch.
    """

    def __init__(
        self,
        indices: Array,
        table_shape: tuple[int, ...],
        *,
        axis: int = 0,
        tuples: bool = False,
        segments: bool = False,
    ) -> None:
        self.indices, self.table_shape, self.axis = indices, table_shape, axis
        self.tuples, self.segments = tuples, segments
        self.depth = indices.shape[-1] if tuples else 1
        self.sizes = table_shape[axis : axis + self.depth]
        self.shape: tuple[int, ...] = indices.shape[:-1] if tuples else table_shape[:axis] + indices.shape
        self.row_shape = table_shape[axis + self.depth :]
        self.count = math.prod(self.shape)  # of positions
        self.batches = math.prod(table_shape[:axis])
        self.height = self.batches * math.prod(self.sizes)
        self.width = math.prod(self.row_shape)
        self.picked_shape = self.shape + self.row_shape  # of a gather's result, and of a scatter's updates

    def scratch(self, per_position: int, per_element: int = 0) -> int:
        """The working memory, in bytes, of a pass over the addressed rows. A pass over empty rows needs none."""
        return self.count * (per_position + per_element * self.width) if self.width else 0

    def check(self) -> None:
        """Raise for the first index that is out of range."""
        indices = self.indices
        if not indices.size:
            return
        bad = np.empty(indices.shape, bool)
        for column, size in enumerate(self.sizes):
            part: Any = (..., column) if self.tuples else ...
            bad[part] = (indices[part] >= size) | (False if self.segments else indices[part] < -size)
        if not bad.any():
            return
        where = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
        found = f"{list(where) if where else ''} = {indices[where]} is out of range"
        if self.segments:
            raise IndexOutOfRange(f"segment_ids{found} for {self.height} segment(s)")
        axis = self.axis + (where[-1] if self.tuples else 0)
        raise IndexOutOfRange(f"indices{found} for axis {axis} of size {self.table_shape[axis]}")

    def refuse(self) -> NoReturn:
        """As `check`, once a kernel has met an index that is out of range."""
        self.check()
        raise IndexOutOfRange("an index was out of range, and has been changed since")

    def rows(self) -> Array:
        """The row of each position, as flat int64; negative where it is dropped. `count` must not be 0."""
        self.check()
        if self.segments:
            return self.indices.astype(np.int64).ravel()
        per_batch = self.count // self.batches
        indices = self.indices.reshape(self.batches if self.tuples else 1, per_batch, self.depth)
        rows = np.broadcast_to(np.arange(self.batches)[:, None], (self.batches, per_batch))
        for column, size in enumerate(self.sizes):
            rows = rows * size + indices[..., column].astype(np.int64) % size
        return rows.ravel()


class Picked(NamedTuple):
    """A gather's result that is never built: in C order, it is the `rows` of `table` one after another.

    If there are `weights`, each row is multiplied by its own.
    """

    table: Array
    rows: Array
    shape: tuple[int, ...]
    nbytes: int  # that are reserved for it
    weights: Array | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype
