"""Reading a table. Nothing here writes: a key that has no row reads as its initial one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.core.spec import concrete
from opwire_ops.reference.key_index import homes_of
from opwire_ops.reference.nearest import Matches
from opwire_ops.tables.arguments import Bags, Queries, check_width
from opwire_ops.tables.loops import Loops
from opwire_ops.tables.parts import Parts, counts_in, definition_in

KEY_BYTES = 128  # of working memory for each key that is looked for or written


class Table:
    """A table's parts, for as long as they do not change. Keys are int64.

    Its methods take their working memory from `lease`. A caller reserves the memory of their results.
    """

    def __init__(self, parts: Parts, loops: Loops, lease: Lease | None = None) -> None:
        self.parts, self.loops, self.lease = parts, loops, lease or Lease(Budget(sys.maxsize))
        self.definition, self.counts = definition_in(parts), counts_in(parts)
        self.keys, self.rows = parts["keys"][: self.counts.size], parts["rows"][: self.counts.size]

    def find(self, keys: Array) -> tuple[Array, Array]:
        """The number of each key's row and of its slot in the index, or -1. The keys are flat."""
        index = self.parts["index"]
        return self.loops.find(index, self.keys, keys, homes_of(keys, self.counts.salt, len(index)))

    def contains(self, keys: Array) -> Array:
        with self._holding(KEY_BYTES * keys.size, "finding the keys"):
            return (self.find(keys.ravel())[0] >= 0).reshape(keys.shape)

    def lookup(self, keys: Array) -> Array:
        with self._holding(KEY_BYTES * keys.size, "finding the keys"):
            flat, shape = keys.ravel(), concrete((*keys.shape, self.definition.dim))
            return self.read(flat, self.find(flat)[0]).reshape(shape)

    def read(self, keys: Array, numbers: Array) -> Array:
        """The rows with these numbers, and the key's initial row where a number is negative."""
        unseen = np.flatnonzero(numbers < 0)
        if len(unseen) == len(keys):
            return self._initial_rows(keys)
        rows = self.loops.take(self.rows, numbers)
        if unseen.size:
            with self._holding(len(unseen) * self.definition.row_bytes, "the initial rows"):
                rows[unseen] = self._initial_rows(keys[unseen])
        return rows

    def _initial_rows(self, keys: Array) -> Array:
        definition = self.definition
        return self.loops.initial_rows(definition.init._sampling(), keys, definition.dim, definition.dtype)

    def pool(self, bags: Bags, *, wide: bool = False) -> Array:
        """A row for each bag. With `wide`, they are not rounded to 16 bits, so that they can be added up further."""
        definition, count = self.definition, len(bags.keys)
        widens = wide and definition.dtype != definition.wide_dtype
        with self._holding(KEY_BYTES * count, "finding the keys"):
            numbers, _ = self.find(bags.keys)
            if not widens and numbers.min(initial=0) >= 0:
                return self.loops.pool(bags.reduction, self.rows, numbers, bags.bounds, bags.weights)
            with self._holding(count * definition.row_bytes * (3 if widens else 1), "the rows to pool"):
                rows = self.read(bags.keys, numbers)
                rows = rows.astype(definition.wide_dtype) if widens else rows
                return self.loops.pool(bags.reduction, rows, np.arange(count), bags.bounds, bags.weights)

    def search(self, queries: Queries) -> Matches:
        """The best rows for each of the vectors, taken in C order."""
        check_width(queries.vectors.shape, dim := self.definition.dim)
        vectors, k = queries.vectors.reshape(-1, dim), min(queries.k, len(self.rows))
        with self._holding(self.loops.nearest_scratch(dim, len(vectors), k) + queries.exclude.nbytes, "the search"):
            return self.loops.nearest(queries.metric, self.rows, self.keys, vectors, k, queries.exclude)

    @contextmanager
    def _holding(self, size: int, purpose: str) -> Iterator[None]:
        self.lease.reserve(size, purpose)
        try:
            yield
        finally:
            self.lease.release(size)
