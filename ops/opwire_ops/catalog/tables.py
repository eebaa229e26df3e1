"""Ops that read an embedding table, so that one graph can go from keys to scores. `table` is a table's name or the
SDK's table, and among a request's `inputs` it is `{"ref": "tables/<name>"}`. A matrix may stand for a table, in this
process too: it has the keys 0 to n - 1, and any other key reads as zeros.
"""

from collections.abc import Collection
from typing import Annotated, Any, TypeAlias

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of, wide
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch, show
from opwire_ops.core.keys import as_keys
from opwire_ops.core.names import TABLE_PREFIX
from opwire_ops.core.spec import Dim, Spec, size_of, text
from opwire_ops.graph.fields import IArg, Index, Input, OwnNumber, SArg
from opwire_ops.graph.graph import Graph
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Key, Stored, Tensor, TensorLike, key_of
from opwire_ops.tables.arguments import Bags, Queries, check_search, check_width, pooled_bags
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.loops import ON_NUMPY, Loops, on_numba
from opwire_ops.tables.operands import Operand, opened
from opwire_ops.tables.table import KEY_BYTES

_UNKNOWN_SEARCH_NANOSECONDS = 1 << 24  # a plan is kept while its table grows, so it assumes a large one
_ROWS = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]


class _TableInput(Input):
    """The role of the field that says which table to read."""

    def parse(self, value: Any) -> Any:
        if isinstance(value, str):
            return Stored(TABLE_PREFIX + value)
        if isinstance(getattr(value, "dim", None), int):  # the SDK's table
            return Stored(TABLE_PREFIX + value.name, value.dtype, (None, value.dim))
        return super().parse(value)


TableField: TypeAlias = Annotated[TensorLike | Any, _TableInput("table", dtypes.FLOATS, shared=True)]


class TableOp(Op):
    """An op that reads `table`, by the same code on either backend."""

    table: TableField

    _unlike_nd4j = "ND4J has no such op."

    def _read(self, loops: Loops, *inputs: Any) -> list[Array]:
        raise NotImplementedError

    def _memory(self, loops: Loops, *inputs: Any) -> int:
        raise NotImplementedError

    def _compute(self, *inputs: Any) -> list[Array]:
        return self._read(ON_NUMPY, *inputs)

    def _kernel(self, *inputs: Any) -> list[Array]:
        return self._read(on_numba(), *inputs)

    def _scratch(self, size: int, *inputs: Any) -> int:
        return self._memory(ON_NUMPY, *inputs)

    def _kernel_scratch(self, size: int, *inputs: Any) -> int:
        return self._memory(on_numba(), *inputs)

    def _table_gradient(self, keys: TensorLike, of_rows: Tensor) -> Tensor:
        """The gradient of a matrix that stands for the table, given that of the keys' rows."""
        height, numbers = ops.Gather(ops.ShapeOf(self.table), 0), ops.Cast(keys, "int64")
        sums = ops.UnsortedSegmentSum(of_rows, ops.Select(ops.Less(numbers, height), numbers, -1), height)
        return ops.Cast(sums, spec_of(self.table).dtype)


class TableLookup(TableOp, name="table_lookup"):
    """The row of each key in an embedding table. A key that has none gives its initial row.

    The gradient with respect to this op is that of the looked-up rows, which the table's `step` takes with `keys`.
    """

    keys: Index

    examples = [Example(table=_ROWS, keys=[2, 0, 7], result=[[5.0, 6.0], [1.0, 2.0], [0.0, 0.0]])]

    def _infer(self, table: Spec, keys: Spec) -> list[Spec]:
        return [Spec(table.dtype, (*keys.shape, _dim_of(table)))]

    def _read(self, loops: Loops, table: Operand, keys: Array) -> list[Array]:
        return [opened(table, loops).lookup(as_keys(keys))]

    def _memory(self, loops: Loops, table: Operand, keys: Array) -> int:
        return _reading_bytes(table, keys.size, copies=1)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"table": self._table_gradient(self.keys, seed)}


