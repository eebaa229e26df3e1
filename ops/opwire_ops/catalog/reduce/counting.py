"""Ops that count values, or add up their weights."""

import math

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of
from opwire_ops.catalog.formula import Formula
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import IndexOutOfRange, InvalidArgument, TooLarge
from opwire_ops.core.spec import Spec, agree, require_each, scalar_in, values_in
from opwire_ops.graph.fields import DArg, Data, IArg, Number, OwnNumber, Scalar, SizingIndex
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Op
from opwire_ops.graph.tensors import Tensor, TensorLike
from opwire_ops.reference.blocks import blocks, largest_block

_MOST_CELLS = 2**60  # more totals than any memory holds, and few enough to number in int64


def _check_ids(name: str, spec: Spec, count: int | None = None) -> None:
    """Refuse a negative id, and one of `count` or more."""
    if (ids := values_in(spec)) is not None:
        require_each(name, ids, ids >= 0, "0 or more", IndexOutOfRange)
        if count is not None:
            require_each(name, ids, ids < count, f"less than num_classes = {count}", IndexOutOfRange)


def _span(*id_tensors: Tensor) -> int | Tensor:
    """One more than the greatest id, or 0 if there is none. It is a number if inference knows the ids."""
    known = [values for ids in id_tensors if (values := values_in(spec_of(ids))) is not None]
    if len(known) == len(id_tensors):
        return max((int(values.max()) + 1 for values in known if values.size), default=0)
    greatest = [ops.ReduceMax(ops.Cast(ids, "int64")) for ids in id_tensors]
    return ops.ReduceMax(ops.Stack(*greatest, -1)) + 1


def _totals(cells: Tensor, weights: Tensor | None, count: TensorLike, dtype: str) -> Tensor:
    """The sum of the weights, or else of ones, in each of `count` cells. A negative cell drops its weight."""
    if dtype == "bool":
        raise InvalidArgument("dtype is bool, expected a numeric dtype")
    terms = ops.Cast(1 if weights is None else weights, dtypes.accumulator(dtype))
    return ops.Cast(ops.UnsortedSegmentSum(ops.BroadcastTo(terms, ops.ShapeOf(cells)), cells, count), dtype)


class BinCount(Formula, name="bincount"):
    """How often each of 0, 1, 2, ... is among `values`, or the sum of its `weights`, which may be a scalar.

    The result reaches the greatest value, but is at least `min_length` long and at most `max_length`. Its `dtype` is by
    default that of the weights, or else int32. Empty weights count as ones.
    """

    values: SizingIndex
    weights: Number | None = None
    min_length: IArg = 0
    max_length: IArg | None = None
    dtype: DArg | None = None

    _forms = [
        Form(i_args=["min_length", "max_length", "dtype"]),
        Form(inputs=["values", "min_length", "max_length"]),
        Form(inputs=["values", "weights", "min_length", "max_length"]),
    ]
    _unlike_nd4j = (
        "A scalar weight keeps its fraction, `dtype` holds beside weights too, and lengths that come as inputs do not "
        "set the dtype. A negative value or length is an error, and so is an empty input for `max_length`."
    )
    examples = [
        Example(values=[1, 3, 1], result=[0, 2, 0, 1]),
        Example(values=[1, 3, 1], weights=[2, 7, 4], max_length=3, result=[0, 6, 0]),
    ]

    def _check(self, values: Spec, weights: Spec | None) -> None:
        for name, length in ("min_length", self.min_length), ("max_length", self.max_length or 0):
            if length < 0:
                raise InvalidArgument(f"{name} = {length} is negative, expected 0 or more")
        if weights and weights.shape and 0 not in weights.shape:
            agree("weights", weights.shape, values.shape, "like values")
        _check_ids("values", values)

    def _formula(self, values: Tensor, weights: Tensor | None) -> Tensor:
        dtype = str(self.dtype or ("int32" if weights is None else spec_of(weights).dtype))
        if weights is not None and 0 in spec_of(weights).shape:
            weights = None
        cells: Tensor = ops.Cast(values, "int64")  # a uint64 that turns negative here is past any length
        if self.max_length is not None:
            cells = ops.Select(ops.Less(cells, self.max_length), cells, -1)
        return _totals(cells, weights, self._length(_span(values)), dtype)

    def _length(self, span: int | Tensor) -> TensorLike:
        most = _MOST_CELLS if self.max_length is None else self.max_length
        if isinstance(span, Tensor):
            return ops.Minimum(ops.Maximum(span, self.min_length), most)
        if (length := min(max(span, self.min_length), most)) >= _MOST_CELLS:
            raise TooLarge(f"values and min_length ask for {max(span, self.min_length)} bins, which no memory holds")
        return length


