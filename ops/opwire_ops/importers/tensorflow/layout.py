"""Nodes that read or change shapes, and nodes that pick or place values by their indices."""

from collections.abc import Callable
from functools import partial

from opwire_ops import catalog as ops
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Known, Shape, agree, axis_of
from opwire_ops.importers import arithmetic, indexing, reducing, shapes
from opwire_ops.importers.arithmetic import equal, maximum, where
from opwire_ops.importers.values import Value, apply, apply_all, cast
from opwire_ops.importers.walk import Lowering


def _shape(x: Value, out_type: str) -> Value:
    return cast(shapes.shape_of(x), out_type)


def _ensure_shape(x: Value, shape: Shape | None) -> Value:
    if shape is not None:
        agree("its input", x.shape, shape, "as declared")
    return x


def _reshape(x: Value, shape: Value) -> Value:
    """Beside a size of 0, a -1 is what it would be if every 0 were 1. So an empty batch keeps the size of its rows."""
    sizes = shapes.vector(shape)
    known = set(sizes.spec.values.tolist()) if isinstance(sizes.spec, Known) else {-1, None}
    if -1 in known and known & {0, None}:
        held, given = (reducing.product(maximum(each, 1), [0]) for each in (shapes.shape_of(x), sizes))
        rest = where(reducing.greatest(equal(sizes, 0), [0]), apply(ops.Floordiv, held, given), -1)
        sizes = where(equal(sizes, -1), rest, sizes)
    return shapes.reshape(x, sizes)


def _concat(*inputs: Value) -> Value:
    *parts, axis = inputs
    return shapes.concat(parts, shapes.scalar(axis).required("axis"))


def _indexed(lowering: Callable[..., Value]) -> Lowering:
    def checked(*inputs: Value, bad_indices_policy: str = "") -> Value:
        if bad_indices_policy == "IGNORE":
            raise InvalidArgument("bad_indices_policy is IGNORE, but an index out of range is always an error here")
        return lowering(*inputs)

    return checked


def _scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    """Bools add up as a logical or."""
    numbers = shapes.integers(updates) if updates.dtype == "bool" else updates
    return cast(apply(ops.ScatterNd, indices, numbers, shapes.vector(shape)), updates.dtype)


def _gather(params: Value, indices: Value, axis: shapes.Integers, batch_dims: int) -> Value:
    batches = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if not batches:
        return indexing.gather(params, indices, axis)
    along = axis_of(shapes.scalar(shapes.integers(axis)).required("with batch_dims, axis"), params.rank)
    if not 0 < batches <= min(along, indices.rank):
        raise InvalidArgument(f"batch_dims = {batch_dims} is past axis {along} or the rank of indices")
    # `gather_nd` indexes the axis that follows the batches, so the gathered axes go there and back.
    picked = indexing.gather_nd(shapes.move_axes(params, [along], batches), shapes.expand_dims(indices, -1), batches)
    return shapes.move_axes(picked, range(batches, indices.rank), along)


def _stitch(*inputs: Value) -> Value:
    count = len(inputs) // 2
    return apply(ops.DynamicStitch, inputs[:count], inputs[count:])


def _one_hot(indices: Value, depth: Value, on: Value, off: Value, axis: int) -> Value:
    return where(apply(ops.OneHot, indices, depth, axis=axis, dtype="bool"), on, off)


def _reverse_sequence(x: Value, lengths: Value, seq_dim: int, batch_dim: int) -> Value:
    return apply(ops.ReverseSequence, x, lengths, seq_axis=seq_dim, batch_axis=batch_dim)


LOWERINGS: dict[str, Lowering] = {
    "BroadcastTo": shapes.broadcast_to,
    "ConcatV2": _concat,
    "DynamicStitch": _stitch,
    "EnsureShape": _ensure_shape,
    "ExpandDims": shapes.expand_dims,
    "Gather": indexing.gather,
    "GatherNd": _indexed(indexing.gather_nd),
    "GatherV2": _gather,
    "MirrorPad": lambda x, paddings, mode: apply(ops.MirrorPad, x, paddings, symmetric=mode == "SYMMETRIC"),
    "OneHot": _one_hot,
    "ParallelDynamicStitch": _stitch,
    "Range": arithmetic.arange,
    "Reshape": _reshape,
    "ResourceGather": lambda params, indices, batch_dims: _gather(params, indices, batch_dims, batch_dims),
    "ResourceGatherNd": _indexed(indexing.gather_nd),
    "ReverseSequence": _reverse_sequence,
    "ScatterNd": _indexed(_scatter_nd),
    "Shape": _shape,
    "ShapeN": lambda *inputs, out_type: [_shape(x, out_type) for x in inputs],
    "Size": lambda x, out_type: cast(apply(ops.Size, x), out_type),
    "Split": lambda axis, x, num_split: apply_all(ops.Split, x, num_split, axis),
    "SplitV": lambda x, sizes, axis: indexing.split(x, axis, shapes.items(sizes)),
    "Squeeze": lambda x, squeeze_dims: shapes.squeeze(x, squeeze_dims or None),
    "TensorScatterAdd": _indexed(partial(apply, ops.ScatterNdAdd)),
    "TensorScatterMax": _indexed(partial(apply, ops.ScatterNdMax)),
    "TensorScatterMin": _indexed(partial(apply, ops.ScatterNdMin)),
    "TensorScatterSub": _indexed(partial(apply, ops.ScatterNdSub)),
    "TensorScatterUpdate": _indexed(partial(apply, ops.ScatterNdUpdate)),
    "Transpose": lambda x, perm: shapes.permute(x, shapes.vector(perm).required("perm")),
    "VariableShape": _shape,
}
