"""How TensorFlow's segment reductions are lowered, where they are not simply ours."""

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.graph.op import Op
from opwire_ops.importers import indexing, reducing, shapes
from opwire_ops.importers.arithmetic import maximum
from opwire_ops.importers.named import OneToOne
from opwire_ops.importers.values import Value, apply
from opwire_ops.importers.walk import Lowering


def _mean(data: Value, ids: Value) -> Value:
    if data.dtype in dtypes.FLOATS:
        return apply(ops.SegmentMean, data, ids)
    counts = apply(ops.SegmentSum, shapes.ones_like(ids, "int64"), ids)
    beside_rows = shapes.expand_dims(counts, range(1, data.rank))
    return reducing.whole_mean(data, lambda wide: apply(ops.SegmentSum, wide, ids), beside_rows)


def _sparse(kind: type[Op]) -> Lowering:
    """A gather and a reduction, which run fused. Without a count, the segments end at the last id."""

    def lowering(data: Value, indices: Value, ids: Value, count: Value | None = None) -> Value:
        count = count or maximum(shapes.integers(reducing.greatest(ids, [0])), -1) + 1
        return apply(kind, indexing.gather(data, indices), ids, count)

    return lowering


_UNSORTED: dict[str, type[Op]] = {
    "Max": ops.UnsortedSegmentMax,
    "Min": ops.UnsortedSegmentMin,
    "Prod": ops.UnsortedSegmentProd,
    "Sum": ops.UnsortedSegmentSum,
}
_SPARSE: dict[str, type[Op]] = {
    "Mean": ops.UnsortedSegmentMean,
    "SqrtN": ops.UnsortedSegmentSqrtN,
    "Sum": ops.UnsortedSegmentSum,
}

LOWERINGS: dict[str, Lowering] = {
    "SegmentMax": OneToOne(ops.SegmentMax),
    "SegmentMean": _mean,
    "SegmentMin": OneToOne(ops.SegmentMin),
    "SegmentProd": OneToOne(ops.SegmentProd),
    "SegmentSum": OneToOne(ops.SegmentSum),
    # The sorted reductions that take a count fill an empty segment as the unsorted ones do.
    **{f"Segment{name}V2": OneToOne(kind) for name, kind in _UNSORTED.items()},
    **{f"UnsortedSegment{name}": OneToOne(kind) for name, kind in _UNSORTED.items()},
    **{f"SparseSegment{name}{form}": _sparse(op) for name, op in _SPARSE.items() for form in ("", "WithNumSegments")},
}
