"""Segment reductions: ops that combine the rows of `data` that share an id."""

from typing import Any, ClassVar

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import Dim, Known, Shape, Spec, agree, count_in, require_rank, text
from opwire_ops.graph import registry
from opwire_ops.graph.fields import Index, Number, Scalar, SortedIndex
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.reference.addresses import Addresses, Picked
from opwire_ops.reference.reductions import MAX, MEAN, MIN, PROD, SQRT_N, SUM, Fold, Reduction, combine, combine_scratch


def reduced_shape(data: Spec, ids: Spec, num_segments: Spec | None = None) -> Shape:
    """The shape of a reduction's result. Without `num_segments`, the ids are sorted and the last id sets the count."""
    rank = len(ids.shape)
    if num_segments is None and rank != 1:
        raise ShapeMismatch(f"segment_ids has shape {text(ids.shape)}, expected rank 1")
    require_rank("data", data, rank)
    if ids.shape != data.shape[:rank]:
        agree("segment_ids", ids.shape, data.shape[:rank], f"as a prefix of data's shape {text(data.shape)}")
    count = _count_sorted(ids) if num_segments is None else count_in("num_segments", num_segments)
    return (count, *data.shape[rank:])


def _count_sorted(spec: Spec) -> Dim:
    if spec.shape == (0,):
        return 0
    if not isinstance(spec, Known) or spec.values.dtype == object:
        return None
    ids = spec.values
    if ids[0] < 0:
        raise InvalidArgument(f"segment_ids[0] = {ids[0]} is negative, expected sorted ids from 0 up")
    if (falls := ids[1:] < ids[:-1]).any():
        at = falls.argmax() + 1
        raise InvalidArgument(
            f"segment_ids[{at}] = {ids[at]} follows {ids[at - 1]}, expected sorted ids "
            "(the unsorted_segment ops take any order)"
        )
    return _count_from_last_id(ids)


def _count_from_last_id(ids: Array) -> int:
    return int(ids[-1]) + 1 if ids.size else 0


class SegmentReduction(Op):
    """The base of the segment reductions. It takes sorted ids, unless a subclass says otherwise."""

    data: Number
    segment_ids: SortedIndex

    _reduction: ClassVar[Reduction]

    def _infer(self, data: Spec, ids: Spec, *num_segments: Spec) -> list[Spec]:
        return [Spec(self._reduction.dtype(data.dtype), reduced_shape(data, ids, *num_segments))]

    def _locate(self, shape: tuple[int, ...], ids: Array, *num_segments: Array) -> Addresses:
        count = num_segments[0].item() if num_segments else _count_from_last_id(ids)
        return Addresses(ids, (count, *shape[ids.ndim :]), segments=True)

    def _empty(self, dtype: np.dtype[Any]) -> float:
        """The value of a segment that has no rows."""
        return int(self._reduction is PROD)

    def _compute(self, data: Array, *rest: Array) -> list[Array]:
        return [combine(self._reduction, self._locate(data.shape, *rest), data, empty=self._empty(data.dtype))]

    def _scratch(self, size: int, data: Array, *rest: Array) -> int:
        return combine_scratch(self._locate(data.shape, *rest))

    def _kernel(self, data: Array | Picked, *rest: Array) -> list[Array]:
        from opwire_ops.kernels.combine import combine

        return [combine(self._reduction, self._locate(data.shape, *rest), data, empty=self._empty(data.dtype))]

    def _kernel_scratch(self, size: int, data: Array | Picked, *rest: Array) -> int:
        from opwire_ops.kernels.combine import combine_scratch

        weighted = isinstance(data, Picked) and data.weights is not None
        return combine_scratch(self._locate(data.shape, *rest), weighted)

    def _vjp(self, seed: Tensor) -> Gradients:
        data, ids, *num_segments = (operand.tensor for operand in self._operands)
        return {"data": registry.built_in(f"{self.op_name}_bp")(data, ids, seed, *num_segments)[0]}