class TablePool(TableOp, name="table_pool"):
    """One row for each bag of keys: the `sum`, `mean`, `sqrt_n` or `max` of their rows, each times its weight.

    `offsets` has the position in `keys` at which each bag starts, as in torch's `embedding_bag`. An empty bag gives
    zeros. For the gradient of each key's row, pool the result of a `TableLookup` as a matrix:
    `TablePool(rows, Range(0, Size(keys)), offsets)`.
    """

    keys: Index
    offsets: Index
    weights: OwnNumber | None = None
    mode: SArg = "sum"

    examples = [
        Example(table=_ROWS, keys=[0, 2, 1], offsets=[0, 2], result=[[6.0, 8.0], [3.0, 4.0]]),
        Example(table=_ROWS, keys=[0, 2], offsets=[0], weights=[3.0, 1.0], mode="mean", result=[[4.0, 6.0]]),
        Example(table=_ROWS, keys=[0, 1], offsets=[0, 0], mode="max", result=[[0.0, 0.0], [3.0, 4.0]]),
    ]

    def _infer(self, table: Spec, keys: Spec, offsets: Spec, weights: Spec | None) -> list[Spec]:
        bags = pooled_bags(keys.shape, offsets.shape, weights.shape if weights else None, self.mode)
        return [Spec(table.dtype, (bags, _dim_of(table)))]

    def _read(self, loops: Loops, table: Operand, keys: Array, offsets: Array, weights: Array | None) -> list[Array]:
        return [opened(table, loops).pool(Bags.of(as_keys(keys), offsets, weights, self.mode))]

    def _memory(self, loops: Loops, table: Operand, keys: Array, offsets: Array, _: Array | None) -> int:
        return _reading_bytes(table, keys.size + offsets.size, copies=2 if loops is not ON_NUMPY else 12)

    def _work(self, table: Spec, keys: Spec, *_: Spec | None) -> int:
        return (size_of(keys.shape) or 1) * (table.shape[1] or 1)

    def _vjp(self, seed: Tensor) -> Gradients:
        count, rows = ops.Size(self.keys), wide(TableLookup(self.table, self.keys))
        starts = ops.UnsortedSegmentSum(ops.OnesAs(ops.Cast(self.offsets, "int64")), self.offsets, count + 1)
        bags = ops.Gather(ops.CumSum(starts), ops.Range(0, count)) - 1
        weights = 1.0 if self.weights is None else ops.ExpandDims(wide(self.weights), -1)
        spread = {
            "sum": ops.UnsortedSegmentSumBp,
            "mean": ops.UnsortedSegmentMeanBp,
            "sqrt_n": ops.UnsortedSegmentSqrtNBp,
            "max": ops.UnsortedSegmentMaxBp,
        }[self.mode](rows * weights, bags, wide(seed), ops.Size(self.offsets))
        gradients: Gradients = {"table": self._table_gradient(self.keys, spread * weights)}
        if self.weights is not None:
            gradients["weights"] = ops.Cast(ops.ReduceSum(spread * rows, -1), spec_of(self.weights).dtype)
        return gradients


