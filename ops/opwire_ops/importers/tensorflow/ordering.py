"""Nodes that compare values with one another: to rank them, to search among them, or to find the distinct ones."""

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.importers import indexing, reducing, shapes
from opwire_ops.importers.arithmetic import where
from opwire_ops.importers.values import Value, apply, apply_all, cast, typed
from opwire_ops.importers.walk import Lowering

_FIRST_NAN = 0x7FF8 << 48  # the bits of a float64; each of the next 2^51 integers is a NaN too


def _with_indices(outputs: list[Value], dtype: str) -> list[Value]:
    values, *indices = outputs
    return [values, *(cast(each, dtype) for each in indices)]


def _unique(x: Value, out_idx: str) -> list[Value]:
    """The distinct values, each element's position among them, and their counts. No NaN equals another."""
    if x.dtype not in dtypes.FLOATS:
        return _with_indices(apply_all(ops.UniqueWithCounts, x), out_idx)
    serials = indexing.positions_along(x, 0)
    bits = apply(ops.BitCast, cast(x, "float64") + 0, dtype="int64")  # adding 0 turns -0 into 0
    _, positions, counts = apply_all(ops.UniqueWithCounts, where(apply(ops.IsNan, x), serials + _FIRST_NAN, bits))
    firsts = apply(ops.UnsortedSegmentMin, serials, positions, indexing.size_along(counts, 0))
    return _with_indices([indexing.gather(x, firsts), positions, counts], out_idx)


def _unique_along(x: Value, axis: Value, out_idx: str) -> list[Value]:
    if x.rank != 1:
        raise InvalidArgument(f"it is only imported for a vector, but x has rank {x.rank}")
    return _unique(x, out_idx)


def _in_top_k(predictions: Value, targets: Value, k: Value) -> Value:
    """A target is in if fewer than `k` predictions beat its own, so a tie is in. A row that is not finite is out."""
    is_target = apply(ops.OneHot, targets, indexing.size_along(predictions, 1), dtype="bool")
    own = reducing.total(where(is_target, predictions, 0), [1], True)
    greater = reducing.total(shapes.integers(predictions > own), [1])
    is_valid = reducing.greatest(is_target, [1]) & reducing.least(apply(ops.IsFinite, predictions), [1])
    return is_valid & (greater < shapes.integers(k))


def _ranks(x: Value) -> Value:
    """Where a stable sort of each row would put each of its values."""
    return apply(ops.ArgSort, apply(ops.ArgSort, x))


def _lower_bound(ordered: Value, values: Value, out_type: str) -> Value:
    """How many of a row of `ordered` are less than each of its `values`: those that a sort of both puts before it."""
    among_all = _ranks(shapes.concat([values, ordered], -1))
    return cast(indexing.gather(among_all, indexing.positions_along(values, -1), -1) - _ranks(values), out_type)


def _upper_bound(ordered: Value, values: Value, out_type: str) -> Value:
    """As `_lower_bound`, but with `ordered` first, so that the sort puts its equal values before too."""
    among_all = _ranks(shapes.concat([ordered, values], -1))
    places = indexing.positions_along(values, -1) + indexing.size_along(ordered, -1)
    return cast(indexing.gather(among_all, places, -1) - _ranks(values), out_type)


def _bucketize(x: Value, boundaries: list[float]) -> Value:
    """The boundaries are float32, and TensorFlow compares integers with them as float32 too."""
    values = shapes.reshape(x if x.dtype in dtypes.FLOATS else cast(x, "float32"), -1)
    return shapes.reshape(_upper_bound(typed(boundaries, values.dtype), values, "int32"), shapes.shape_of(x))


LOWERINGS: dict[str, Lowering] = {
    "Bucketize": _bucketize,
    "InTopKV2": _in_top_k,
    "ListDiff": lambda x, y, out_idx: _with_indices(apply_all(ops.ListDiff, x, y), out_idx),
    "LowerBound": _lower_bound,
    "TopKV2": lambda x, k, index_type: _with_indices(indexing.top_k(x, k), index_type),
    "Unique": _unique,
    "UniqueV2": _unique_along,
    "UniqueWithCounts": _unique,
    "UniqueWithCountsV2": _unique_along,
    "UpperBound": _upper_bound,
}