class _Unsorted(SegmentReduction):
    """The base of the segment reductions that take ids in any order, and the number of segments."""

    segment_ids: Index
    num_segments: Scalar

    def _empty(self, dtype: np.dtype[Any]) -> float:
        if self._reduction.selects:
            return dtypes.finite_range(dtypes.name_of(dtype))[self._reduction.fold is Fold.MIN]
        return super()._empty(dtype)


def _unsorted(result: list[float]) -> list[Example]:
    return [Example(data=[3, 9, 0, 1, 2, 7, 4], segment_ids=[1, -1, 1, 1, 1, 0, -1], num_segments=2, result=result)]


def _sorted(result: list[list[float]]) -> list[Example]:
    return [Example(data=[[1, 4], [3, 0], [5, 6]], segment_ids=[0, 0, 2], result=result)]


class UnsortedSegmentSqrtN(_Unsorted, name="unsorted_segment_sqrt_n"):
    """Each segment's sum over the square root of its size; 0 for an empty one.

    The shape of `segment_ids` is a prefix of the shape of `data`. A negative id drops its row.
    """

    _reduction = SQRT_N
    examples = [
        Example(data=[1, 2, 3, 4, 5], segment_ids=[0, 0, 0, 0, 2], num_segments=3, result=[5.0, 0.0, 5.0]),
        *_unsorted([7.0, 3.0]),
    ]


class UnsortedSegmentSum(_Unsorted, name="unsorted_segment_sum", tensorflow=["UnsortedSegmentSum"]):
    """Each segment's sum; 0 for an empty one. A negative id drops its row."""

    _reduction = SUM
    examples = _unsorted([7, 6])


class UnsortedSegmentMean(_Unsorted, name="unsorted_segment_mean"):
    """Each segment's mean; 0 for an empty one. A negative id drops its row."""

    _reduction = MEAN
    examples = _unsorted([7.0, 1.5])


class UnsortedSegmentMax(_Unsorted, name="unsorted_segment_max", tensorflow=["UnsortedSegmentMax"]):
    """Each segment's greatest value; the dtype's lowest finite one if it is empty. A negative id drops its row."""

    _reduction = MAX
    examples = _unsorted([7, 3])


class UnsortedSegmentMin(_Unsorted, name="unsorted_segment_min", tensorflow=["UnsortedSegmentMin"]):
    """Each segment's least value; the dtype's highest finite one if it is empty. A negative id drops its row."""

    _reduction = MIN
    examples = _unsorted([7, 0])


class UnsortedSegmentProd(_Unsorted, name="unsorted_segment_prod", tensorflow=["UnsortedSegmentProd"]):
    """Each segment's product; 1 for an empty one. A negative id drops its row."""

    _reduction = PROD
    examples = _unsorted([7, 0])


class SegmentSum(SegmentReduction, name="segment_sum", tensorflow=["SegmentSum"]):
    """The sum of each segment up to the last of the sorted `segment_ids`; 0 for an empty one."""

    _reduction = SUM
    examples = _sorted([[4, 4], [0, 0], [5, 6]])


class SegmentMean(SegmentReduction, name="segment_mean", tensorflow=["SegmentMean"]):
    """The mean of each segment up to the last of the sorted `segment_ids`; 0 for an empty one."""

    _reduction = MEAN
    examples = _sorted([[2.0, 2.0], [0.0, 0.0], [5.0, 6.0]])


class SegmentMax(SegmentReduction, name="segment_max", tensorflow=["SegmentMax"]):
    """The greatest value of each segment up to the last of the sorted `segment_ids`; 0 for an empty one."""

    _reduction = MAX
    examples = _sorted([[3, 4], [0, 0], [5, 6]])


class SegmentMin(SegmentReduction, name="segment_min", tensorflow=["SegmentMin"]):
    """The least value of each segment up to the last of the sorted `segment_ids`; 0 for an empty one."""

    _reduction = MIN
    examples = _sorted([[1, 0], [0, 0], [5, 6]])


class SegmentProd(SegmentReduction, name="segment_prod", tensorflow=["SegmentProd"]):
    """The product of each segment up to the last of the sorted `segment_ids`; 1 for an empty one."""

    _reduction = PROD
    examples = _sorted([[3, 0], [1, 1], [5, 6]])
