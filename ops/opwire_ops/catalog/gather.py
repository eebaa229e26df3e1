"""Gathers: ops that pick rows of a table."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of, spec_of
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.memory import Lease
from opwire_ops.core.spec import Shape, Spec, agree, axis_of, require_rank, scalar_in, text, unknown_rank
from opwire_ops.graph.fields import BArg, Data, IArg, Index, Scalar
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor, TensorLike
from opwire_ops.reference.addresses import Addresses, Picked


def shape_at_tuples(table: Shape, indices: Shape, batch_dims: int = 0) -> Shape:
    """The shape of the slices of `table` at the index tuples in the last axis of `indices`."""
    if not indices:
        raise ShapeMismatch("indices has shape [], expected rank 1 or more, with index tuples in its last axis")
    if not 0 <= batch_dims < len(indices) or batch_dims > len(table):
        most = min(len(indices) - 1, len(table))
        raise InvalidArgument(f"batch_dims = {batch_dims} is out of range, expected 0 to {most} for these ranks")
    if (depth := indices[-1]) is None:
        raise unknown_rank("the last dimension of indices")
    if batch_dims + depth > len(table):
        after = f" after {batch_dims} batch dimension(s)" if batch_dims else ""
        raise ShapeMismatch(
            f"indices of shape {text(indices)} holds tuples of length {depth}, "
            f"but shape {text(table)} has only {len(table) - batch_dims} axes{after}"
        )
    own = indices[batch_dims:]
    indices = agree("indices", indices, table[:batch_dims] + own, "to share its batch dimensions with data")
    return indices[:-1] + table[batch_dims + depth :]


def shape_along(data: Spec, indices: Shape, axis: int | None = 0) -> Shape:
    """The shape of the slices of `data` at `indices` along one axis."""
    require_rank("data", data, 1)
    if axis is None:
        return (None,) * (len(data.shape) - 1 + len(indices))
    axis = axis_of(axis, len(data.shape))
    return data.shape[:axis] + indices + data.shape[axis + 1 :]


def scatter_back(seed: Tensor, data: TensorLike, indices: TensorLike, rank: int, batch_dims: int) -> Tensor:
    """The gradient of `gather_nd` for `indices` of this `rank`. Each index tuple is prefixed with its batch."""
    if batch_dims:
        column_shape = ops.ShapeOf(ops.ReduceSum(indices, -1, keep_dims=True))  # as if the tuples had length 1
        ranges = [ops.Range(0, ops.Gather(column_shape, axis)) for axis in range(batch_dims)]
        columns = [ops.ExpandDims(each, range(1, rank - axis)) for axis, each in enumerate(ranges)]
        batch = [ops.BroadcastTo(column, column_shape) for column in columns]
        indices = ops.Concat(*batch, ops.Cast(indices, "int64"), axis=-1)
    return ops.ScatterNd(indices, seed, ops.ShapeOf(data))


class RowGather(Op):
    """The base of the gathers, which a plan can fuse with a segment reduction."""

    data: Data
    indices: Index

    def _locate(self, data: Array, indices: Array, *axis: Array) -> Addresses:
        return Addresses(indices, data.shape, axis=axis[0].item() % data.ndim if axis else 0)

    def _row_rank(self, data: Spec, indices: Spec, *axis: Spec) -> int | None:
        """How many of the result's last axes make one row."""
        along = scalar_in("axis", axis[0]) if axis else 0
        return None if along is None else len(data.shape) - 1 - along % len(data.shape)

    def _compute(self, data: Array, *rest: Array) -> list[Array]:
        at = self._locate(data, *rest)
        if 0 in at.picked_shape:
            at.check()
            return [np.empty(at.picked_shape, data.dtype)]
        rows = at.rows()
        return [data.reshape(at.height, at.width)[rows].reshape(at.picked_shape)]

    def _scratch(self, size: int, data: Array, *rest: Array) -> int:
        return self._locate(data, *rest).scratch(per_position=32)

    def _kernel(self, data: Array, *rest: Array) -> list[Array]:
        from opwire_ops.kernels.moves import take

        return [take(data, self._locate(data, *rest))]

    def _pick(self, lease: Lease, data: Array, *rest: Array) -> Picked:
        """Locate the result's rows without copying them, for a fused kernel. Their list is reserved on `lease`."""
        from opwire_ops.kernels.indices import checked_rows

        at = self._locate(data, *rest)
        lease.reserve(size := at.scratch(per_position=8), "its list of rows")
        return Picked(data.reshape(at.height, at.width), checked_rows(at), at.picked_shape, size)

    def _gradient_along(self, axis: int, seed: Tensor) -> Gradients:
        if axis == 0:
            return {"data": ops.ScatterAdd(ops.ZerosLike(self.data), self.indices, seed)}
        end = axis + rank_of(self.indices)
        updates = ops.Permute(seed, [*range(axis, end), *range(axis), *range(end, rank_of(self))])
        after = range(axis + 1, rank_of(self.data))
        zeros = ops.ZerosLike(ops.Permute(self.data, [axis, *range(axis), *after]))
        totals = ops.ScatterAdd(zeros, self.indices, updates)
        return {"data": ops.Permute(totals, [*range(1, axis + 1), 0, *after])}


