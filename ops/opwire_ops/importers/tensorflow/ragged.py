"""Nodes on ragged tensors. A ragged tensor is its flat values and, for each ragged axis, the splits of its rows: where
each row begins, and then where the last one ends.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.importers import indexing, reducing, shapes
from opwire_ops.importers.arithmetic import maximum, where
from opwire_ops.importers.shapes import integers
from opwire_ops.importers.tensorflow import sparse
from opwire_ops.importers.values import Value, apply, cast
from opwire_ops.importers.walk import Lowering


def _splits(lengths: Value) -> Value:
    return shapes.concat([integers([0]), apply(ops.CumSum, lengths)])


def _lengths(splits: Value) -> Value:
    return integers(indexing.sliced(splits, 0, 1, indexing.LAST) - indexing.sliced(splits, 0, 0, -1))


def _places(lengths: Value) -> tuple[Value, Value]:
    """For each value in rows of these lengths, its row and its position in that row."""
    rows = apply(ops.Repeat, indexing.positions_along(lengths, 0), lengths)
    return rows, indexing.positions_along(rows, 0) - indexing.gather(_splits(lengths), rows)


def _even_rows(x: Value) -> list[Value]:
    """The lengths of the rows of a dense tensor, for each axis after its first."""
    counts = [shapes.count_of(x, range(axis)) for axis in range(1, x.rank)]
    return [shapes.broadcast_to(indexing.size_along(x, axis), count) for axis, count in enumerate(counts, 1)]


def _range(starts: Value, limits: Value, deltas: Value, Tsplits: str) -> list[Value]:
    if starts.dtype in dtypes.FLOATS:
        counts = apply(ops.Ceil, (limits - starts) / deltas)
    else:
        counts = -apply(ops.Floordiv, starts - limits, deltas)
    lengths = shapes.reshape(maximum(integers(counts), 0), -1)
    rows, steps = _places(lengths)
    starts, deltas = (indexing.gather(shapes.broadcast_to(x, shapes.shape_of(lengths)), rows) for x in (starts, deltas))
    return [cast(_splits(lengths), Tsplits), starts + cast(steps, starts.dtype) * deltas]


def _gather(*inputs: Value, Tsplits: str) -> list[Value]:
    """The splits of each ragged axis of the result, and its values."""
    *nested_splits, values, indices = inputs
    nested_lengths, picked = _even_rows(indices), shapes.reshape(indices, -1)
    for splits in nested_splits:
        lengths = indexing.gather(_lengths(splits), picked)
        starts = indexing.gather(integers(indexing.sliced(splits, 0, 0, -1)), picked)
        rows, steps = _places(lengths)
        picked = indexing.gather(starts, rows) + steps
        nested_lengths.append(lengths)
    return [*(cast(_splits(lengths), Tsplits) for lengths in nested_lengths), indexing.gather(values, picked)]


def _coordinates(nested_lengths: Sequence[Value]) -> list[Value]:
    """For the first axis and for each ragged one, every value's position along it."""
    columns = [indexing.positions_along(nested_lengths[0], 0)]
    for lengths in nested_lengths:
        rows, steps = _places(lengths)
        columns = [*(indexing.gather(column, rows) for column in columns), steps]
    return columns


def _bounding_shape(nested_lengths: Sequence[Value], values: Value) -> Value:
    longest = [maximum(reducing.greatest(lengths, [0]), 0) for lengths in nested_lengths]
    outer = shapes.stack([indexing.size_along(nested_lengths[0], 0), *longest])
    return shapes.concat([outer, shapes.dims_of(values, range(1, values.rank))])


def _to_sparse(*inputs: Value) -> list[Value]:
    *nested_splits, values = inputs
    nested_lengths = list(map(_lengths, nested_splits))
    indices = shapes.stack(_coordinates(nested_lengths + _even_rows(values)), 1)
    return [indices, shapes.reshape(values, -1), _bounding_shape(nested_lengths, values)]


def _lengths_from_rows(count: Value, *nested_rows: Value) -> list[Value]:
    """The lengths of the rows of each ragged axis, given the size of the first axis and the row of each item."""
    counts = [count, *(indexing.size_along(rows, 0) for rows in nested_rows[:-1])]
    return [
        apply(ops.UnsortedSegmentSum, shapes.ones_like(rows, "int64"), rows, count)
        for rows, count in zip(nested_rows, counts, strict=True)
    ]


def _to_dense(shape: Value, values: Value, default: Value, *partitions: Value, row_partition_types: list[str]) -> Value:
    """A `shape` or a size that is -1 is as large as the values need. The values that lie beyond it are dropped."""
    has_splits = row_partition_types[0] == "ROW_SPLITS"
    nested_lengths = list(map(_lengths, partitions)) if has_splits else _lengths_from_rows(*partitions)
    sizes = where(shape < 0, _bounding_shape(nested_lengths, values), integers(shape))
    columns = _coordinates(nested_lengths)
    fits = reduce(operator.and_, (column < size for column, size in zip(columns, shapes.items(sizes), strict=False)))
    kept = shapes.squeeze(apply(ops.Where, fits), 1)
    indices = indexing.gather(shapes.stack(columns, 1), kept)
    return apply(ops.ScatterNdUpdate, shapes.broadcast_to(default, sizes), indices, indexing.gather(values, kept))


def _fill_empty_rows(rows: Value, values: Value, count: Value, default: Value) -> list[Value]:
    indices, *others = sparse.fill_empty_rows(shapes.expand_dims(rows, 1), values, shapes.vector(count), default)
    return [shapes.squeeze(indices, 1), *others]


LOWERINGS: dict[str, Lowering] = {
    "RaggedFillEmptyRows": _fill_empty_rows,
    "RaggedGather": _gather,
    "RaggedRange": _range,
    "RaggedTensorToSparse": _to_sparse,
    "RaggedTensorToTensor": _to_dense,
}
