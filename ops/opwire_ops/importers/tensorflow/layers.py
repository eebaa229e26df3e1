"""The nodes of a network's layers and losses."""

from opwire_ops import catalog as ops
from opwire_ops.importers import reducing, shapes
from opwire_ops.importers.arithmetic import maximum, stop_gradient
from opwire_ops.importers.values import Value, apply, apply_all, cast
from opwire_ops.importers.walk import Lowering


def _bias_add(x: Value, bias: Value, data_format: str) -> Value:
    return apply(ops.BiasAdd, x, bias, channels_first=data_format == "NCHW")


def _batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    """The result, and the running mean and variance. In training, the batch's own statistics normalize it."""
    channels = 1 if data_format.startswith("NC") else x.rank - 1
    others = [axis for axis in range(x.rank) if axis != channels]
    wide = cast(x, scale.dtype)
    statistics = apply_all(ops.Moments, wide, axes=others) if is_training else [mean, variance]
    result = cast(apply(ops.BatchNorm, wide, *statistics, scale, offset, epsilon=epsilon, axes=channels), x.dtype)
    if not is_training:
        return [result, mean, variance]

    def running(old: Value, new: Value) -> Value:
        return new if exponential_avg_factor == 1 else old + (new - old) * exponential_avg_factor

    count = cast(shapes.count_of(x, others), scale.dtype)
    unbiased = statistics[1] * count / maximum(count - 1, 1)
    return [result, running(mean, statistics[0]), running(variance, unbiased)]


def _cross_entropy(logits: Value, labels: Value) -> list[Value]:
    """The loss and its gradient, which TensorFlow takes to be `softmax - labels` even if the labels do not add up to 1.

    The second term of the loss is 0. Its gradient is the share of the softmax that such labels leave out.
    """
    logits = shapes.broadcast_to(logits, shapes.common_shape(shapes.shape_of(logits), shapes.shape_of(labels)))
    labels = shapes.broadcast_to(labels, shapes.shape_of(logits))
    normalizer = apply(ops.ReduceLogSumExp, logits, axes=-1)
    left_out = stop_gradient(1 - reducing.total(labels, [-1]))
    loss = apply(ops.SoftmaxCrossEntropyLossWithLogits, logits, labels)
    return [loss + left_out * (normalizer - stop_gradient(normalizer)), apply(ops.Softmax, logits) - labels]


def _sparse_cross_entropy(logits: Value, labels: Value) -> list[Value]:
    """The loss and its gradient."""
    one_hot = apply(ops.OneHot, labels, shapes.scalar(shapes.dims_of(logits, [1])), dtype=logits.dtype)
    return [apply(ops.SparseSoftmaxCrossEntropyLossWithLogits, labels, logits), apply(ops.Softmax, logits) - one_hot]


LOWERINGS: dict[str, Lowering] = {
    "BiasAdd": _bias_add,
    "FusedBatchNorm": _batch_norm,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": _batch_norm,
    "SoftmaxCrossEntropyWithLogits": _cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
}
