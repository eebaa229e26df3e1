"""Ops that compare values with one another to choose among them."""

import math

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of
from opwire_ops.catalog.gather import scatter_back
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Spec, count_in, require_rank
from opwire_ops.graph.fields import BArg, Data, Number, Scalar
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.reference.ranking import distinct_values, distinct_values_scratch, top_columns, top_columns_scratch


class TopK(Op, name="top_k", onnx=["TopK"], tensorflow=["TopKV2"]):
    """The `k` largest values along the last axis of `x`, and their int64 indices.

    They come largest first whatever `sorted` says, with ties by lower index and NaN last.
    """

    x: Number
    k: Scalar = 1
    sorted: BArg = True

    _num_outputs = 2
    _unlike_nd4j = "Without `sorted`, ND4J gives the values in the order of their indices."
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
        indices = top_columns(x.reshape(-1, x.shape[-1]), count).reshape(shape)
        return [np.take_along_axis(x, indices, -1), indices]

    def _scratch(self, size: int, x: Array, k: Array) -> int:
        if not size:
            return 0
        rows: int = math.prod(x.shape[:-1])
        row_numbers = 8 * rows  # which `take_along_axis` makes
        return top_columns_scratch((rows, x.shape[-1]), k.item(), x.itemsize) + row_numbers

    def _vjp(self, seed: Tensor, _: Tensor) -> Gradients:
        rank = rank_of(self.x)
        return {"x": scatter_back(seed, self.x, ops.ExpandDims(self[1], -1), rank + 1, batch_dims=rank - 1)}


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
