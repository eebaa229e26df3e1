"""Scatters: ops that combine updates into the rows of a table.

`updates` has the shape of what the same indices would gather, and is not broadcast.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import attains, ones_where, positions, product, share, spec_of, wide
from opwire_ops.catalog.gather import shape_along, shape_at_tuples
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Shape, Spec, agree, shape_in, text
from opwire_ops.graph.fields import BArg, Data, Dims, Float, Index, Number
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor, TensorLike
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.patches import Patched
from opwire_ops.reference.reductions import MAX, MIN, PROD, SUM, Fold, Reduction, combine, combine_scratch


def _check_updates(table: Spec, indices: Shape, updates: Shape, tuples: bool) -> None:
    if tuples and indices and indices[-1] is None:  # the ranks of the table and the updates give the tuples' length
        depth = len(table.shape) + len(indices) - 1 - len(updates)
        indices = (*indices[:-1], min(max(depth, 0), len(table.shape)))
    expected = shape_at_tuples(table.shape, indices) if tuples else shape_along(table, indices)
    if updates != expected:
        agree("updates", updates, expected, f"for indices of shape {text(indices)} into {text(table.shape)}")


class ScatterNd(Op, name="scatter_nd", tensorflow=["ScatterNd"]):
    """Zeros of `shape`, with `updates` added at the index tuples in the last axis of `indices`."""

    indices: Index
    updates: Number
    shape: Dims
    lock: BArg = False
    check_indices: BArg = True

    examples = [
        Example(indices=[[3], [0], [-1]], updates=[1, 2, 4], shape=[4], result=[2, 0, 0, 5]),
        Example(indices=[[1]], updates=[[7, 0]], shape=[2, 2], result=[[0, 0], [7, 0]]),
    ]
    _unlike_nd4j = "ND4J has no gradient, and checks indices only when asked."

    def _infer(self, indices: Spec, updates: Spec, shape: Spec) -> list[Spec]:
        table = Spec(updates.dtype, shape_in("shape", shape))
        _check_updates(table, indices.shape, updates.shape, tuples=True)
        return [table]

    def _locate(self, indices: Array, shape: Array) -> Addresses:
        return Addresses(indices, tuple(shape.ravel().tolist()), tuples=True)

    def _compute(self, indices: Array, updates: Array, shape: Array) -> list[Array]:
        return [combine(SUM, self._locate(indices, shape), updates)]

    def _scratch(self, size: int, indices: Array, updates: Array, shape: Array) -> int:
        return combine_scratch(self._locate(indices, shape))

    def _kernel(self, indices: Array, updates: Array, shape: Array) -> list[Array]:
        from opwire_ops.kernels.combine import combine

        return [combine(SUM, self._locate(indices, shape), updates)]

    def _kernel_scratch(self, size: int, indices: Array, updates: Array, shape: Array) -> int:
        from opwire_ops.kernels.combine import combine_scratch

        return combine_scratch(self._locate(indices, shape))

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"updates": ops.GatherNd(seed, self.indices)}


class TableScatter(Op):
    """The base of the scatters into `data`, which a plan can run as a patch to a stored tensor."""

    data: Number
    indices: Index
    updates: Number
    lock: BArg = False
    check_indices: BArg = True

    _allows_inplace = True
    _reduction: ClassVar[Reduction]

    @property
    def _tuples(self) -> bool:
        """Whether `indices` holds index tuples, or else indices along axis 0."""
        return "scatter_nd" in self.op_name

    def _infer(self, data: Spec, indices: Spec, updates: Spec) -> list[Spec]:
        _check_updates(data, indices.shape, updates.shape, self._tuples)
        return [Spec(data.dtype, data.shape)]

    def _locate(self, data: Array | Patched, indices: Array) -> Addresses:
        return Addresses(indices, data.shape, tuples=self._tuples)

    def _compute(self, data: Array, indices: Array, updates: Array) -> list[Array]:
        return [combine(self._reduction, self._locate(data, indices), updates, start=data)]

    def _scratch(self, size: int, data: Array, indices: Array, updates: Array) -> int:
        return combine_scratch(self._locate(data, indices))

    def _kernel(self, data: Array, indices: Array, updates: Array) -> list[Array]:
        from opwire_ops.kernels.combine import combine

        return [combine(self._reduction, self._locate(data, indices), updates, start=data)]

    def _kernel_scratch(self, size: int, data: Array, indices: Array, updates: Array) -> int:
        from opwire_ops.kernels.combine import combine_scratch

        return combine_scratch(self._locate(data, indices))

    def _patch(self, compute: Callable[..., list[Array]], data: Patched, indices: Array, updates: Array) -> Patched:
        """The result as more changes to `data`. The op runs on a small table of only the rows that it touches."""
        at = self._locate(data, indices)
        if not updates.size:
            at.check()
            return data
        rows, places = np.unique(at.rows(), return_inverse=True)
        touched = data.take(rows, at.width)
        (values,) = compute(touched, places[:, None] if self._tuples else places, updates.reshape(at.count, at.width))
        return data.updated(rows, values)

    def _gather(self, table: TensorLike) -> Tensor:
        """What `table` holds where each update lands."""
        return ops.GatherNd(table, self.indices) if self._tuples else ops.Gather(table, self.indices)

    def _scatter_alike(self, data: TensorLike, updates: TensorLike) -> Tensor:
        """A scatter of the same kind and at the same indices, applied to other `data` and `updates`."""
        return type(self)(data, self.indices, updates)


class _Add(TableScatter):
    """The base of the scatters that add their updates."""

    _reduction = SUM

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"data": seed, "updates": self._gather(seed)}


class _Subtract(TableScatter):
    """The base of the scatters that subtract their updates."""

    _reduction = Reduction(Fold.SUBTRACT)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"data": seed, "updates": -self._gather(seed)}


class _Multiply(TableScatter):
    """The base of the scatters that multiply by their updates."""

    _reduction = PROD

    def _vjp(self, seed: Tensor) -> Gradients:
        # The updates that land on one element form a segment. A segment product's gradient is right at zeros.
        elements, count = self._gather(positions(self)), product(ops.ShapeOf(self))
        scaled = ops.Reshape(wide(seed) * wide(self.data), [-1])
        others = ops.UnsortedSegmentProdBp(wide(self.updates), elements, scaled, count)
        return {"data": self._scatter_alike(seed, self.updates), "updates": ops.Cast(others[0], spec_of(self).dtype)}


class _Extreme(TableScatter):
    """The base of the scatters that keep the greatest or the least value. Ties share the gradient."""

    def _vjp(self, seed: Tensor) -> Gradients:
        data_wins, update_wins = attains(self.data, self), attains(self.updates, self._gather(self))
        add = ScatterNdAdd if self._tuples else ScatterAdd
        each = share(seed, add(ones_where(data_wins), self.indices, ones_where(update_wins)), self)
        return {
            "data": ops.Select(data_wins, each, 0),
            "updates": ops.Select(update_wins, self._gather(each), 0),
        }


class _Replace(TableScatter):
    """The base of the scatters that overwrite. The last update to an element wins, and gets its gradient."""

    data: Data
    updates: Data

    def _compute(self, data: Array, indices: Array, updates: Array) -> list[Array]:
        at, result = self._locate(data, indices), data.copy()
        if not updates.size:
            at.check()
            return [result]
        rows, from_end = np.unique(at.rows()[::-1], return_index=True)
        result.reshape(at.height, at.width)[rows] = updates.reshape(at.count, at.width)[::-1][from_end]
        return [result]

    def _kernel(self, data: Array, indices: Array, updates: Array) -> list[Array]:
        from opwire_ops.kernels.moves import put

        return [put(data, self._locate(data, indices), updates)]

    def _kernel_scratch(self, size: int, data: Array, indices: Array, updates: Array) -> int:
        return 0

    def _vjp(self, seed: Tensor) -> Gradients:
        landed, order = self._gather(seed), positions(self.updates)
        last = self._gather(self._scatter_alike(positions(self), order))
        return {
            "data": self._scatter_alike(seed, ops.ZerosLike(landed)),
            "updates": ops.Select(ops.Equals(last, order), landed, 0),
        }


def _at_tuples(result: list[list[int]], updates: tuple[int, ...] = (4, 0, 2)) -> list[Example]:
    indices = [[0, 1], [1, 0], [0, -1]]
    return [Example(data=[[5, 8], [3, 1]], indices=indices, updates=list(updates), result=result)]


def _at_rows(result: list[list[int]], updates: tuple[list[int], ...] = ([4, 3], [2, 0])) -> list[Example]:
    return [Example(data=[[5, 7], [8, 6]], indices=[1, -1], updates=list(updates), result=result)]


class ScatterNdAdd(_Add, name="scatter_nd_add", onnx=["ScatterND"], tensorflow=["TensorScatterAdd", "ScatterNdAdd"]):
    """`data` with `updates` added at the index tuples in the last axis of `indices`."""

    examples = _at_tuples([[5, 14], [3, 1]])


class ScatterNdSub(_Subtract, name="scatter_nd_sub", tensorflow=["TensorScatterSub", "ScatterNdSub"]):
    """`data` with `updates` subtracted at the index tuples in the last axis of `indices`."""

    examples = _at_tuples([[5, 2], [3, 1]])


class ScatterNdMul(_Multiply, name="scatter_nd_mul", onnx=["ScatterND"]):
    """`data` multiplied by `updates` at the index tuples in the last axis of `indices`."""

    _unlike_nd4j = "ND4J has no such op."
    examples = _at_tuples([[5, 64], [0, 1]])


class ScatterNdMax(_Extreme, name="scatter_nd_max", onnx=["ScatterND"], tensorflow=["TensorScatterMax"]):
    """The greatest of `data` and the `updates` at each index tuple in the last axis of `indices`."""

    _reduction = MAX
    _unlike_nd4j = "ND4J has no such op."
    examples = _at_tuples([[5, 9], [3, 1]], updates=(9, 0, 2))


class ScatterNdMin(_Extreme, name="scatter_nd_min", onnx=["ScatterND"], tensorflow=["TensorScatterMin"]):
    """The least of `data` and the `updates` at each index tuple in the last axis of `indices`."""

    _reduction = MIN
    _unlike_nd4j = "ND4J has no such op."
    examples = _at_tuples([[5, 2], [0, 1]])


class ScatterNdUpdate(
    _Replace,
    name="scatter_nd_update",
    onnx=["ScatterND"],
    tensorflow=["TensorScatterUpdate", "ScatterNdUpdate"],
):
    """`data` with `updates` written at the index tuples in the last axis of `indices`; the last one wins."""

    examples = _at_tuples([[5, 2], [0, 1]])


class ScatterAdd(_Add, name="scatter_add", synonyms=["ScatterAdd"], tensorflow=["ScatterAdd"]):
    """`data` with `updates` added to its rows at `indices`."""

    examples = _at_rows([[5, 7], [14, 9]])


class ScatterSub(_Subtract, name="scatter_sub", synonyms=["ScatterSub"], tensorflow=["ScatterSub"]):
    """`data` with `updates` subtracted from its rows at `indices`."""

    examples = _at_rows([[5, 7], [2, 3]])


class ScatterMul(_Multiply, name="scatter_mul", synonyms=["ScatterMul"], tensorflow=["ScatterMul"]):
    """`data` with its rows at `indices` multiplied by `updates`."""

    examples = _at_rows([[5, 7], [64, 0]])


class ScatterDiv(TableScatter, name="scatter_div", synonyms=["ScatterDiv"], tensorflow=["ScatterDiv"]):
    """`data` with its rows at `indices` divided by `updates`. Floats only."""

    data: Float
    updates: Float

    _reduction = Reduction(Fold.DIVIDE)
    examples = [Example(data=[5.0, 8.0], indices=[1, -1], updates=[4.0, 0.5], result=[5.0, 4.0])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"data": self._scatter_alike(seed, self.updates), "updates": -self._gather(seed * self) / self.updates}


class ScatterMax(_Extreme, name="scatter_max", synonyms=["ScatterMax"], tensorflow=["ScatterMax"]):
    """The greatest of each row of `data` and the `updates` whose `indices` name it."""

    _reduction = MAX
    examples = _at_rows([[5, 7], [9, 6]], updates=([9, 3], [2, 0]))


class ScatterMin(_Extreme, name="scatter_min", synonyms=["ScatterMin"], tensorflow=["ScatterMin"]):
    """The least of each row of `data` and the `updates` whose `indices` name it."""

    _reduction = MIN
    examples = _at_rows([[5, 7], [2, 0]])


class ScatterUpdate(_Replace, name="scatter_upd", synonyms=["ScatterUpdate"], tensorflow=["ScatterUpdate"]):
    """`data` with its rows at `indices` replaced by `updates`; the last one wins."""

    examples = _at_rows([[5, 7], [2, 0]])
