"""Ops on the bits of values. Signed integers are in two's complement."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from opwire_ops.catalog.elementwise import Exact
from opwire_ops.core import dtypes
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import Spec, concrete, text
from opwire_ops.graph.fields import Bits, DArg, Input
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Op, Variadic
from opwire_ops.graph.tensors import TensorLike

_BOOL_OR_INTEGER = ("bool", *dtypes.INTEGERS)


class _Bitwise(Exact):
    """A function of each pair of bits. A bool counts as one bit."""

    x: Annotated[TensorLike, Input("data", _BOOL_OR_INTEGER, shared=True)]
    y: Annotated[TensorLike, Input("data", _BOOL_OR_INTEGER, shared=True)]


class BitwiseAnd(_Bitwise, name="bitwise_and", onnx=["BitwiseAnd"], tensorflow=["BitwiseAnd"]):
    """`x & y`: the bits that are set in both."""

    _function = np.bitwise_and
    examples = [Example(x=[12, 5], y=6, result=[4, 4])]


class BitwiseOr(_Bitwise, name="bitwise_or", onnx=["BitwiseOr"], tensorflow=["BitwiseOr"]):
    """`x | y`: the bits that are set in either."""

    _function = np.bitwise_or
    examples = [Example(x=[12, 5], y=6, result=[14, 7])]


class BitwiseXor(_Bitwise, name="bitwise_xor", onnx=["BitwiseXor"], tensorflow=["BitwiseXor"]):
    """`x ^ y`: the bits that are set in just one."""

    _function = np.bitwise_xor
    examples = [Example(x=[12, 5], y=6, result=[10, 3])]


class ToggleBits(Variadic, name="toggle_bits", onnx=["BitwiseNot"], tensorflow=["Invert"], init=False):
    """`~x` for each `x` of `inputs`: every bit is flipped. Each output has its own input's dtype and shape."""

    inputs: Annotated[Sequence[TensorLike], Input("data", _BOOL_OR_INTEGER, many=True)]

    _num_outputs = -1
    examples = [Example(inputs=[[0, 5, -1]], result=[-1, -6, 0])]

    def _infer(self, *inputs: Spec) -> list[Spec]:
        return [Spec(x.dtype, x.shape) for x in inputs]

    def _compute(self, *inputs: Array) -> list[Array]:
        outputs = []
        for x in inputs:
            check_deadline()
            outputs.append(np.invert(x))
        return outputs


class _Shift(Exact):
    """A shift of the bits of `x` by `y` places."""

    x: Bits
    y: Bits

    _unlike_nd4j = (
        "A `y` that is negative, or at least the dtype's width, shifts every bit out. In ND4J it is undefined."
    )


class ShiftBits(_Shift, name="shift_bits"):
    """`x << y`. The bits that leave the dtype are lost."""

    _function = np.left_shift
    examples = [Example(x=[5, -8], y=2, result=[20, -32])]


class RshiftBits(_Shift, name="rshift_bits"):
    """`x >> y`. A negative `x` stays negative."""

    _function = np.right_shift
    examples = [Example(x=[5, -8], y=2, result=[1, -2])]


class BitCast(Op, name="bitcast", synonyms=["BitCast"]):
    """The bytes of `x`, read as another `dtype`.

    A narrower dtype adds a last axis, which holds the pieces of each value in the processor's byte order. A wider one
    takes such an axis away.
    """

    x: Annotated[TensorLike, Input("data", dtypes.ALL, stops_gradient=True)]
    dtype: DArg

    _forms = [Form(i_args=["dtype"])]
    _unlike_nd4j = "`dtype` cannot be bool, since most bytes are neither true nor false. An empty `x` changes rank too."
    examples = [Example(x=[258], dtype="int8", result=[[2, 1, 0, 0, 0, 0, 0, 0]])]

    def _infer(self, x: Spec) -> list[Spec]:
        if self.dtype == "bool":
            raise InvalidArgument("dtype = 'bool' cannot hold every byte; use uint8")
        before, after = dtypes.NUMPY[x.dtype].itemsize, dtypes.NUMPY[str(self.dtype)].itemsize
        if after == before:
            return [Spec(self.dtype, x.shape)]
        if after < before:
            return [Spec(self.dtype, (*x.shape, before // after))]
        if not x.shape or x.shape[-1] not in (None, after // before):
            raise ShapeMismatch(
                f"x has shape {text(x.shape)}, but its last axis must hold the {after // before} {x.dtype} values "
                f"that make one {self.dtype}"
            )
        return [Spec(self.dtype, x.shape[:-1])]

    def _compute(self, x: Array) -> list[Array]:
        (result,) = self._infer(Spec(x.dtype, x.shape))
        return [x.ravel().view(dtypes.NUMPY[result.dtype]).reshape(concrete(result.shape))]
