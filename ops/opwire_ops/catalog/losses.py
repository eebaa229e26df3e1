"""Losses, which measure how far predictions are from labels."""

import inspect
from enum import IntEnum
from typing import Annotated, Any

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of, wide
from opwire_ops.catalog.formula import RealFormula
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import IndexOutOfRange, InvalidArgument
from opwire_ops.core.spec import Spec, agree, require_broadcast, require_rank, text
from opwire_ops.graph.fields import Argument, IArg, Index, Number, OwnNumber, TArg, integer
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.reference.blocks import blocks, largest_block
from opwire_ops.reference.softmax import BYTES_PER_LOGIT, log_softmax


class _Reduction(IntEnum):
    """What becomes of the weighted losses, by ND4J's number for it."""

    NONE = 0
    SUM = 1
    MEAN_BY_WEIGHT = 2
    MEAN_BY_NONZERO_WEIGHTS = 3


def _reduction_mode(value: Any) -> int:
    if (mode := integer(value)) not in list(_Reduction):
        modes = ", ".join(f"{each.value} ({each.name.lower().replace('_', ' ')})" for each in _Reduction)
        raise InvalidArgument(f"expected one of {modes}, got {mode}")
    return mode


_ReductionMode = Annotated[int, Argument("i_args", _reduction_mode)]

_WEIGHTING = """

Each loss is multiplied by `weights`, which broadcasts to the losses. `reduction_mode` 0 gives these products, 1 their
sum, 2 their sum over that of the weights, and 3 their sum over the count of nonzero weights. A divisor of 0 gives 0,
with gradients of 0.
"""
_ZERO_FACTOR = "An infinite term times a weight or label of 0 is 0; in ND4J it is NaN."
_LOWER_RANK = "`weights` may have a lower rank than the losses."


def _times(factor: Tensor, term: Tensor) -> Tensor:
    """`factor * term`, but 0 for an infinite term whose factor is 0, such as that of a masked class."""
    return factor * ops.Select(ops.BooleanAnd(ops.Equals(factor, 0), ops.IsInf(term)), 0, term)


