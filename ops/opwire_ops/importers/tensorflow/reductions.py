"""Nodes that reduce along axes or over segments, and nodes that count values."""

from collections.abc import Sequence

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.graph.op import Op
from opwire_ops.importers import indexing, reducing, shapes
from opwire_ops.importers.arithmetic import clip, maximum, minimum, where
from opwire_ops.importers.named import OneToOne
from opwire_ops.importers.values import Value, apply, cast, typed
from opwire_ops.importers.walk import Lowering


def _along_axes(reducer: reducing.Reducer) -> Lowering:
    return lambda x, axes, keep_dims: reducing.reduce(reducer, x, axes, keep_dims)


def _position(kind: type[Op]) -> Lowering:
    def reducer(x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
        return apply(kind, cast(x, "uint8") if x.dtype == "bool" else x, axes=list(axes), keep_dims=keep_dims)

    return lambda x, axis, output_type: cast(reducing.reduce(reducer, x, axis, False), output_type)


def _segment_mean(data: Value, ids: Value) -> Value:
    if data.dtype in dtypes.FLOATS:
        return apply(ops.SegmentMean, data, ids)
    counts = apply(ops.SegmentSum, shapes.ones_like(ids, "int64"), ids)
    beside_rows = shapes.expand_dims(counts, range(1, data.rank))
    return reducing.whole_mean(data, lambda wide: apply(ops.SegmentSum, wide, ids), beside_rows)


def _segment_max(data: Value, ids: Value, count: Value) -> Value:
    """TensorFlow starts from the lowest finite value, which keeps a softmax of a masked segment from being NaN."""
    return clip(apply(ops.UnsortedSegmentMax, data, ids, count), dtypes.finite_range(data.dtype)[0], None)


def _segment_min(data: Value, ids: Value, count: Value) -> Value:
    return clip(apply(ops.UnsortedSegmentMin, data, ids, count), None, dtypes.finite_range(data.dtype)[1])


def _of_rows(kind: type[Op]) -> Lowering:
    """A gather and a reduction, which run fused. Without a count, the segments end at the last id."""

    def lowering(data: Value, indices: Value, ids: Value, count: Value | None = None) -> Value:
        count = count or maximum(shapes.integers(reducing.greatest(ids, [0])), -1) + 1
        return apply(kind, indexing.gather(data, indices), ids, count)

    return lowering


def _bincount(values: Value, size: Value, weights: Value) -> Value:
    """Values of `size` or more are left out. Empty weights count as ones."""
    size = shapes.scalar(shapes.integers(size))
    values = shapes.integers(values)
    terms = shapes.ones_like(values, weights.dtype) if 0 in weights.shape else weights
    return apply(ops.UnsortedSegmentSum, terms, where(values < size, values, -1), size)


def _dense_bincount(values: Value, size: Value, weights: Value, binary_output: bool) -> Value:
    """Each row of a matrix has its own bins."""
    if binary_output:
        return minimum(_dense_bincount(values, size, typed([], weights.dtype), False), 1)
    if values.rank < 2:
        return _bincount(values, size, weights)
    size, values, rows = shapes.scalar(shapes.integers(size)), shapes.integers(values), indexing.size_along(values, 0)
    cells = values + shapes.expand_dims(apply(ops.Range, 0, rows), 1) * size
    counts = _bincount(where((values >= 0) & (values < size), cells, -1), rows * size, weights)
    return shapes.reshape(counts, shapes.stack([rows, size]))


def _histogram(x: Value, value_range: Value, nbins: Value, dtype: str) -> Value:
    """TensorFlow rounds the width of a bin, so a value on an edge may fall in another bin than it does in our op."""
    low, high = (indexing.gather(value_range, shapes.integers(end)) for end in (0, 1))
    count = cast(shapes.scalar(nbins), "float64")
    width = cast(high, "float64") / count - cast(low, "float64") / count
    bins = minimum(cast(maximum(x, low) - low, "float64") / width, count - 1)
    return _bincount(bins, nbins, typed([], dtype))


_COUNTED: dict[str, Lowering] = {
    "Max": _segment_max,
    "Min": _segment_min,
    "Prod": OneToOne(ops.UnsortedSegmentProd),
    "Sum": OneToOne(ops.UnsortedSegmentSum),
}
_OF_ROWS: dict[str, type[Op]] = {
    "Mean": ops.UnsortedSegmentMean,
    "SqrtN": ops.UnsortedSegmentSqrtN,
    "Sum": ops.UnsortedSegmentSum,
}

LOWERINGS: dict[str, Lowering] = {
    "All": _along_axes(reducing.least),
    "Any": _along_axes(reducing.greatest),
    "ArgMax": _position(ops.ArgMax),
    "ArgMin": _position(ops.ArgMin),
    "Bincount": _bincount,
    "DenseBincount": _dense_bincount,
    "EuclideanNorm": _along_axes(reducing.by(ops.ReduceNorm2)),
    "HistogramFixedWidth": _histogram,
    "Max": _along_axes(reducing.greatest),
    "Mean": _along_axes(reducing.mean),
    "Min": _along_axes(reducing.least),
    "Prod": _along_axes(reducing.product),
    "SegmentMean": _segment_mean,
    "Sum": _along_axes(reducing.total),
    "UnsortedSegmentMax": _segment_max,
    "UnsortedSegmentMin": _segment_min,
    # The sorted reductions that take a count fill an empty segment as the unsorted ones do.
    **{f"Segment{name}V2": lowering for name, lowering in _COUNTED.items()},
    **{f"SparseSegment{name}{end}": _of_rows(op) for name, op in _OF_ROWS.items() for end in ("", "WithNumSegments")},
}
