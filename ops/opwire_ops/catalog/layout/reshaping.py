"""Ops that add, drop, merge or reorder axes."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import (
    Spec,
    axes_of,
    dims_in,
    require_broadcast,
    shape_in,
    size_of,
    text,
    unknown_rank,
)
from opwire_ops.graph.fields import Axes, Data, Dims
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


class _Reshaping(Op):
    """An op that keeps the values in their order."""

    x: Data

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": Reshape(seed, ops.ShapeOf(self.x))}


class Reshape(_Reshaping, name="reshape", onnx=["Reshape"], tensorflow=["Reshape"]):
    """The values of `x`, in C order, in a new `shape`. One dimension may be -1: whatever is left."""

    shape: Dims

    # ND4J's iArgs may begin with the letter c or f, negated, for the result's order in memory. It changes no value.
    _forms = [
        Form(),
        *(Form(i_args=[order]) for order in (-99, -102, 99, 102)),
        *(Form(inputs=["x"], i_args=[order, "*shape"]) for order in (-99, -102)),
        Form(inputs=["x"], i_args=["*shape"]),
    ]
    examples = [Example(x=[1, 2, 3, 4], shape=[2, -1], result=[[1, 2], [3, 4]])]

    def _infer(self, x: Spec, shape: Spec) -> list[Spec]:
        dims = dims_in("shape", shape)
        if dims.count(-1) > 1 or any(dim is not None and dim < -1 for dim in dims):
            raise InvalidArgument(f"shape = {text(dims)} may have one -1, and no other negative dimension")
        size, given = size_of(x.shape), size_of(tuple(dim for dim in dims if dim != -1))
        rest = None
        if size is not None and given is not None:
            if -1 in dims and given == size == 0:
                raise ShapeMismatch(f"the -1 in shape = {text(dims)} could be any size, since x is empty")
            rest = size // given if given and -1 in dims else 1
            if given * rest != size:
                raise ShapeMismatch(f"x of shape {text(x.shape)} has {size} values, which do not fill {text(dims)}")
        return [Spec(x.dtype, [rest if dim == -1 else dim for dim in dims])]

    def _compute(self, x: Array, shape: Array) -> list[Array]:
        return [x.reshape(shape.ravel().tolist())]


class Squeeze(_Reshaping, name="squeeze", onnx=["Squeeze"], tensorflow=["Squeeze"]):
    """`x` without `axes`, which must have size 1; with none given, without every axis of size 1."""

    axes: Axes = ()

    _forms = [Form(inputs=["x", "axes"])]
    examples = [Example(x=[[[1], [2]]], axes=[0], result=[[1], [2]]), Example(x=[[[1], [2]]], result=[1, 2])]

    def _infer(self, x: Spec) -> list[Spec]:
        axes = axes_of(self.axes, len(x.shape))
        if not axes and None in x.shape:
            raise unknown_rank("without axes, every dimension of x")
        for axis in axes:
            if x.shape[axis] not in (1, None):
                raise ShapeMismatch(f"axis {axis} of x has size {x.shape[axis]}, expected 1")
        dropped = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
        return [Spec(x.dtype, [size for axis, size in enumerate(x.shape) if axis not in dropped])]

    def _compute(self, x: Array) -> list[Array]:
        return [x.squeeze(axes_of(self.axes, x.ndim) or None)]


class ExpandDims(_Reshaping, name="expand_dims", onnx=["Unsqueeze"], tensorflow=["ExpandDims"]):
    """`x` with new axes of size 1, which are `axes` of the result."""

    axes: Axes

    _forms = [Form(inputs=["x", "axes"])]
    _unlike_nd4j = "ND4J reads only the first of `axes`."
    examples = [Example(x=[1, 2], axes=[0, -1], result=[[[1], [2]]])]

    def _infer(self, x: Spec) -> list[Spec]:
        rank = len(x.shape) + np.size(self.axes)
        new, old = axes_of(self.axes, rank), iter(x.shape)
        return [Spec(x.dtype, [1 if axis in new else next(old) for axis in range(rank)])]

    def _compute(self, x: Array) -> list[Array]:
        return [np.expand_dims(x, self.axes)]


class Permute(Op, name="permute", onnx=["Transpose"], tensorflow=["Transpose"]):
    """`x` with its axes in the order `axes`; with none given, reversed."""

    x: Data
    axes: Axes = ()

    _forms = [Form(inputs=["x", "axes"])]
    examples = [
        Example(x=[[1, 2, 3]], result=[[1], [2], [3]]),
        Example(x=[[[1, 2], [3, 4]]], axes=[2, 0, 1], result=[[[1, 3]], [[2, 4]]]),
    ]

    def _order(self, rank: int) -> tuple[int, ...]:
        order = axes_of(self.axes, rank) or tuple(reversed(range(rank)))
        if len(order) != rank:
            raise InvalidArgument(f"axes {text(order)} must name each of the {rank} axes of x")
        return order

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, [x.shape[axis] for axis in self._order(len(x.shape))])]

    def _compute(self, x: Array) -> list[Array]:
        return [x.transpose(self._order(x.ndim))]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": Permute(seed, np.argsort(self._order(np.size(self.axes))).tolist())}


class Transpose(Permute, name="transpose"):
    """`x` with its axes reversed, or in the order `axes` if they are given. It is the same as `permute`."""

    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], result=[[1, 4], [2, 5], [3, 6]])]


class BroadcastTo(Op, name="broadcast_to", onnx=["Expand"], tensorflow=["BroadcastTo"]):
    """`x` repeated to fill `shape`, by NumPy's broadcasting."""

    x: Data
    shape: Dims

    examples = [Example(x=[1, 2], shape=[2, 2], result=[[1, 2], [1, 2]])]

    def _infer(self, x: Spec, shape: Spec) -> list[Spec]:
        target = shape_in("shape", shape)
        require_broadcast("x of shape", x.shape, "shape", target)
        return [Spec(x.dtype, target)]

    def _compute(self, x: Array, shape: Array) -> list[Array]:
        return [np.broadcast_to(x, shape.ravel().tolist()).copy()]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.SumTo(seed, ops.ShapeOf(self.x))}
