"""The segment reductions' gradients, as ops. Each gives the gradient of `data`, then zeros like `segment_ids`."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.segment import reduced_shape
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, agree
from opwire_ops.graph import registry
from opwire_ops.graph.fields import Index, Number, NumberSpec, Scalar, SortedIndex
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import MAX, MEAN, MIN, PROD, SQRT_N, SUM, Reduction
from opwire_ops.reference.spreading import spread, spread_dtype, spread_scratch


class _SegmentBp(Op):
    """The base of the ops that spread each segment's gradient back over its rows."""

    data: Number
    segment_ids: SortedIndex
    grad: Number

    _num_outputs = 2
    _unlike_nd4j = "The second output is zeros; ND4J copies `segment_ids` into it, or leaves it unset."
    _reduction: ClassVar[Reduction]

    def _infer(self, data: Spec, ids: Spec, grad: Spec, *num_segments: Spec) -> list[Spec]:
        agree("grad", grad.shape, reduced_shape(data, ids, *num_segments), "like the reduction's result")
        return [Spec(spread_dtype(self._reduction, data.dtype), data.shape), Spec(ids.dtype, ids.shape)]

    def _locate(self, ids: Array, grad: Array) -> Addresses:
        return Addresses(ids, grad.shape, segments=True)

    def _spread_by(self, spread: Callable[..., Array], data: Array | Spec, ids: Array, grad: Array) -> list[Array]:
        at = self._locate(ids, grad)
        return [spread(self._reduction, at, grad, None if isinstance(data, Spec) else data), np.zeros_like(ids)]

    def _compute(self, data: Array | Spec, ids: Array, grad: Array, *_: Array) -> list[Array]:
        return self._spread_by(spread, data, ids, grad)

    def _scratch(self, size: int, data: Array | Spec, ids: Array, grad: Array, *_: Array) -> int:
        return spread_scratch(self._reduction, self._locate(ids, grad))

    def _kernel(self, data: Array | Spec, ids: Array, grad: Array, *_: Array) -> list[Array]:
        from opwire_ops.kernels.spread import spread

        return self._spread_by(spread, data, ids, grad)

    def _kernel_scratch(self, size: int, data: Array | Spec, ids: Array, grad: Array, *_: Array) -> int:
        from opwire_ops.kernels.spread import spread_scratch

        return spread_scratch(self._reduction, self._locate(ids, grad))


class _Unsorted(_SegmentBp):
    """The fields of the gradient ops that take ids in any order, and the number of segments."""

    segment_ids: Index
    num_segments: Scalar


class _Linear(_SegmentBp):
    """The base of the gradients of sums and means, which do not depend on the values of `data`."""

    data: NumberSpec

    def _vjp(self, seed: Tensor, _: Tensor) -> Gradients:
        forward = registry.built_in(self.op_name.removesuffix("_bp"))
        return {"grad": forward(seed, self.segment_ids, *(x.tensor for x in self._operands[3:]))}


class _Extreme(_SegmentBp):
    """The base of the gradients of a segment's max and min."""

    _unlike_nd4j = f"Ties share the gradient evenly; ND4J gives each of them all of it. {_SegmentBp._unlike_nd4j}"

    def _vjp(self, seed: Tensor, _: Tensor) -> Gradients:
        count = ops.Gather(ops.ShapeOf(self.grad), 0)
        ones = ops.ZerosLike(ops.UnsortedSegmentSum(seed, self.segment_ids, count)) + 1
        shares = type(self)(self.data, self.segment_ids, ones, *(x.tensor for x in self._operands[3:]))[0]
        totals = ops.UnsortedSegmentSum(seed * shares, self.segment_ids, count)
        return {"data": ops.ZerosLike(seed), "grad": ops.Reshape(totals, ops.ShapeOf(self.grad))}


class _Product(_SegmentBp):
    """The base of the gradients of a segment's product."""

    _reduction = PROD
    _unlike_nd4j = (
        f"It is right where `data` is zero; ND4J divides the product by each value. {_SegmentBp._unlike_nd4j}"
    )


def _unsorted(gradient: list[float]) -> list[Example]:
    ids = [1, -1, 1, 1, 1, 0]
    results = [gradient, [0] * 6]
    return [Example(data=[3, 9, 0, 1, 2, 7], segment_ids=ids, grad=[5, 8], num_segments=2, results=results)]


def _sorted(gradient: list[float]) -> list[Example]:
    return [Example(data=[3, 0, 5], segment_ids=[0, 0, 2], grad=[4, 7, 6], results=[gradient, [0, 0, 0]])]


class UnsortedSegmentSqrtNBp(_Linear, _Unsorted, name="unsorted_segment_sqrt_n_bp"):
    """The gradient of `unsorted_segment_sqrt_n` given `grad`, and zeros like `segment_ids`."""

    _reduction = SQRT_N
    examples = _unsorted([4.0, 0.0, 4.0, 4.0, 4.0, 5.0])


class UnsortedSegmentSumBp(_Linear, _Unsorted, name="unsorted_segment_sum_bp"):
    """The gradient of `unsorted_segment_sum` given `grad`, and zeros like `segment_ids`."""

    _reduction = SUM
    examples = _unsorted([8, 0, 8, 8, 8, 5])


class UnsortedSegmentMeanBp(_Linear, _Unsorted, name="unsorted_segment_mean_bp"):
    """The gradient of `unsorted_segment_mean` given `grad`, and zeros like `segment_ids`."""

    _reduction = MEAN
    examples = _unsorted([2.0, 0.0, 2.0, 2.0, 2.0, 5.0])


class UnsortedSegmentMaxBp(_Extreme, _Unsorted, name="unsorted_segment_max_bp"):
    """The gradient of `unsorted_segment_max` given `grad`, and zeros like `segment_ids`."""

    _reduction = MAX
    examples = _unsorted([8.0, 0.0, 0.0, 0.0, 0.0, 5.0])


class UnsortedSegmentMinBp(_Extreme, _Unsorted, name="unsorted_segment_min_bp"):
    """The gradient of `unsorted_segment_min` given `grad`, and zeros like `segment_ids`."""

    _reduction = MIN
    examples = _unsorted([0.0, 0.0, 8.0, 0.0, 0.0, 5.0])


class UnsortedSegmentProdBp(_Product, _Unsorted, name="unsorted_segment_prod_bp"):
    """The gradient of `unsorted_segment_prod` given `grad`, and zeros like `segment_ids`."""

    examples = _unsorted([0, 0, 48, 0, 0, 5])


class SegmentSumBp(_Linear, name="segment_sum_bp"):
    """The gradient of `segment_sum` given `grad`, and zeros like `segment_ids`."""

    _reduction = SUM
    examples = _sorted([4, 4, 6])


class SegmentMeanBp(_Linear, name="segment_mean_bp"):
    """The gradient of `segment_mean` given `grad`, and zeros like `segment_ids`."""

    _reduction = MEAN
    examples = _sorted([2.0, 2.0, 6.0])


class SegmentMaxBp(_Extreme, name="segment_max_bp"):
    """The gradient of `segment_max` given `grad`, and zeros like `segment_ids`."""

    _reduction = MAX
    examples = _sorted([4.0, 0.0, 6.0])


class SegmentMinBp(_Extreme, name="segment_min_bp"):
    """The gradient of `segment_min` given `grad`, and zeros like `segment_ids`."""

    _reduction = MIN
    examples = _sorted([0.0, 4.0, 6.0])


class SegmentProdBp(_Product, name="segment_prod_bp"):
    """The gradient of `segment_prod` given `grad`, and zeros like `segment_ids`."""

    examples = _sorted([0, 12, 6])
