"""Ops that pass a tensor through unchanged, or fail."""

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, ShapeMismatch, show
from opwire_ops.core.spec import Spec, could_agree, text
from opwire_ops.graph.fields import AnySpec, Axes, DArg, Data
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Stored, Tensor


class CheckUnchanged(Op, name="check_unchanged"):
    """`x`, provided that `watched` still has this `dtype` and `shape`. A dimension of -1 may have any size.

    `grad` adds one for each stored tensor, since the ops of a gradient are right only for the dtypes and ranks that
    they were built for. An expression such as `x.sum()` adds one where it casts a value of a stored tensor.
    """

    x: Data
    watched: AnySpec
    dtype: DArg
    shape: Axes = ()

    examples = [Example(x=[1, 2], watched=[[5, 6, 7]], dtype="int64", shape=[-1, 3], result=[1, 2])]
    _unlike_nd4j = "ND4J has no such op."

    def _infer(self, x: Spec, watched: Spec) -> list[Spec]:
        before = Spec(self.dtype, [None if size == -1 else size for size in np.ravel(self.shape)])
        if watched.dtype == before.dtype and could_agree(watched.shape, before.shape):
            return [Spec(x.dtype, x.shape)]
        subject = f"the stored tensor {show(self.watched.name)}" if isinstance(self.watched, Stored) else "watched"
        error = ShapeMismatch if watched.dtype == before.dtype else DtypeMismatch
        raise error(
            f"{subject} has changed from {before.dtype} of shape {text(before.shape)} to {watched.dtype} of shape "
            f"{text(watched.shape)} since the graph was built; build it again over the tensor as it is now"
        )

    def _compute(self, x: Array, watched: Spec) -> list[Array]:
        return [x]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed}
