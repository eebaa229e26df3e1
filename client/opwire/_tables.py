"""The methods of an embedding table, with and without `await`."""

import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from opwire import _calls, _decoding, _encoding
from opwire._calls import Call, Writes
from opwire._decoding import Entry
from opwire._methods import awaited, sends
from opwire._sessions import AsyncSession, Session
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import ShapeMismatch, within
from opwire_ops.core.keys import as_keys
from opwire_ops.tables.arguments import METRICS, MODES
from opwire_ops.tables.choices import number, one_of, whole_number
from opwire_ops.tables.definition import Definition
from opwire_ops.wire.writing import MSGPACK

Mode = Literal["sum", "mean", "sqrt_n", "max"]


class TableMethods:
    """The methods that the two kinds of table share."""

    def __init__(self, session: Any, entry: Entry) -> None:
        self._session, definition = session, Definition.from_dict(entry)
        self.name: str = entry["name"]
        self._path = _calls.table_path(self.name)
        self.dim, self.dtype = definition.dim, definition.dtype
        self.init, self.optimizer = definition.init, definition.optimizer

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, dim={self.dim}, dtype={self.dtype!r})"

    @sends
    def lookup(self, keys: Any) -> Call[Array]:
        """Returns the rows of `keys`, in shape `keys.shape + (dim,)`. A key that has no row gives its initial row."""
        return self._read("lookup", ["rows"], keys=as_keys(keys))

    @sends
    def pool(self, keys: Any, offsets: Any = None, weights: Any = None, mode: Mode = "sum") -> Call[Array]:
        """Returns one row for each bag of keys, as torch's `embedding_bag` does. An empty bag gives zeros.

        Args:
            keys: A vector of every bag's keys, or a matrix with a bag in each row.
            offsets: For a vector of keys, the position at which each bag starts.
            weights: A factor for each key's row, in any mode but `max`.
            mode: How a bag's rows combine. `sqrt_n` divides their sum by the square root of their count.

        Raises:
            InvalidArgument: The offsets do not start at 0, or fall, or pass the end of the keys.
        """
        offsets, weights = _optional("offsets", offsets), _optional("weights", weights)
        reduction = one_of("mode", mode, MODES)
        return self._read("pool", ["rows"], keys=as_keys(keys), offsets=offsets, weights=weights, mode=reduction)

    @sends
    def search(
        self, queries: Any, k: int = 10, metric: Literal["dot", "cosine", "l2"] = "dot", exclude: Any = None
    ) -> Call[tuple[Array, Array]]:
        """Returns the keys and the scores of the `k` best rows for each query, best first. The search is exact.

        Args:
            queries: A vector of length `dim`, or an array of them.
            k: The most rows to give. There are fewer if the table has fewer that are not excluded.
            metric: The highest `dot` or `cosine` is best, or the lowest `l2` distance.
            exclude: Keys to leave out: a vector or set for all the queries, or a list with one of any length for each.
        """
        queries, exclude = self._vectors("queries", queries), None if exclude is None else _padded(exclude)
        k, measure = whole_number("k", k, 0, sys.maxsize), one_of("metric", metric, METRICS)
        return self._read("search", ["keys", "scores"], queries=queries, k=k, metric=measure, exclude=exclude)

    @sends
    def contains(self, keys: Any) -> Call[Array]:
        """Returns whether each key has a row, as bools in the shape of `keys`."""
        return self._read("contains", ["found"], keys=as_keys(keys))

    @sends
    def size(self) -> Call[int]:
        """Returns the number of rows."""
        return self._call("size", {}, lambda reply: _decoding.entry(reply)["size"])

    @sends
    def export(self) -> Call[tuple[Array, Array]]:
        """Returns every key and its row as of one moment, in the order of the keys. It goes on while bytes move."""
        return _calls.download(f"{self._path}/export", MSGPACK, lambda chunks, _: _decoding.export(chunks), "POST")

    @sends
    def step(self, keys: Any, grads: Any, lr: float | None = None) -> Call[int]:
        """Takes one step of the table's optimizer, and returns the number of rows that it added.

        Args:
            keys: The keys whose rows change. The gradients of a repeated key are summed first.
            grads: A gradient for each key, in shape `keys.shape + (dim,)`.
            lr: The learning rate of this step, in place of the optimizer's.

        Raises:
            InvalidArgument: A gradient is not finite, or a row would not be. Nothing was changed.
        """
        lr = None if lr is None else number("lr", lr, 0)
        return self._write("step", "added", keys=as_keys(keys), grads=self._vectors("grads", grads), lr=lr)

    @sends
    def upsert(self, keys: Any, rows: Any) -> Call[int]:
        """Sets the rows of `keys`, and returns the number that are new. The last row of a repeated key is kept."""
        return self._write("upsert", "added", keys=as_keys(keys), rows=self._vectors("rows", rows))

    @sends
    def remove(self, keys: Any) -> Call[int]:
        """Removes the rows of `keys` with their optimizer state, and returns the number that there were."""
        return self._write("remove", "removed", keys=as_keys(keys))

    @sends
    def evict(self, idle_seconds: float) -> Call[int]:
        """Removes the rows that have not been written for `idle_seconds`, and returns their number."""
        return self._write("evict", "removed", idle_seconds=number("idle_seconds", idle_seconds, 0))

    def _read(self, method: str, results: list[str], **fields: Any) -> Call[Any]:
        return self._call(method, fields, lambda reply: itemgetter(*results)(_decoding.arrays(reply)))

    def _write(self, method: str, count: str, **fields: Any) -> Call[int]:
        return self._call(method, fields, lambda reply: _decoding.entry(reply)[count], Writes.KEYED)

    def _call(
        self, method: str, fields: Entry, decode: Callable[[memoryview], Any], writes: Writes = Writes.NO
    ) -> Call[Any]:
        return Call("POST", f"{self._path}/{method}", decode, _encoding.encode_fields(fields), writes)

    def _vectors(self, label: str, data: Any) -> Array:
        if getattr(data, "dtype", None) == np.dtype(object):  # a pandas column of vectors
            with suppress(TypeError, ValueError):
                data = np.stack(list(data))
        with within(label):
            array = _encoding.read_array(data)
        return array.reshape(0, self.dim) if array.shape == (0,) else array  # an empty list has no width


def _padded(exclude: Any) -> Array:
    """Keys as they are, or ragged vectors or sets of them as a matrix."""
    with suppress(ShapeMismatch):
        return as_keys(exclude)
    vectors = [as_keys(keys).ravel() for keys in exclude]
    absent = secrets.randbits(63)  # no table holds enough of the 2^63 for this to be one of its keys
    matrix = np.full((len(vectors), max(map(len, vectors))), absent, np.int64)
    for row, keys in zip(matrix, vectors, strict=True):
        row[: len(keys)] = keys
    return matrix


def _optional(label: str, data: Any) -> Array | None:
    with within(label):
        return None if data is None else _encoding.read_array(data)


class Table(TableMethods):
    """An embedding table on a server, from `Client.create_table` or `Client.table`. It may be shared and pickled.

    Keys are integers of up to 64 bits, in an array, a torch tensor, a pandas column or nested lists. Every method
    raises as a `Client` does: `NotFound` once the table is deleted, `DtypeMismatch` for keys that are not integers,
    and `ShapeMismatch` for rows of another width.

    Attributes:
        name, dim, dtype, init, optimizer: What the table was created with.
    """

    _session: Session


@awaited
class AsyncTable(TableMethods):
    """`Table` for asyncio, from an `AsyncClient`."""

    _session: AsyncSession
