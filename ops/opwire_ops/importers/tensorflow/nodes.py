"""How each type of TensorFlow node is lowered.

An attribute's parameter has TensorFlow's name and default, since a GraphDef may leave defaults out. The node's
`name` is passed as if it were an attribute.
"""

from collections.abc import Callable, Sequence
from functools import partial

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument
from opwire_ops.core.limits import MAX_INPUTS
from opwire_ops.core.spec import agree, axis_of
from opwire_ops.importers import arithmetic, indexing, reducing, shapes
from opwire_ops.importers.arithmetic import where
from opwire_ops.importers.tensorflow import segments
from opwire_ops.importers.values import Value, apply, apply_all, cast, placeholder
from opwire_ops.importers.walk import Lowering


def _cast(x: Value, DstT: str, Truncate: bool = False) -> Value:
    if Truncate:
        raise InvalidArgument("Truncate is set, but our casts round")
    return cast(x, DstT)


def _floor_divide(x: Value, y: Value) -> Value:
    if x.dtype in dtypes.FLOATS:  # TensorFlow rounds their quotient before it takes the floor, and NumPy does not
        raise DtypeMismatch(f"it is only imported for integers, but x is {x.dtype}")
    return apply(ops.Floordiv, x, y)


def _bias_add(x: Value, bias: Value, data_format: str = "NHWC") -> Value:
    return x + (shapes.expand_dims(bias, range(1, x.rank - 1)) if data_format == "NCHW" else bias)


def _select(condition: Value, x: Value, y: Value) -> Value:
    """In `Select`, unlike `SelectV2`, a vector of conditions picks rows."""
    return where(shapes.expand_dims(condition, range(1, x.rank)) if condition.rank == 1 else condition, x, y)


def _matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return apply(ops.Matmul, a, b, transpose_x=transpose_a, transpose_y=transpose_b)


def _batch_matmul(x: Value, y: Value, adj_x: bool = False, adj_y: bool = False, Tout: str | None = None) -> Value:
    return _matmul(cast(x, Tout or x.dtype), cast(y, Tout or y.dtype), adj_x, adj_y)


def _reduction(reducer: reducing.Reducer) -> Lowering:
    return lambda x, axes, keep_dims=False: reducing.reduce(reducer, x, axes, keep_dims)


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


def _gather(params: Value, indices: Value, axis: Value, batch_dims: int = 0) -> Value:
    batches = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if not batches:
        return indexing.gather(params, indices, axis)
    along = axis_of(shapes.scalar(axis).required("with batch_dims, axis"), params.rank)
    if not 0 < batches <= min(along, indices.rank):
        raise InvalidArgument(f"batch_dims = {batch_dims} is past axis {along} or the rank of indices")
    # `gather_nd` indexes the axis that follows the batches, so the gathered axes go there and back.
    picked = indexing.gather_nd(shapes.move_axes(params, [along], batches), shapes.expand_dims(indices, -1), batches)
    return shapes.move_axes(picked, range(batches, indices.rank), along)


def _parts(count: int) -> range:
    if not 0 < count <= MAX_INPUTS:
        raise InvalidArgument(f"it has {count} outputs, expected 1 to {MAX_INPUTS}")
    return range(count)


def _split(axis: Value, x: Value, num_split: int) -> list[Value]:
    each = apply(ops.Floordiv, indexing.size_along(x, axis), num_split)
    return indexing.split(x, axis, [each for _ in _parts(num_split)])


def _unpack(x: Value, num: int, axis: int = 0) -> list[Value]:
    agree(f"axis {axis}", (x.shape[axis_of(axis, x.rank)],), (num,), "for its number of outputs")
    return [indexing.gather(x, shapes.integers(position), axis) for position in _parts(num)]


def _concat(inputs: Sequence[Value], axis: Value) -> Value:
    return shapes.concat(inputs, shapes.scalar(axis).required("axis"))


