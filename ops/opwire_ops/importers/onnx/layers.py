"""Lowerings of the ONNX nodes that are layers of a network: products, activations, normalizations and pools."""

from collections.abc import Callable, Sequence
from functools import partial

from opwire_ops import catalog as ops
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import axis_of, require_broadcast
from opwire_ops.importers import indexing, reducing, shapes
from opwire_ops.importers.arithmetic import where, widened
from opwire_ops.importers.onnx.layout import flatten
from opwire_ops.importers.values import Value, apply, cast
from opwire_ops.importers.walk import Lowering, chosen


def _gemm(
    a: Value, b: Value, c: Value | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if b.rank != 2:
        raise ShapeMismatch(f"B has rank {b.rank}, expected a matrix")
    product = apply(ops.Matmul, a, b, transpose_x=bool(transA), transpose_y=bool(transB), alpha=alpha)
    if c is None or beta == 0:
        return product
    require_broadcast("C of shape", c.shape, "the product's", product.shape)
    return product + (c if beta == 1 else c * beta)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if chosen("approximate", approximate, {"none": False, "tanh": True}):
        return apply(ops.PreciseGelu, x)
    wide = widened(x)
    return cast(wide * (apply(ops.Erfc, wide * -(0.5**0.5)) * 0.5), x.dtype)  # 1 + erf would cancel for negative x


def _selu(x: Value, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return cast(apply(ops.Elu, widened(x), alpha=alpha) * gamma, x.dtype)


def _hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """Unlike a clip's, its gradient at the corners is 0."""
    line = widened(x) * alpha + beta
    return cast(where(line <= 0, 0, where(line >= 1, 1, line)), x.dtype)


def _hardmax(x: Value, axis: int) -> Value:
    first = apply(ops.ArgMax, x, axes=[axis])
    return apply(ops.OneHot, first, indexing.size_along(x, axis), axis=axis, dtype=x.dtype)


def _of_logits(function: Callable[..., Value], x: Value, *, opset: int, axis: int | None = None) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    along = axis_of((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    if opset >= 13 or along == x.rank - 1:
        return function(x, axis=along)
    return shapes.reshape(function(flatten(x, along), axis=1), shapes.shape_of(x))


def _dropout(x: Value, ratio: Value | float = 0.5, training_mode: Value | None = None, *, opset: int) -> list[Value]:
    is_idle = isinstance(ratio, Value) and ratio.literal == 0
    if training_mode and not is_idle and shapes.scalar(training_mode).required("training_mode"):
        raise InvalidArgument("it is in training mode, and ops draw no random numbers: export the model for inference")
    return [x, shapes.ones_like(x, "bool" if opset >= 10 else x.dtype)]


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it, and the variance. ONNX's own bodies subtract two squares, which cancel."""
    mean = reducing.reduce(reducing.mean, x, axes, True)
    deviations = x - mean
    return mean, deviations, reducing.reduce(reducing.mean, apply(ops.Square, deviations), axes, True)


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    _, deviations, variance = _moments(widened(x), axes)
    return cast(deviations / apply(ops.Sqrt, variance + epsilon), x.dtype)


def _layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: str = "float32",
) -> list[Value]:
    mean, deviations, variance = _moments(widened(x), range(axis_of(axis, x.rank), x.rank))
    spread = apply(ops.Sqrt, variance + epsilon)
    scaled = cast(deviations / spread, x.dtype) * scale
    return [scaled + bias if bias else scaled, cast(mean, stash_type), cast(apply(ops.Reciprocal, spread), stash_type)]


def _by_channel(vector: Value, like: Value) -> Value:
    """A vector in the dtype of `like`, which broadcasts along its axis 1."""
    return shapes.expand_dims(cast(vector, like.dtype), range(1, like.rank - 1))


def _instance_normalization(x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value:
    return _standardized(x, range(2, x.rank), epsilon) * _by_channel(scale, x) + _by_channel(bias, x)


def _group_normalization(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5) -> Value:
    """`scale` and `bias` have a value for each channel or, in opset 18, for each group."""
    batch, channels = shapes.items(shapes.dims_of(x, [0, 1]))
    sizes = [batch, shapes.integers(num_groups), apply(ops.Floordiv, channels, num_groups)]
    groups = shapes.reshape(x, shapes.stack([*sizes, shapes.count_of(x, range(2, x.rank))]))
    scale, bias = (shapes.reshape(each, [num_groups, -1, 1]) for each in (scale, bias))
    return shapes.reshape(_standardized(groups, [2, 3], epsilon) * scale + bias, shapes.shape_of(x))


def _batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value]:
    """In training it uses the batch's own mean and variance, and also gives the running ones after this batch."""
    wide, running = widened(x), []
    if training_mode:
        own_mean, _, own_variance = _moments(wide, [0, *range(2, x.rank)])
        own = [shapes.reshape(each, -1) for each in (own_mean, own_variance)]
        pairs = zip((mean, variance), own, strict=True)
        running = [old * momentum + cast(new, old.dtype) * (1 - momentum) for old, new in pairs]
        mean, variance = own
    scale, bias, mean, variance = (_by_channel(each, wide) for each in (scale, bias, mean, variance))
    return [cast((wide - mean) * (scale / apply(ops.Sqrt, variance + epsilon)) + bias, x.dtype), *running]


def _mean_variance_normalization(x: Value, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    _, deviations, variance = _moments(widened(x), axes)
    return cast(deviations / (apply(ops.Sqrt, variance) + epsilon), x.dtype)


def _lp_normalization(x: Value, axis: int = -1, p: int = 2) -> Value:
    norm, wide = chosen("p", p, {1: ops.ReduceNorm1, 2: ops.ReduceNorm2}), widened(x)
    return cast(apply(ops.DivideNoNan, wide, apply(norm, wide, axes=[axis], keep_dims=True)), x.dtype)


def _global_pool(reducer: reducing.Reducer, x: Value) -> Value:
    return reducing.reduce(reducer, x, range(2, x.rank), True)


LOWERINGS: dict[str, Lowering] = {
    "BatchNormalization": _batch_normalization,
    "Dropout": _dropout,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_global_pool, reducing.mean),
    "GlobalMaxPool": partial(_global_pool, reducing.greatest),
    "GroupNormalization": _group_normalization,
    "HardSigmoid": _hard_sigmoid,
    "Hardmax": partial(_of_logits, _hardmax),
    "InstanceNormalization": _instance_normalization,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": partial(_of_logits, partial(apply, ops.LogSoftmax)),
    "LpNormalization": _lp_normalization,
    "MeanVarianceNormalization": _mean_variance_normalization,
    "PRelu": lambda x, slope: where(x > 0, x, x * slope),
    "Selu": _selu,
    "Softmax": partial(_of_logits, partial(apply, ops.Softmax)),
    "ThresholdedRelu": lambda x, alpha=1.0: apply(ops.ThresholdedRelu, x, cutoff=alpha),
}