class ConfusionMatrix(Formula, name="confusion_matrix"):
    """How often each label (a row) comes with each prediction (a column), or the sum of those pairs' `weights`.

    By default, `num_classes` is one more than the greatest of either, and `dtype` is int64 or that of float weights.
    """

    labels: SizingIndex
    predictions: SizingIndex
    weights: Number | None = None
    num_classes: IArg | None = None
    dtype: DArg | None = None

    _unlike_nd4j = (
        "A repeated pair adds to its cell, where ND4J overwrites it. Without `dtype`, ND4J cuts float weights to int64."
        " ND4J also takes `labels` and `predictions` as floats."
    )
    examples = [
        Example(labels=[0, 1, 1, 1], predictions=[0, 0, 1, 1], result=[[1, 0], [1, 2]]),
        Example(labels=[0, 0], predictions=[1, 1], weights=[2, 5], num_classes=2, result=[[0, 7], [0, 0]]),
    ]

    def _check(self, labels: Spec, predictions: Spec, weights: Spec | None) -> None:
        if self.num_classes is not None and self.num_classes < 0:
            raise InvalidArgument(f"num_classes = {self.num_classes} is negative, expected 0 or more")
        shape = agree("predictions", predictions.shape, labels.shape, "like labels")
        if weights:
            agree("weights", weights.shape, shape, "like labels")
        _check_ids("labels", labels, self.num_classes)
        _check_ids("predictions", predictions, self.num_classes)

    def _formula(self, labels: Tensor, predictions: Tensor, weights: Tensor | None) -> Tensor:
        side = _span(labels, predictions) if self.num_classes is None else self.num_classes
        if isinstance(side, int) and side * side >= _MOST_CELLS:
            raise TooLarge(f"labels and predictions of {side} classes make a matrix that no memory holds")
        given = "int64" if weights is None else spec_of(weights).dtype
        dtype = str(self.dtype or (given if given in dtypes.FLOATS else "int64"))
        cells = ops.Cast(labels, "int64") * side + ops.Cast(predictions, "int64")
        shape = [side, side] if isinstance(side, int) else ops.Stack(side, side)
        return ops.Reshape(_totals(cells, weights, side * side, dtype), shape)


class HistogramFixedWidth(Op, name="histogram_fixed_width"):
    """How many values of `x` are in each of `nbins` equal bins from `value_range[0]` to `value_range[1]`, as int64.

    A bin has its lower edge, and the first and the last also take the values beyond them. NaN is an error.
    """

    x: Number
    value_range: OwnNumber
    nbins: Scalar = 100

    _unlike_nd4j = "Bins are found in float64. ND4J rounds their width to the dtype of `x`, even to a whole number."
    examples = [Example(x=[0, 2, 3, 4, 9], value_range=[0, 6], nbins=3, result=[1, 2, 2])]

    def _infer(self, x: Spec, value_range: Spec, nbins: Spec) -> list[Spec]:
        agree("value_range", value_range.shape, (2,), "for its low and high ends")
        if (count := scalar_in("nbins", nbins)) is not None and count < 1:
            raise InvalidArgument(f"nbins = {count}, expected 1 or more")
        return [Spec("int64", [count])]

    def _compute(self, x: Array, value_range: Array, nbins: Array) -> list[Array]:
        low, high = value_range.astype(np.float64).tolist()
        if not 0 < high - low < math.inf:
            raise InvalidArgument(f"value_range = {[low, high]} must rise, and by a finite amount")
        require_each("x", x, x == x, "a number")
        # Multiplying before dividing keeps whole edges exact, and taking out the exponent keeps the product finite.
        width, exponent = math.frexp(high - low)
        counts = np.zeros(nbins.item(), np.int64)
        for block in blocks(x.size):
            values = x.ravel()[block].astype(np.float64)
            bins = np.ldexp(values - low, -exponent) * len(counts) / width
            np.add.at(counts, bins.clip(0, len(counts) - 1).astype(np.int64), 1)
        return [counts]

    def _scratch(self, size: int, x: Array, *_: Array) -> int:
        return x.size + 40 * largest_block(x.size)


class ZeroFraction(Formula, name="zero_fraction"):
    """The fraction of the values of `x` that are 0 or false, as a float64. That of nothing is NaN."""

    x: Data

    examples = [Example(x=[[0, 3], [1, 2]], result=0.25)]

    def _formula(self, x: Tensor) -> Tensor:
        return ops.ReduceMean(ops.Cast(ops.BooleanNot(ops.Cast(x, "bool")), "uint8"))
