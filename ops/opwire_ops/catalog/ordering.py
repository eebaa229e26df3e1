"""Ops that compare values with one another to choose among them."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of
from opwire_ops.catalog.gather import scatter_back
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Spec, count_in, require_rank
from opwire_ops.graph.fields import BArg, Data, Number, Scalar
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


def _sortable(x: Array) -> Array:
    """NumPy sorts NaN last only in its own float dtypes."""
    return x.astype(np.float32) if dtypes.name_of(x.dtype) == "bfloat16" else x


class TopK(Op, name="top_k", onnx=["TopK"], tensorflow=["TopKV2"]):
    """The `k` largest values along the last axis of `x`, and their int64 indices.

    They come largest first whatever `sorted` says, with ties by lower index and NaN last.
    """

    x: Number
    k: Scalar = 1
    sorted: BArg = True

    _num_outputs = 2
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
        values = _sortable(x).reshape(-1, x.shape[-1])
        keys = -values if values.dtype.kind == "f" else ~values  # ascending keys, with no overflow
        # Only the values that reach each row's kth need sorting. Unlike `<=`, "not >" keeps a row whose kth is NaN.
        kth = np.partition(keys, count - 1)[:, [count - 1]]
        rows, columns = np.nonzero(~(keys > kth))
        ranked = columns[np.lexsort((keys[rows, columns], rows))]
        starts = np.searchsorted(rows, np.arange(len(keys)))
        indices = ranked[starts[:, None] + np.arange(count)].reshape(shape)
        return [np.take_along_axis(x, indices, -1), indices]

    def _scratch(self, size: int, x: Array, k: Array) -> int:
        return 56 * x.size if size else 0

    def _vjp(self, seed: Tensor, _: Tensor) -> Gradients:
        rank = rank_of(self.x)
        return {"x": scatter_back(seed, self.x, ops.ExpandDims(self[1], -1), rank + 1, batch_dims=rank - 1)}


class Unique(Op, name="unique", tensorflow=["Unique"]):
    """The distinct values of `x` in order of first appearance, and each element's int64 position among them.

    All NaNs count as one value.
    """

    x: Data

    _num_outputs = 2
    examples = [Example(x=[5, 0, 5, 3], results=[[5, 0, 3], [0, 1, 0, 2]])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, [None]), Spec("int64", x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        _, first, inverse = np.unique(_sortable(x).ravel(), return_index=True, return_inverse=True)
        positions = first.argsort().argsort()  # of the sorted values, in order of first appearance
        return [x.ravel()[np.sort(first)], positions[inverse].reshape(x.shape)]

    def _scratch(self, size: int, x: Array) -> int:
        return 56 * x.size