def _with_indices(outputs: list[Value], dtype: str) -> list[Value]:
    values, indices = outputs
    return [values, cast(indices, dtype)]


LOWERINGS: dict[str, Lowering] = {
    **segments.LOWERINGS,
    "All": _reduction(reducing.least),
    "Any": _reduction(reducing.greatest),
    "BatchMatMul": _batch_matmul,
    "BatchMatMulV2": _batch_matmul,
    "BatchMatMulV3": _batch_matmul,
    "BiasAdd": _bias_add,
    "BroadcastTo": shapes.broadcast_to,
    "Cast": _cast,
    "ConcatV2": lambda *inputs: _concat(inputs[:-1], inputs[-1]),
    "Const": lambda value: value,
    "Div": arithmetic.divide,
    "ExpandDims": shapes.expand_dims,
    "Fill": lambda dims, value: shapes.broadcast_to(shapes.scalar(value), dims),
    "FloorDiv": _floor_divide,
    "FloorMod": lambda x, y: x - _floor_divide(x, y) * y,
    "Gather": indexing.gather,
    "GatherNd": _indexed(indexing.gather_nd),
    "GatherV2": _gather,
    "Identity": arithmetic.identity,
    "IdentityN": lambda *inputs: list(inputs),
    "MatMul": _matmul,
    "Max": _reduction(reducing.greatest),
    "Mean": _reduction(reducing.mean),
    "Min": _reduction(reducing.least),
    "NoOp": lambda *_: [],
    "Pack": lambda *inputs, axis=0: shapes.stack(inputs, axis),
    "Placeholder": lambda name, dtype, shape=None: placeholder(name, dtype, shape),
    "PlaceholderWithDefault": arithmetic.identity,
    "Prod": _reduction(reducing.product),
    "Range": arithmetic.arange,
    "Rank": lambda x: cast(shapes.integers(x.rank), "int32"),
    "RealDiv": arithmetic.divide,
    "Reshape": shapes.reshape,
    "ScatterNd": _indexed(_scatter_nd),
    "Select": _select,
    "SelectV2": where,
    "Shape": lambda x, out_type="int32": cast(shapes.shape_of(x), out_type),
    "Size": lambda x, out_type="int32": cast(shapes.count_of(x), out_type),
    "Split": _split,
    "SplitV": lambda x, sizes, axis: indexing.split(x, axis, shapes.items(sizes)),
    "Squeeze": lambda x, squeeze_dims=(): shapes.squeeze(x, squeeze_dims or None),
    "StopGradient": arithmetic.stop_gradient,
    "Sum": _reduction(reducing.total),
    "TensorScatterAdd": _indexed(partial(apply, ops.ScatterNdAdd)),
    "TensorScatterMax": _indexed(partial(apply, ops.ScatterNdMax)),
    "TensorScatterMin": _indexed(partial(apply, ops.ScatterNdMin)),
    "TensorScatterSub": _indexed(partial(apply, ops.ScatterNdSub)),
    "TensorScatterUpdate": _indexed(partial(apply, ops.ScatterNdUpdate)),
    "TopKV2": lambda x, k, index_type="int32": _with_indices(indexing.top_k(x, k), index_type),
    "Transpose": lambda x, perm: shapes.permute(x, shapes.vector(perm).required("perm")),
    "Unique": lambda x, out_idx="int32": _with_indices(apply_all(ops.Unique, x), out_idx),
    "Unpack": _unpack,
}

FREEZE = (
    "freeze the concrete function with tensorflow.python.framework.convert_to_constants."
    "convert_variables_to_constants_v2(function).graph.as_graph_def()"
)
_VARIABLES = ["ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VarHandleOp", "Variable", "VariableV2"]
_CALLS = ["PartitionedCall", "StatefulPartitionedCall"]
ADVICE = dict.fromkeys(_VARIABLES + _CALLS, f"to turn variables into constants and inline calls, {FREEZE}")
