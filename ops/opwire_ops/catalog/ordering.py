"""Ops that compare values with one another, to sort them or to choose among them."""

import math
from typing import ClassVar

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of, share
from opwire_ops.catalog.formula import Formula
from opwire_ops.catalog.gather import scatter_back
from opwire_ops.catalog.interpreted import DENSE_KERNEL_ELEMENTS
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Spec, agree, axis_of, count_in, require_rank
from opwire_ops.graph.fields import BArg, Data, IArg, IFlag, Index, Number, Scalar, SizingIndex
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor, TensorLike
from opwire_ops.kernels import threads
from opwire_ops.reference.ranking import (
    absent_from,
    distinct_values,
    distinct_values_scratch,
    ranking_span,
    reversed_keys,
    sortable,
    top_columns,
    top_columns_scratch,
)

_FEW = 32  # a heap beats NumPy's partition for this many values, or for one in its square; set by benchmarks/dense.py


def _back_to_columns(seed: Tensor, x: TensorLike, columns: Tensor) -> Tensor:
    """The gradient of `x`, given that of the values which each of its rows has at `columns`."""
    rank = rank_of(x)
    return scatter_back(seed, x, ops.ExpandDims(columns, -1), rank + 1, batch_dims=rank - 1)


class _Sorting(Op):
    """The base of `Sort` and `ArgSort`."""

    x: Data
    axis: IArg = -1
    descending: BArg = False

    _step_nanoseconds: ClassVar[int]  # for each element, each time that the length of a row doubles
    _unlike_nd4j = "ND4J has no such op."

    def _infer(self, x: Spec) -> list[Spec]:
        require_rank("x", x, 1)
        axis_of(self.axis, len(x.shape))
        return [Spec(x.dtype, x.shape)]

    def _keys(self, x: Array) -> Array:
        return reversed_keys(sortable(x)) if self.descending else sortable(x)

    def _scratch(self, size: int, x: Array) -> int:
        # The keys before and after the sort, and NumPy's buffers for one row.
        return 2 * max(x.itemsize, 4) * size + 24 * min(size, x.shape[self.axis])

    def _work(self, x: Spec) -> int:
        sizes = [1 if size is None else size for size in x.shape]
        return self._step_nanoseconds * math.prod(sizes) * sizes[self.axis].bit_length()


class Sort(_Sorting, name="sort"):
    """The values of `x` in ascending or `descending` order along `axis`, with NaN last in both."""

    _step_nanoseconds = 1
    examples = [Example(x=[[4, 1, 7], [9, 0, 2]], result=[[1, 4, 7], [0, 2, 9]])]

    def _compute(self, x: Array) -> list[Array]:
        if not x.size:
            return [x]
        keys = np.sort(self._keys(x), self.axis)
        return [(reversed_keys(keys) if self.descending else keys).astype(x.dtype, copy=False)]

    def _vjp(self, seed: Tensor) -> Gradients:
        swap = list(range(rank_of(self.x)))
        swap[self.axis], swap[-1] = swap[-1], swap[self.axis]
        x = ops.Permute(self.x, swap)
        return {"x": ops.Permute(_back_to_columns(ops.Permute(seed, swap), x, ArgSort(x, -1, self.descending)), swap)}


class ArgSort(_Sorting, name="argsort"):
    """The int64 indices along `axis` that put `x` in the order of `sort`. Ties come by lower index in both orders."""

    _step_nanoseconds = 6
    examples = [Example(x=[4, 7, 4, 0], descending=True, result=[1, 0, 2, 3])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec("int64", super()._infer(x)[0].shape)]

    def _compute(self, x: Array) -> list[Array]:
        return [self._keys(x).argsort(self.axis, stable=True) if x.size else np.empty(x.shape, np.int64)]


