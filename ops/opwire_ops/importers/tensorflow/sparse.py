"""Nodes on sparse tensors. A sparse tensor is three dense ones: a row of coordinates for each value, the values, and
the shape.
"""

from opwire_ops import catalog as ops
from opwire_ops.importers import indexing, reducing, shapes
from opwire_ops.importers.arithmetic import equal, maximum, where
from opwire_ops.importers.shapes import integers
from opwire_ops.importers.values import Value, apply
from opwire_ops.importers.walk import Lowering


def _strides(shape: Value) -> Value:
    return apply(ops.CumProd, shape, exclusive=True, reverse=True)


def _offsets(indices: Value, shape: Value) -> Value:
    """Where each value is in the flattened dense tensor."""
    return reducing.total(indices * _strides(shape), [1])


def _column(indices: Value, axis: int) -> Value:
    return indexing.gather(indices, integers(axis), 1)


def _reshape(indices: Value, shape: Value, new_shape: Value) -> list[Value]:
    rest = apply(ops.Floordiv, reducing.product(shape, [0]), reducing.product(maximum(new_shape, 1), [0]))
    sizes = where(equal(new_shape, -1), rest, new_shape)
    steps = apply(ops.Floordiv, shapes.expand_dims(_offsets(indices, shape), 1), _strides(sizes))
    return [apply(ops.FloorMod, steps, sizes), sizes]


def _reorder(indices: Value, values: Value, shape: Value) -> list[Value]:
    order = apply(ops.ArgSort, _offsets(indices, shape))
    return [indexing.gather(indices, order), indexing.gather(values, order)]


def fill_empty_rows(indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    """The indices and values by row, with `default` in each empty one; which were empty; and where each value went."""
    rows = _column(indices, 0)
    counts = apply(ops.UnsortedSegmentSum, shapes.ones_like(rows, "int64"), rows, indexing.gather(shape, integers(0)))
    is_empty = equal(counts, 0)
    new_indices = apply(ops.Where, is_empty) * integers(equal(indexing.positions_along(shape, 0), 0))
    new_values = shapes.broadcast_to(default, shapes.dims_of(new_indices, [0]))
    indices, all_values = shapes.concat([indices, new_indices]), shapes.concat([values, new_values])
    order = apply(ops.ArgSort, _column(indices, 0))
    places = indexing.gather(apply(ops.InvertPermutation, order), indexing.positions_along(values, 0))
    return [indexing.gather(indices, order), indexing.gather(all_values, order), is_empty, places]


def _to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    """Into a vector, the indices may be a vector or a scalar. A scalar value goes to every index."""
    indices = indices if indices.rank == 2 else shapes.reshape(indices, [-1, 1])
    values = shapes.broadcast_to(values, shapes.dims_of(indices, [0]))
    return apply(ops.CompatSparseToDense, indices, shapes.vector(shape), values, default)


def _add_to_dense(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    return apply(ops.ScatterNdAdd, dense, indexing.gather(indices, integers(range(dense.rank)), 1), values)


def _times_dense(indices: Value, values: Value, shape: Value, b: Value, adjoint_a: bool, adjoint_b: bool) -> Value:
    row_axis, column_axis = (1, 0) if adjoint_a else (0, 1)
    picked = indexing.gather(shapes.permute(b, [1, 0]) if adjoint_b else b, _column(indices, column_axis))
    terms, count = picked * shapes.expand_dims(values, 1), indexing.gather(shape, integers(row_axis))
    return apply(ops.UnsortedSegmentSum, terms, _column(indices, row_axis), count)


LOWERINGS: dict[str, Lowering] = {
    "SparseFillEmptyRows": fill_empty_rows,
    "SparseReorder": _reorder,
    "SparseReshape": _reshape,
    "SparseTensorDenseAdd": _add_to_dense,
    "SparseTensorDenseMatMul": _times_dense,
    "SparseToDense": _to_dense,
}