class GatherNd(RowGather, name="gather_nd", onnx=["GatherND"], tensorflow=["GatherNd"]):
    """The slices of `data` at the index tuples in the last axis of `indices`.

    The first `batch_dims` axes of `data` and `indices` are batches, each with its own tuples.
    """

    batch_dims: IArg = 0
    check_indices: BArg = True

    examples = [
        Example(data=[[1, 2], [3, 4]], indices=[[1, 0], [0, -1], [1, 0]], result=[3, 2, 3]),
        Example(data=[[1, 2], [3, 4]], indices=[[1], [1]], result=[[3, 4], [3, 4]]),
        Example(data=[[1, 2], [3, 4]], indices=[[[1], [-1]], [[0], [1]]], batch_dims=1, result=[[2, 2], [3, 4]]),
    ]
    _unlike_nd4j = "ND4J has no `batch_dims` and no gradient, and checks indices only when asked."

    def _infer(self, data: Spec, indices: Spec) -> list[Spec]:
        return [Spec(data.dtype, shape_at_tuples(data.shape, indices.shape, self.batch_dims))]

    def _locate(self, data: Array, indices: Array, *_: Array) -> Addresses:
        return Addresses(indices, data.shape, axis=self.batch_dims, tuples=True)

    def _row_rank(self, data: Spec, indices: Spec, *_: Spec) -> int:
        return len(data.shape) - self.batch_dims - (indices.shape[-1] or 0)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"data": scatter_back(seed, self.data, self.indices, rank_of(self.indices), self.batch_dims)}


class Gather(RowGather, name="gather", onnx=["Gather"], tensorflow=["Gather", "GatherV2"]):
    """The slices of `data` at `indices` along `axis`.

    In a descriptor with one input, the iArgs after the axis are the indices; a single one drops the axis.
    """

    axis: Scalar = 0
    check_indices: BArg = True

    _forms = [
        Form(),
        Form(inputs=["data"], i_args=["axis", "indices"]),
        Form(inputs=["data"], i_args=["axis", "*indices"], convert=lambda given: given if given["indices"] else None),
    ]
    examples = [
        Example(data=[[1, 2], [3, 4]], indices=[1, -1, 0], result=[[3, 4], [3, 4], [1, 2]]),
        Example(data=[[1, 2, 3], [4, 5, 6]], indices=[[2, 2]], axis=1, result=[[[3, 3]], [[6, 6]]]),
    ]

    def _infer(self, data: Spec, indices: Spec, axis: Spec) -> list[Spec]:
        return [Spec(data.dtype, shape_along(data, indices.shape, scalar_in("axis", axis)))]

    def _vjp(self, seed: Tensor) -> Gradients:
        if (axis := scalar_in("axis", spec_of(self.axis))) is None:
            raise InvalidArgument("its gradient needs an axis that is given, not computed or fed")
        return self._gradient_along(int(axis) % rank_of(self.data), seed)


class EmbeddingLookup(RowGather, name="embedding_lookup"):
    """The rows of `data` at `indices`. `partition_mode` is accepted and not used.

    In a descriptor with several tables before the indices, each index picks a whole table.
    """

    partition_mode: IArg = 0

    _forms = [
        Form(),
        Form(inputs=["*data", "indices"], convert=lambda given: given | {"data": ops.Stack(inputs=given["data"])}),
    ]
    examples = [Example(data=[[1, 2], [3, 4], [5, 6]], indices=[2, 0, -1], result=[[5, 6], [1, 2], [5, 6]])]

    def _infer(self, data: Spec, indices: Spec) -> list[Spec]:
        return [Spec(data.dtype, shape_along(data, indices.shape))]

    def _vjp(self, seed: Tensor) -> Gradients:
        return self._gradient_along(0, seed)