def _binary_cross_entropy(logits: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """`-positive * log(p) - negative * log(1 - p)` for `p = sigmoid(logits)`. Neither term overflows or cancels."""
    return _times(positive, ops.Softplus(-logits)) + _times(negative, ops.Softplus(logits))


def _fitted(weights: Tensor, losses: Tensor) -> Tensor:
    """`weights` in a shape that broadcasts to the losses. A column or a row stands for a vector."""
    shape, target = spec_of(weights).shape, spec_of(losses).shape
    long_axes = sum(size not in (1, None) for size in shape)
    if long_axes <= len(target) <= 1 and len(shape) > len(target):
        weights = ops.Reshape(weights, [-1] * len(target))
    require_broadcast("weights of shape", spec_of(weights).shape, "the losses' shape", target)
    return weights


class _WeightedLoss(RealFormula):
    """The base of the losses that have `weights` and a `reduction_mode`. Each one defines `_losses`."""

    _unlike_nd4j = f"{_ZERO_FACTOR} {_LOWER_RANK}"

    def __init_subclass__(cls, **names: Any) -> None:
        if names:
            cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + _WEIGHTING
        super().__init_subclass__(**names)

    def _losses(self, predictions: Any, labels: Tensor, /) -> Tensor:
        raise NotImplementedError

    def _check(self, predictions: Spec, weights: Spec, labels: Spec) -> None:
        agree("labels", labels.shape, predictions.shape, f"like {self._operands[0].label}")

    def _formula(self, predictions: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        losses, mode = self._losses(predictions, labels), self._values["reduction_mode"]
        weights = _fitted(weights, losses)
        weighted = _times(weights, losses)
        if mode == _Reduction.NONE:
            return weighted
        if mode == _Reduction.SUM:
            return ops.ReduceSum(weighted)
        counts = weights if mode == _Reduction.MEAN_BY_WEIGHT else wide(ops.NotEquals(weights, 0))
        return ops.DivideNoNan(ops.ReduceSum(weighted), ops.ReduceSum(ops.BroadcastTo(counts, ops.ShapeOf(losses))))


class _OfPredictions(_WeightedLoss):
    """The base of the weighted losses of `predictions`."""

    predictions: Number
    weights: Number
    labels: Number
    reduction_mode: _ReductionMode = 3


class _OfLogits(_WeightedLoss):
    """The base of the weighted losses of `logits`."""

    logits: Number
    weights: Number
    labels: Number
    reduction_mode: _ReductionMode = 3


class L2Loss(RealFormula, name="l2_loss", tensorflow=["L2Loss"]):
    """Half of the sum of the squares of `x`."""

    x: Number

    examples = [Example(x=[[1, 2], [0, 3]], result=7.0)]

    def _formula(self, x: Tensor) -> Tensor:
        return ops.ReduceSum(x * x) / 2


class AbsoluteDifferenceLoss(_OfPredictions, name="absolute_difference_loss"):
    """`abs(predictions - labels)`."""

    examples = [Example(predictions=[1, 5], weights=[1, 3], labels=[3, 1], reduction_mode=2, result=3.5)]

    def _losses(self, predictions: Tensor, labels: Tensor) -> Tensor:
        return ops.Abs(predictions - labels)


class MeanSqerrLoss(_OfPredictions, name="mean_sqerr_loss"):
    """`(predictions - labels) ** 2`."""

    examples = [Example(predictions=[1, 5], weights=1, labels=[3, 1], result=10.0)]

    def _losses(self, predictions: Tensor, labels: Tensor) -> Tensor:
        return ops.Square(predictions - labels)


class HuberLoss(_OfPredictions, name="huber_loss"):
    """`e * e / 2` where `e = abs(predictions - labels)` is at most `delta`, and `delta * (e - delta / 2)` beyond."""

    delta: TArg = 1.0

    examples = [Example(predictions=[1, 7], weights=1, labels=[2, 1], reduction_mode=0, delta=2, result=[0.5, 10.0])]

    def _losses(self, predictions: Tensor, labels: Tensor) -> Tensor:
        if self.delta < 0:
            raise InvalidArgument(f"delta = {self.delta} is negative, expected 0 or more")
        error = predictions - labels
        clipped = ops.ClipByValue(error, -self.delta, self.delta)
        return clipped * (error - clipped / 2)


class LogLoss(_OfPredictions, name="log_loss"):
    """`-labels * log(predictions + epsilon) - (1 - labels) * log(1 - predictions + epsilon)`."""

    epsilon: TArg = 1e-7

    examples = [Example(predictions=[0.5, 0.25], weights=1, labels=[1, 0], epsilon=0, result=0.4904146265058631)]

    def _losses(self, predictions: Tensor, labels: Tensor) -> Tensor:
        # The pole is replaced before the logarithm is taken, since a later Select would leave 0 / 0 in the gradient.
        def off_pole(x: Tensor, pole: int, label: int) -> Tensor:
            return ops.Select(ops.BooleanAnd(ops.Equals(x, pole), ops.Equals(labels, label)), pole + 1, x)

        log_yes = ops.Log(off_pole(predictions + self.epsilon, pole=0, label=0))
        log_no = ops.Log1p(off_pole(self.epsilon - predictions, pole=-1, label=1))
        return (labels - 1) * log_no - labels * log_yes


class CosineDistanceLoss(_OfPredictions, name="cosine_distance_loss"):
    """`1 - sum(predictions * labels)` along `axis`, which stays with size 1. Give it vectors of length 1."""

    axis: IArg = -1

    _unlike_nd4j = (
        f"In mode 3, ND4J counts the nonzero losses unless `weights` is a scalar. {_ZERO_FACTOR} {_LOWER_RANK}"
    )
    examples = [Example(predictions=[[1, 0], [0, 1]], weights=1, labels=[[0, 1], [0, 1]], result=0.5)]

    def _losses(self, predictions: Tensor, labels: Tensor) -> Tensor:
        return 1 - ops.ReduceSum(predictions * labels, self.axis, keep_dims=True)


class HingeLoss(_OfLogits, name="hinge_loss"):
    """`max(0, 1 - (2 * labels - 1) * logits)`, for labels of 0 and 1."""

    examples = [Example(logits=[3, 2], weights=1, labels=[1, 0], reduction_mode=0, result=[0.0, 3.0])]

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.Relu(1 - (2 * labels - 1) * logits)


class SigmCrossEntropyLoss(_OfLogits, name="sigm_cross_entropy_loss"):
    """The cross entropy of `sigmoid(logits)` with `labels`, which `label_smoothing` moves that far towards 1/2."""

    label_smoothing: TArg = 0.0

    examples = [Example(logits=[0, 100], weights=1, labels=[1, 0], reduction_mode=1, result=100.69314718055995)]

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.label_smoothing:
            labels = labels * (1 - self.label_smoothing) + self.label_smoothing / 2
        return _binary_cross_entropy(logits, labels, 1 - labels)


class SoftmaxCrossEntropyLoss(_OfLogits, name="softmax_cross_entropy_loss"):
    """The cross entropy of `softmax(logits)` with `labels` along the last axis, which the losses lack.

    `label_smoothing` moves the labels that far towards the uniform distribution. They may have any numeric dtype.
    """

    labels: OwnNumber
    label_smoothing: TArg = 0.0

    _unlike_nd4j = f"ND4J smooths by the size of axis 1, even if it is not the last. {_ZERO_FACTOR} {_LOWER_RANK}"
    examples = [Example(logits=[[2, 2]], weights=[3], labels=[[0, 1]], result=2.0794415416798357)]

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        require_rank("logits", spec_of(logits), 1)
        if self.label_smoothing:
            classes = wide(ops.Gather(ops.ShapeOf(logits), -1))
            labels = labels * (1 - self.label_smoothing) + self.label_smoothing / classes
        return SoftmaxCrossEntropyLossWithLogits(logits, labels)


class SoftmaxCrossEntropyLossWithLogits(RealFormula, name="softmax_cross_entropy_loss_with_logits"):
    """`-sum(labels * log_softmax(logits))` along `axis`. To mask a class, give it a logit of -inf and a label of 0."""

    logits: Number
    labels: Number
    axis: IArg = -1

    _unlike_nd4j = "ND4J gives NaN or inf if a class is masked or its probability underflows."
    examples = [Example(logits=[[2, 2], [0, 100]], labels=[[0, 1], [1, 0]], result=[0.6931471805599453, 100.0])]

    def _check(self, logits: Spec, labels: Spec) -> None:
        agree("labels", labels.shape, logits.shape, "like logits")

    def _formula(self, logits: Tensor, labels: Tensor) -> Tensor:
        return 0 - ops.ReduceSum(_times(labels, ops.LogSoftmax(logits, self.axis)), self.axis)  # 0.0, and not -0.0


class SparseSoftmaxCrossEntropyLossWithLogits(Op, name="sparse_softmax_cross_entropy_loss_with_logits"):
    """`-log_softmax(logits)` along the last axis, at the class that each of `labels` names.

    A negative label is an error, and does not count from the end.
    """

    labels: Index
    logits: Number

    _unlike_nd4j = "ND4J gives inf if the probability of the class underflows."
    examples = [Example(labels=[1, 0], logits=[[2, 2], [0, 100]], result=[0.6931471805599453, 100.0])]

    def _infer(self, labels: Spec, logits: Spec) -> list[Spec]:
        require_rank("logits", logits, 1)
        shape = agree("labels", labels.shape, logits.shape[:-1], f"for logits of shape {text(logits.shape)}")
        return [Spec(dtypes.real(logits.dtype), shape)]

    def _compute(self, labels: Array, logits: Array) -> list[Array]:
        dtype, classes = dtypes.real(dtypes.name_of(logits.dtype)), logits.shape[-1]
        losses = np.empty(labels.size, dtypes.NUMPY[dtype])
        if labels.size:
            for position in labels.argmin(), labels.argmax():
                if not 0 <= (label := int(labels.flat[position])) < classes:
                    place = text([int(index) for index in np.unravel_index(position, labels.shape)])
                    raise IndexOutOfRange(f"labels{place} = {label} is out of range for {classes} classes")
            chosen, logits = labels.reshape(-1, 1), logits.reshape(-1, classes)
            for rows in blocks(labels.size, classes):
                logs = np.take_along_axis(log_softmax(logits[rows]), chosen[rows].astype(np.intp), 1)
                losses[rows] = dtypes.convert(0 - logs[:, 0], dtype)
        return [losses.reshape(labels.shape)]

    def _scratch(self, size: int, labels: Array, logits: Array) -> int:
        return BYTES_PER_LOGIT * largest_block(size, logits.shape[-1])

    def _vjp(self, seed: Tensor) -> Gradients:
        classes = ops.Range(0, ops.Gather(ops.ShapeOf(self.logits), -1))
        is_label = ops.Equals(ops.ExpandDims(ops.Cast(self.labels, "int64"), -1), classes)
        logs = ops.LogSoftmax(wide(self.logits))
        slopes = ops.Select(is_label, ops.Expm1(logs), ops.Exp(logs))
        seed = ops.Select(ops.IsNan(self), self, seed)  # reads the loss, so that a gradient checks the labels too
        return {"logits": ops.Cast(ops.ExpandDims(wide(seed), -1) * slopes, spec_of(self).dtype)}


class WeightedCrossEntropyWithLogits(RealFormula, name="weighted_cross_entropy_with_logits"):
    """`-weights * targets * log(p) - (1 - targets) * log(1 - p)`, where `p` is `sigmoid(logits)`.

    `weights` is a scalar, or has a value for each position along the last axis, or otherwise broadcasts to `logits`.
    """

    targets: Number
    logits: Number
    weights: Number

    _unlike_nd4j = _ZERO_FACTOR
    examples = [Example(targets=[1, 0], logits=[0, 100], weights=2, result=[1.3862943611198906, 100.0])]

    def _check(self, targets: Spec, logits: Spec, weights: Spec) -> None:
        agree("targets", targets.shape, logits.shape, "like logits")

    def _formula(self, targets: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
        return _binary_cross_entropy(logits, _fitted(weights, logits) * targets, 1 - targets)