class TableSearch(TableOp, name="table_search"):
    """The keys and the scores of the `k` best rows for each query, best first, by `dot`, `cosine` or `l2` distance.

    The search is exact, and ties go to the lower key. It gives fewer than `k` if the table has fewer rows that are not
    in `exclude`, which is one vector of keys for all the queries, or one for each. Scores are at least float32.
    """

    queries: OwnNumber
    exclude: Index | None = None
    k: IArg = 10
    metric: SArg = "dot"

    examples = [
        Example(table=_ROWS, queries=[[1.0, 1.0]], k=2, results=[[[2, 1]], [[11.0, 7.0]]]),
        Example(table=_ROWS, queries=[1.0, 1.0], exclude=[1], k=1, metric="l2", results=[[0], [1.0]]),
    ]
    _num_outputs = 2
    _checks_deadline = True

    def _infer(self, table: Spec, queries: Spec, exclude: Spec | None) -> list[Spec]:
        check_search(queries.shape, exclude.shape if exclude else None, self.k, self.metric)
        check_width(queries.shape, _dim_of(table))
        size = table.shape[0]
        shape = (*queries.shape[:-1], None if size is None or exclude else min(size, self.k))
        return [Spec("int64", shape), Spec(Definition(1, table.dtype).wide_dtype, shape)]

    def _read(self, loops: Loops, table: Operand, queries: Array, exclude: Array | None) -> list[Array]:
        asked = Queries.of(queries, None if exclude is None else as_keys(exclude), self.k, self.metric)
        searched = opened(table, loops, scan=True)
        return list(asked.results(searched.search(asked), searched.definition.wide_dtype))

    def _memory(self, loops: Loops, table: Operand, queries: Array, exclude: Array | None) -> int:
        size, dim = opened(table, loops).rows.shape
        count, k = queries.size // dim, min(self.k, size)
        own_keys = size if isinstance(table, np.ndarray) else 0
        arguments = 2 * queries.size + 2 * (0 if exclude is None else exclude.size)
        return loops.nearest_scratch(dim, count, k) + 8 * int(arguments + own_keys + 4 * count * k)

    def _work(self, table: Spec, queries: Spec, _: Spec | None) -> int:
        size = table.shape[0]
        return _UNKNOWN_SEARCH_NANOSECONDS if size is None else size * (size_of(queries.shape) or 1) // 8

    def _vjp(self, _: Tensor, seed: Tensor) -> Gradients:
        rows, queries = wide(TableLookup(self.table, self[0])), ops.ExpandDims(wide(self.queries), -2)
        by_queries: Tensor = rows  # the slopes of each score
        by_rows: Tensor = queries
        if self.metric == "l2":
            by_queries = ops.DivideNoNan(queries - rows, _length(queries - rows))
            by_rows = -by_queries
        elif self.metric == "cosine":
            by_queries, by_rows = _slope_of_cosine(queries, rows), _slope_of_cosine(rows, queries)
        seeds = ops.ExpandDims(wide(seed), -1)
        return {
            "table": self._table_gradient(self[0], seeds * by_rows),
            "queries": ops.Cast(ops.ReduceSum(seeds * by_queries, -2), spec_of(self.queries).dtype),
        }


def _length(x: Tensor) -> Tensor:
    return ops.Sqrt(ops.ReduceSum(x * x, -1, True))


def _slope_of_cosine(x: Tensor, other: Tensor) -> Tensor:
    """By `x`: the part of the other's direction that is across that of `x`, over the length of `x`."""
    along, toward = ops.DivideNoNan(x, _length(x)), ops.DivideNoNan(other, _length(other))
    return ops.DivideNoNan(toward - along * ops.ReduceSum(along * toward, -1, True), _length(x))


def _dim_of(table: Spec) -> Dim:
    if len(table.shape) != 2:
        raise ShapeMismatch(f"table has shape {text(table.shape)}, expected a table or a matrix")
    return None if table.shape[1] is None else Definition(table.shape[1]).dim


def _reading_bytes(table: Operand, count: int, copies: int) -> int:
    """The memory for finding so many keys, and for some copies of their rows."""
    return count * (KEY_BYTES + copies * table.dtype.itemsize * (table.shape[1] or 0))


def check_uses(graph: Graph, tables: Collection[Key], *, outputs_too: bool = False) -> None:
    """Raises `InvalidArgument` if the graph takes one of these leaves, which are embedding tables, for a tensor."""
    if not tables:
        return
    for output in graph.outputs if outputs_too else ():
        if key_of(output) in tables:
            raise _not_a_tensor(output)
    for node in graph.nodes:
        for operand in node._operands:
            is_watched = isinstance(node, ops.CheckUnchanged) and operand.role.spec_only
            if operand.key in tables and not (is_watched or isinstance(operand.role, _TableInput)):
                raise graph.blame(_not_a_tensor(operand.tensor), node)


def _not_a_tensor(table: Any) -> InvalidArgument:
    return InvalidArgument(
        f"{show(table.name)} is an embedding table, not a tensor: read it with table_lookup, table_pool or "
        "table_search, and take gradients with respect to a table_lookup"
    )
