"""Ops that join tensors, or cut one into several."""

from typing import Any

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of, spec_of
from opwire_ops.catalog.formula import Formula
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch, show, within
from opwire_ops.core.spec import (
    Dim,
    Known,
    Shape,
    Spec,
    agree,
    axis_of,
    scalar_in,
    size_of,
    values_in,
)
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.fields import Data, DataList, Dims, IArg, IFlag, Scalar
from opwire_ops.graph.forms import Form, Values
from opwire_ops.graph.inference import static_spec
from opwire_ops.graph.op import Example, Gradients, Op, Variadic
from opwire_ops.graph.tensors import Tensor, TensorLike, read_data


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
            parts.append(ops.Reshape(ops.Gather(seed, ops.Range(start, end), self.axis), shape))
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
    _counted_by = "num"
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

    def _infer(self, x: Spec) -> list[Spec]:
        axis = axis_of(self.axis, len(x.shape))
        if x.shape[axis] not in (self.num, None):
            raise ShapeMismatch(f"axis {self.axis} of x has size {x.shape[axis]}, expected num = {self.num}")
        return [Spec(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])] * self._output_count

    def _compute(self, x: Array) -> list[Array]:
        return [part.copy() for part in np.unstack(x, axis=self.axis)]  # a view would keep all of x in memory

    def _vjp(self, *seeds: Tensor) -> Gradients:
        return {"x": Stack(inputs=seeds, axis=self.axis)}


def _begins_with_axis(given: Values) -> Values | None:
    """A descriptor's fields, if the first of its two inputs is a constant scalar, which cannot be what is split."""
    if isinstance(given["axis"], Tensor):
        return None
    data = read_data(given["axis"])
    return None if (data.values if isinstance(data, Untyped) else data).ndim else given