class NthElement(Formula, name="nth_element", tensorflow=["NthElement"]):
    """The value that would have index `n` if the last axis of `x` were sorted, or with `reverse` sorted downward."""

    x: Data
    n: SizingIndex
    reverse: IFlag = 0

    _unlike_nd4j = "NaN comes last in both orders."
    examples = [Example(x=[[4, 1, 7, 5], [9, 0, 2, 3]], n=1, result=[4, 2])]

    def _check(self, x: Spec, n: Spec) -> None:
        require_rank("x", x, 1)
        index, size = count_in("n", n), x.shape[-1]
        if index is not None and size is not None and index >= size:
            raise InvalidArgument(f"n = {index} is out of range for the {size} values in the last axis of x")

    def _formula(self, x: Tensor, n: Tensor) -> Tensor:
        return ops.Gather(Sort(x, descending=bool(self.reverse)), ops.Reshape(n, []), axis=-1)


class TopK(Op, name="top_k", onnx=["TopK"], tensorflow=["TopKV2"]):
    """The `k` largest values along the last axis of `x`, and their int64 indices.

    They come largest first whatever `sorted` says, with ties by lower index and NaN last.
    """

    x: Number
    k: Scalar = 1
    sorted: BArg = True

    _num_outputs = 2
    _forms = [Form(), Form(i_args=["sorted", "k"])]
    _unlike_nd4j = (
        "Without `sorted`, ND4J gives the values in the order of their indices. Two iArgs are read as ND4J's Java "
        "class means them; its C++ takes the first for `k`."
    )
    examples = [Example(x=[[1, 7, 4], [9, 0, 2]], k=2, results=[[[7, 4], [9, 2]], [[1, 2], [0, 2]]])]

    def _infer(self, x: Spec, k: Spec) -> list[Spec]:
        require_rank("x", x, 1)
        count, size = count_in("k", k), x.shape[-1]
        if count is not None and size is not None and count > size:
            raise InvalidArgument(f"k = {count} is more than the {size} values in the last axis of x")
        shape = (*x.shape[:-1], count)
        return [Spec(x.dtype, shape), Spec("int64", shape)]

    def _compute(self, x: Array, k: Array) -> list[Array]:
        count = k.item()
        shape = (*x.shape[:-1], count)
        if 0 in shape:
            return [np.empty(shape, x.dtype), np.empty(shape, np.int64)]
        table = x.reshape(-1, x.shape[-1])
        indices = np.empty((len(table), count), np.int64)

        def choose(first: int, end: int) -> None:
            indices[first:end] = top_columns(table[first:end], count)

        threads.in_steps(len(table), max(1, ranking_span(count) // x.shape[-1]), choose)
        return [np.take_along_axis(table, indices, 1).reshape(shape), indices.reshape(shape)]

    def _scratch(self, size: int, x: Array, k: Array) -> int:
        if not size:
            return 0
        rows: int = math.prod(x.shape[:-1])
        row_numbers = 8 * rows  # which `take_along_axis` makes
        busy = min(threads.count(), rows, 1 + 2 * x.size // ranking_span(k.item()))
        return busy * top_columns_scratch((rows, x.shape[-1]), k.item(), x.itemsize) + row_numbers

    def _kernel_elements(self) -> int:
        return DENSE_KERNEL_ELEMENTS // 4

    def _kernel_takes(self, x: Spec, k: Spec) -> bool:
        count, size = count_in("k", k), x.shape[-1]
        is_few = count is not None and count <= max(_FEW, (size or 0) // _FEW**2)
        return x.dtype in ("float32", "float64") and is_few

    def _kernel(self, x: Array, k: Array) -> list[Array]:
        from opwire_ops.kernels.largest import largest

        if not (x.size and k.item()):
            return self._compute(x, k)
        return [each.reshape(*x.shape[:-1], -1) for each in largest(x.reshape(-1, x.shape[-1]), k.item())]

    def _kernel_scratch(self, size: int, x: Array, k: Array) -> int:
        return 32 * k.item() * (x.size // ranking_span(k.item())) if size else 0

    def _vjp(self, seed: Tensor, _: Tensor) -> Gradients:
        return {"x": _back_to_columns(seed, self.x, self[1])}


class InTopK(Formula, name="in_top_k"):
    """Whether each row's target is among the indices that `top_k` gives for that row of `predictions`.

    A target that is no column is not among them, and `k` may be more than the number of columns.
    """

    predictions: Number
    targets: Index
    k: Scalar

    _differentiable = False
    _unlike_nd4j = "Ties go to the lower index for every `k`; ND4J's choice among them varies."
    examples = [Example(predictions=[[1, 7, 4], [9, 0, 2]], targets=[2, 1], k=2, result=[True, False])]

    def _check(self, predictions: Spec, targets: Spec, k: Spec) -> None:
        rows, _ = agree("predictions", predictions.shape, (None, None), "with a row for each target")
        agree("targets", targets.shape, (rows,), "with one for each row of predictions")
        count_in("k", k)

    def _formula(self, predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
        count = ops.Minimum(ops.Cast(k, "int64"), ops.Gather(ops.ShapeOf(predictions), 1))
        return ops.Any(ops.Equals(TopK(predictions, count)[1], ops.ExpandDims(ops.Cast(targets, "int64"), 1)), 1)


class Unique(Op, name="unique", tensorflow=["Unique"]):
    """The distinct values of `x` in order of first appearance, and each element's int64 position among them.

    All NaNs count as one value.
    """

    x: Data

    _num_outputs = 2
    _unlike_nd4j = "The positions have the shape of `x`; ND4J flattens them."
    examples = [Example(x=[5, 0, 5, 3], results=[[5, 0, 3], [0, 1, 0, 2]])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, [None]), Spec("int64", x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        values, positions = distinct_values(x.ravel())
        return [values, positions.reshape(x.shape)]

    def _scratch(self, size: int, x: Array) -> int:
        return distinct_values_scratch(x.size)


class UniqueWithCounts(Formula, name="unique_with_counts"):
    """The two outputs of `unique` for the flattened `x`, and then how often each value appears, as int64.

    Equal elements share their value's gradient evenly.
    """

    x: Data

    _num_outputs = 3
    _unlike_nd4j = "All NaNs count as one value."
    examples = [Example(x=[5, 0, 5, 3], results=[[5, 0, 3], [0, 1, 0, 2], [2, 1, 1]])]

    def _formula(self, x: Tensor) -> list[Tensor]:
        values, positions = Unique(ops.Reshape(x, [-1]))
        return [values, positions, ops.BinCount(positions, dtype="int64")]

    def _vjp(self, seed: Tensor, *_: Tensor) -> Gradients:
        return {"x": ops.Reshape(ops.Gather(share(seed, self[2], self), self[1]), ops.ShapeOf(self.x))}


class ListDiff(Op, name="listdiff"):
    """The values of the vector `x` that equal none of the vector `y`, in order, and their int64 indices in `x`."""

    x: Data
    y: Data

    _num_outputs = 2
    _unlike_nd4j = "The result may be empty, which ND4J refuses."
    examples = [Example(x=[5, 0, 5, 3], y=[0, 9], results=[[5, 5, 3], [0, 2, 3]])]

    def _infer(self, x: Spec, y: Spec) -> list[Spec]:
        for name, spec in ("x", x), ("y", y):
            agree(name, spec.shape, (None,), "since it must be a vector")
        return [Spec(x.dtype, [None]), Spec("int64", [None])]

    def _compute(self, x: Array, y: Array) -> list[Array]:
        indices = np.flatnonzero(absent_from(x, y))
        return [x[indices], indices]

    def _scratch(self, size: int, x: Array, y: Array) -> int:
        return 32 * x.size + 8 * y.size  # with the outputs, whose size is not known until they are made

    def _vjp(self, seed: Tensor, _: Tensor) -> Gradients:
        return {"x": _back_to_columns(seed, self.x, self[1]), "y": ops.ZerosLike(self.y)}
