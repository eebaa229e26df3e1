"""Ops that rearrange, repeat or join values without changing them."""

from typing import Any

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch, within
from opwire_ops.core.spec import (
    Shape,
    Spec,
    agree,
    axes_of,
    axis_of,
    dims_in,
    require_broadcast,
    shape_in,
    size_of,
    text,
    unknown_rank,
)
from opwire_ops.graph.fields import Axes, Data, DataList, Dims, IArg
from opwire_ops.graph.forms import Form
from opwire_ops.graph.inference import static_spec
from opwire_ops.graph.op import Example, Gradients, Op, Variadic
from opwire_ops.graph.tensors import Tensor, TensorLike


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


class Concat(
    Variadic,
    name="concat",
    synonyms=["ParallelConcat", "concat_v2", "concatv2"],
    onnx=["Concat"],
    tensorflow=["ConcatV2"],
    init=False,
):
    """`inputs` joined along `axis`. A scalar counts as a vector of one value."""

    inputs: DataList
    axis: IArg = 0

    _forms = [Form(), Form(b_args=[False]), Form(inputs=["*inputs", "axis"], b_args=[True])]
    examples = [Example(inputs=[[[1], [2]], [[3, 4], [5, 6]]], axis=-1, result=[[1, 3, 4], [2, 5, 6]])]

    def _infer(self, *inputs: Spec) -> list[Spec]:
        inputs = tuple(spec if spec.shape else Spec(spec.dtype, [1]) for spec in inputs)
        axis = axis_of(self.axis, len(inputs[0].shape))
        shape: Shape = inputs[0].shape
        for position, spec in enumerate(inputs):
            expected = (*shape[:axis], None, *shape[axis + 1 :])
            shape = agree(f"inputs[{position}]", spec.shape, expected, "like the inputs before it")
        lengths = [length for spec in inputs if (length := spec.shape[axis]) is not None]
        total = sum(lengths) if len(lengths) == len(inputs) else None
        return [Spec(inputs[0].dtype, (*shape[:axis], total, *shape[axis + 1 :]))]

    def _compute(self, *inputs: Array) -> list[Array]:
        return [np.concatenate([np.atleast_1d(x) for x in inputs], self.axis)]

    def _vjp(self, seed: Tensor) -> Gradients:
        parts = []
        start: TensorLike = 0
        for x in self.inputs:
            shape = ops.ShapeOf(x)
            end = ops.Add(ops.Gather(shape, self.axis) if rank_of(x) else 1, start)
            parts.append(Reshape(ops.Gather(seed, ops.Range(start, end), self.axis), shape))
            start = end
        return {"inputs": parts}


class Stack(Variadic, name="stack", synonyms=["pack", "Pack"], tensorflow=["Pack"], init=False):
    """`inputs`, which have one shape, joined along a new `axis` of the result."""

    inputs: DataList
    axis: IArg = 0

    examples = [Example(inputs=[[1, 2], [3, 4]], axis=1, result=[[1, 3], [2, 4]])]

    def _infer(self, *inputs: Spec) -> list[Spec]:
        shape = inputs[0].shape
        for position, spec in enumerate(inputs):
            shape = agree(f"inputs[{position}]", spec.shape, shape, "like the inputs before it")
        axis = axis_of(self.axis, len(shape) + 1)
        return [Spec(inputs[0].dtype, (*shape[:axis], len(inputs), *shape[axis:]))]

    def _compute(self, *inputs: Array) -> list[Array]:
        return [np.stack(inputs, self.axis)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"inputs": list(Unstack(seed, self.axis, len(self.inputs)))}


class Unstack(Op, name="unstack", synonyms=["unpack"], tensorflow=["Unpack"]):
    """The slices of `x` along `axis`, each as an output.

    `num` is the size of that axis. It must be given if the size is open, or if `x` is a stored tensor on a server.
    """

    x: Data
    axis: IArg = 0
    num: IArg | None = None

    _num_outputs = -1
    _unlike_nd4j = "ND4J has no `num`."
    examples = [Example(x=[[1, 2], [3, 4]], axis=1, results=[[1, 3], [2, 4]])]

    def _implied(self) -> dict[str, Any]:
        if self.num is not None:
            return {}
        with within("without num"):
            shape = static_spec(self.x).shape
        if (size := shape[axis_of(self.axis, len(shape))]) is None:
            raise InvalidArgument(f"axis {self.axis} of x is open, so num must say how many outputs there are")
        return {"num": size}

    @property
    def _output_count(self) -> int:
        return self.num or 0

    def _infer(self, x: Spec) -> list[Spec]:
        axis = axis_of(self.axis, len(x.shape))
        if x.shape[axis] not in (self.num, None):
            raise ShapeMismatch(f"axis {self.axis} of x has size {x.shape[axis]}, expected num = {self.num}")
        return [Spec(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])] * self._output_count

    def _compute(self, x: Array) -> list[Array]:
        return [part.copy() for part in np.unstack(x, axis=self.axis)]  # a view would keep all of x in memory

    def _vjp(self, *seeds: Tensor) -> Gradients:
        return {"x": Stack(inputs=seeds, axis=self.axis)}