def _resized(x: Spec, axis: int, size: Dim) -> Spec:
    return Spec(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


class Split(Op, name="split"):
    """`x` cut along `axis` into `num` equal parts, each as an output."""

    x: Data
    num: IArg
    axis: Scalar = 0

    _forms = [Form(inputs=["axis", "x"], convert=_begins_with_axis), Form()]
    _num_outputs = -1
    _counted_by = "num"
    examples = [Example(x=[[1, 2, 3, 4]], num=2, axis=1, results=[[[1, 2]], [[3, 4]]])]

    def _infer(self, x: Spec, axis: Spec) -> list[Spec]:
        if (given := scalar_in("axis", axis)) is None:
            return [Spec(x.dtype, [None] * len(x.shape))] * self.num
        along = axis_of(given, len(x.shape))
        if (size := x.shape[along]) and size % self.num:
            raise ShapeMismatch(f"axis {given} of x has size {size}, which num = {self.num} does not divide")
        return [_resized(x, along, size and size // self.num)] * self.num

    def _compute(self, x: Array, axis: Array) -> list[Array]:
        return [part.copy() for part in np.split(x, self.num, axis.item())]

    def _vjp(self, *seeds: Tensor) -> Gradients:
        if (axis := scalar_in("axis", spec_of(self.axis))) is None:
            raise InvalidArgument("its gradient needs an axis that is given, not computed or fed")
        return {"x": Concat(inputs=seeds, axis=axis)}


class SplitV(Op, name="split_v"):
    """`x` cut along `axis` into parts of these `sizes`, each as an output. One size may be -1: whatever is left.

    `num` is the length of `sizes`. It must be given if that is open, or if `sizes` is a stored tensor on a server.
    """

    x: Data
    sizes: Dims
    axis: IArg = 0
    num: IArg | None = None

    _forms = [Form(inputs=["x", "sizes", "axis"])]
    _num_outputs = -1
    _counted_by = "num"
    _unlike_nd4j = "ND4J has no `num` and no -1, and does not check that the sizes add up to that of the axis."
    examples = [Example(x=[1, 2, 3, 4], sizes=[1, -1], results=[[1], [2, 3, 4]])]

    def _implied(self) -> dict[str, Any]:
        if self.num is not None:
            return {}
        with within("without num"):
            count = size_of(static_spec(self.sizes).shape)
        if count is None:
            raise InvalidArgument("the length of sizes is open, so num must say how many outputs there are")
        return {"num": count}

    def _sizes(self, sizes: Spec, total: Dim) -> list[Dim]:
        """The size of each part, with the -1 worked out."""
        agree("sizes", sizes.shape or (1,), (self.num,), "for a list of num sizes")
        if (values := values_in(sizes)) is None:
            return [None] * self._output_count
        given = values.ravel().tolist()
        if given.count(-1) > 1 or min(given) < -1:
            raise InvalidArgument(f"sizes = {show(given)} may have one -1, and no other negative size")
        rest = None if total is None else total - sum(size for size in given if size != -1)
        if rest and (rest < 0 or -1 not in given):
            raise ShapeMismatch(f"sizes = {show(given)} do not add up to {total}, the size of axis {self.axis} of x")
        return [rest if size == -1 else size for size in given]

    def _infer(self, x: Spec, sizes: Spec) -> list[Spec]:
        axis = axis_of(self.axis, len(x.shape))
        return [_resized(x, axis, size) for size in self._sizes(sizes, x.shape[axis])]

    def _compute(self, x: Array, sizes: Array) -> list[Array]:
        ends = np.array(self._sizes(Known(sizes), x.shape[self.axis])).cumsum()
        return [part.copy() for part in np.split(x, ends[:-1], self.axis)]

    def _vjp(self, *seeds: Tensor) -> Gradients:
        return {"x": Concat(inputs=seeds, axis=self.axis)}


class Flatten(Variadic, Formula, name="flatten", init=False):
    """The values of all `inputs`, one tensor after another, as a vector.

    `order` is the code of a letter: 99 (c) reads each tensor by rows, and 102 (f) reads it by columns.
    """

    inputs: DataList
    order: IArg = ord("c")

    examples = [Example(inputs=[[[1, 2], [3, 4]], [5]], result=[1, 2, 3, 4, 5])]

    def _formula(self, *inputs: Tensor) -> Tensor:
        if self.order not in (ord("c"), ord("f")):
            raise InvalidArgument(f"order = {self.order}, expected 99 (by rows) or 102 (by columns)")
        return Concat(inputs=[ops.Reshape(x if self.order == ord("c") else ops.Transpose(x), [-1]) for x in inputs])


class MeshGrid(Variadic, name="meshgrid", init=False):
    """The coordinates of a grid: output `i` has the values of `inputs[i]` along axis `i`, repeated along the others.

    With `cartesian`, the first two axes change places, as with NumPy's `indexing="xy"`. Each input is read as a vector.
    """

    inputs: DataList
    cartesian: IFlag = 1

    _num_outputs = -1
    examples = [Example(inputs=[[1, 2, 3], [4, 5]], results=[[[1, 2, 3], [1, 2, 3]], [[4, 4, 4], [5, 5, 5]]])]

    @property
    def _input_axes(self) -> list[int]:
        """The axis along which each input runs, and also the input that runs along each axis."""
        count = len(self.inputs)
        return [1, 0, *range(2, count)] if self.cartesian and count > 1 else list(range(count))

    def _infer(self, *inputs: Spec) -> list[Spec]:
        return [Spec(inputs[0].dtype, [size_of(inputs[at].shape) for at in self._input_axes])] * len(inputs)

    def _compute(self, *inputs: Array) -> list[Array]:
        return list(np.meshgrid(*inputs, indexing="xy" if self.cartesian else "ij"))

    def _vjp(self, *seeds: Tensor) -> Gradients:
        parts = []
        for x, seed, axis in zip(self.inputs, seeds, self._input_axes, strict=True):
            others = [other for other in range(len(seeds)) if other != axis]
            parts.append(ops.Reshape(ops.ReduceSum(seed, others) if others else seed, ops.ShapeOf(x)))
        return {"inputs": parts}
