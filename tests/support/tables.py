"""A table whose parts are in memory, for tests that need no store."""

import numpy as np

from opwire_ops.core.keys import as_keys
from opwire_ops.reference.patches import Patched
from opwire_ops.tables import writes
from opwire_ops.tables.arguments import Bags, Queries, rows_for
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.loops import ON_NUMPY, on_numba
from opwire_ops.tables.parts import build
from opwire_ops.tables.table import Table

BACKENDS = ("numpy", "numba")


class InMemory:
    """It has the SDK's methods. Its parts are read-only, as a store's are."""

    def __init__(self, dim, backend="numba", **definition):
        self.definition = Definition(dim, **definition)
        self.loops = on_numba() if backend == "numba" else ON_NUMPY
        self.parts, self.now = {}, 0.0
        self._apply(build(self.definition), None)

    @property
    def table(self):
        return Table(self.parts, self.loops)

    def _apply(self, changes, reply):
        self.changes = changes
        for name, change in changes.items():
            self.parts[name] = change.whole() if isinstance(change, Patched) else change
            self.parts[name].flags.writeable = False
        return reply

    def write(self, *requests):
        return self._apply(*writes.write(self.table, requests, self.now))

    def a_step(self, keys, grads, lr=None):
        keys, definition = as_keys(keys), self.definition
        grads = rows_for(keys, "grads", np.asarray(grads), definition.dim, definition.wide_dtype)
        return writes.Step(keys.ravel(), grads, lr)

    def an_upsert(self, keys, rows):
        keys, definition = as_keys(keys), self.definition
        return writes.Upsert(keys.ravel(), rows_for(keys, "rows", np.asarray(rows), definition.dim, definition.dtype))

    def step(self, keys, grads, lr=None):
        return self.write(self.a_step(keys, grads, lr))[0]

    def upsert(self, keys, rows):
        return self.write(self.an_upsert(keys, rows))[0]

    def remove(self, keys):
        return self._apply(*writes.remove(self.table, as_keys(keys)))

    def evict(self, idle_seconds):
        return self._apply(*writes.evict(self.table, self.now - idle_seconds))

    def lookup(self, keys):
        return self.table.lookup(as_keys(keys))

    def contains(self, keys):
        return self.table.contains(as_keys(keys))

    def pool(self, keys, offsets=None, weights=None, mode="sum"):
        return self.table.pool(Bags.of(as_keys(keys), offsets, weights, mode))

    def search(self, queries, k=10, metric="dot", exclude=None):
        exclude = None if exclude is None else as_keys(exclude)
        asked = Queries.of(np.asarray(queries), exclude, k, metric)
        return asked.results(self.table.search(asked), self.definition.wide_dtype)
