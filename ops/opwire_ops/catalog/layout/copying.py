"""Ops that repeat, pad or reorder the values of one tensor along its axes."""

from collections import Counter
from typing import Any, ClassVar

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import positions, rank_of
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch, TooLarge
from opwire_ops.core.spec import (
    Dim,
    Known,
    Spec,
    agree,
    axes_of,
    axis_of,
    concrete,
    require_each,
    scalar_in,
    shape_in,
    text,
    values_in,
)
from opwire_ops.graph.fields import Axes, Data, Dims, IArg, IFlag, Index, SizingIndex
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor, TensorLike

_CONSTANT, _REFLECT, _SYMMETRIC = range(3)  # the modes of `pad`


class _Copying(Op):
    """An op whose result holds copies of the values of `x`. The gradient of a value is the sum of its copies'."""

    x: Data

    def _copies(self, shape: tuple[int, ...], *inputs: Any) -> Array:
        """The result, which has this shape and is not empty."""
        raise NotImplementedError

    def _compute(self, x: Array, *rest: Array | None) -> list[Array]:
        (result,) = self._infer(*(None if each is None else Known(each) for each in (x, *rest)))
        shape = concrete(result.shape)
        return [np.empty(shape, x.dtype) if 0 in shape else self._copies(shape, x, *rest)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": _sum_of_copies(self.x, self.replace(x=positions(self.x)), seed)}


def _sum_of_copies(x: TensorLike, sources: Tensor, seed: Tensor) -> Tensor:
    """The gradient of `x`, given the position in it from which each value of a result comes."""
    sums = ops.UnsortedSegmentSum(ops.Reshape(seed, [-1]), ops.Reshape(sources, [-1]), ops.Size(x))
    return ops.Reshape(sums, ops.ShapeOf(x))


class Tile(_Copying, name="tile", onnx=["Tile"], tensorflow=["Tile"]):
    """The whole of `x`, repeated `multiples[i]` times along each axis `i`."""

    multiples: Dims

    _forms = [Form(i_args=["*multiples"], defaults={"multiples": ()})]
    _unlike_nd4j = "A multiple may be 0."
    examples = [Example(x=[[1, 2]], multiples=[2, 2], result=[[1, 2, 1, 2], [1, 2, 1, 2]])]

    def _infer(self, x: Spec, multiples: Spec) -> list[Spec]:
        counts = shape_in("multiples", multiples)
        if len(counts) != len(x.shape):
            raise ShapeMismatch(f"multiples = {text(counts)} must have a count for each axis of x, {text(x.shape)}")
        return [Spec(x.dtype, map(_times, x.shape, counts))]

    def _copies(self, shape: tuple[int, ...], x: Array, multiples: Array) -> Array:
        # The result has each axis as two, the tile and the place in it. `x` broadcasts along the first of each pair.
        result = np.empty([size for pair in zip(multiples.flat, x.shape, strict=True) for size in pair], x.dtype)
        result[...] = x.reshape([size for own in x.shape for size in (1, own)])
        return result.reshape(shape)


def _times(size: Dim, count: Dim) -> Dim:
    return None if size is None or count is None else size * count


class Repeat(_Copying, name="repeat"):
    """Each slice of `x` along `axis`, several times in a row. `repeats` is one count, or a count for each slice."""

    repeats: SizingIndex
    axis: IArg = 0

    _forms = [Form(), Form(inputs=["x"], i_args=["*repeats", "axis"])]
    _unlike_nd4j = "ND4J takes `repeats` only in iArgs."
    examples = [Example(x=[1, 2, 3], repeats=[2, 0, 1], result=[1, 1, 3])]

    def _infer(self, x: Spec, repeats: Spec) -> list[Spec]:
        axis = axis_of(self.axis, len(x.shape))
        if repeats.shape not in ((), (1,)):
            agree("repeats", repeats.shape, (x.shape[axis],), f"like axis {self.axis} of x, or a single count")
        total = None
        if (counts := values_in(repeats)) is not None:
            require_each("repeats", counts, counts >= 0, "0 or more")
            if counts.sum(dtype=np.float64) >= 2**62:
                raise TooLarge("repeats add up to more values than any memory holds (max_memory_bytes)")
            total = _times(x.shape[axis], counts.item()) if counts.size == 1 else int(counts.sum())
        return [Spec(x.dtype, (*x.shape[:axis], total, *x.shape[axis + 1 :]))]

    def _copies(self, shape: tuple[int, ...], x: Array, repeats: Array) -> Array:
        return x.repeat(repeats.astype(np.intp, copy=False), self.axis)

    def _scratch(self, size: int, x: Array, repeats: Array) -> int:
        return 16 * repeats.size + (0 if x.flags.behaved else x.nbytes)  # NumPy copies what it could not write


class _Padding(_Copying):
    """`x` with more values before and after it on each axis. `paddings` has a row of those two counts for each."""

    paddings: SizingIndex

    _least_rank: ClassVar[int] = 0  # a lower rank is raised to this

    @property
    def _mode(self) -> int:
        raise NotImplementedError

    def _infer(self, x: Spec, paddings: Spec, value: Spec | None = None) -> list[Spec]:
        if self._mode not in (_CONSTANT, _REFLECT, _SYMMETRIC):
            raise InvalidArgument(f"mode = {self._mode}, expected 0 (constant), 1 (reflect) or 2 (symmetric)")
        if value is not None:
            scalar_in("value", value)
        shape = x.shape or (1,) * self._least_rank
        is_flat = len(shape) <= 1 and len(paddings.shape) == 1
        agree("paddings", paddings.shape, (2 * len(shape),) if is_flat else (len(shape), 2), "for the axes of x")
        if (counts := values_in(paddings)) is None:
            return [Spec(x.dtype, [None] * len(shape))]
        require_each("paddings", counts, counts >= 0, "0 or more")
        padded = []
        for axis, (size, pair) in enumerate(zip(shape, counts.reshape(-1, 2).tolist(), strict=True)):
            if size is not None and self._mode != _CONSTANT:
                most = max(size - (self._mode == _REFLECT), 0)
                if max(pair) > most:
                    raise InvalidArgument(f"paddings[{axis}] = {pair}, but axis {axis} of x has {most} to mirror")
            padded.append(None if size is None else size + sum(pair))
        return [Spec(x.dtype, padded)]

    def _copies(self, shape: tuple[int, ...], x: Array, paddings: Array, value: Array | None = None) -> Array:
        if not shape:
            return x
        x, pairs = np.atleast_1d(x), paddings.reshape(-1, 2).tolist()
        if self._mode != _CONSTANT:
            return np.pad(x, pairs, "reflect") if self._mode == _REFLECT else np.pad(x, pairs, "symmetric")
        result = np.zeros(shape, x.dtype) if value is None else np.full(shape, value, x.dtype)
        result[tuple(slice(before, before + size) for (before, _), size in zip(pairs, x.shape, strict=True))] = x
        return result

    def _scratch(self, size: int, x: Array, *_: Array | None) -> int:
        return 0 if self._mode == _CONSTANT else size * x.itemsize // 2  # NumPy copies a border before it writes it


class Pad(_Padding, name="pad", tensorflow=["Pad", "PadV2"]):
    """`x` with `paddings[i][0]` more values before it on each axis `i`, and `paddings[i][1]` after it.

    In `mode` 0 the new values are `value`, or else zeros. In mode 1 (reflect) they mirror `x` without its edge, and
    in mode 2 (symmetric) with its edge. A mirror image cannot be longer than what it mirrors.
    """

    value: Data | None = None
    mode: IArg = _CONSTANT

    _forms = [Form(t_args=["value"])]
    _unlike_nd4j = "For integer data, a `value` that the dtype cannot hold is refused; ND4J casts it."
    examples = [
        Example(x=[[1, 2]], paddings=[[0, 1], [1, 0]], value=9, result=[[9, 1, 2], [9, 9, 9]]),
        Example(x=[[1, 2, 3]], paddings=[[0, 0], [2, 1]], mode=1, result=[[3, 2, 1, 2, 3, 2]]),
    ]

    @property
    def _mode(self) -> int:
        return self.mode

    def _vjp(self, seed: Tensor) -> Gradients:
        gradients: Gradients = {}
        if self.mode == _CONSTANT:
            begin = ops.Gather(ops.Reshape(self.paddings, [rank_of(self.x), 2]), 0, axis=1)
            gradients["x"] = ops.Slice(seed, begin, ops.ShapeOf(self.x))
        else:
            gradients["x"] = _sum_of_copies(self.x, Pad(positions(self.x), self.paddings, mode=self.mode), seed)
        if self.value is not None:
            is_value = Pad(ops.ZerosLike(self.x, "bool"), self.paddings, True, self.mode)
            gradients["value"] = ops.SumTo(ops.Select(is_value, seed, 0), ops.ShapeOf(self.value))
        return gradients


class MirrorPad(_Padding, name="mirror_pad"):
    """`x` padded with its mirror image, as by `pad`. The image has the edge of `x` only if `symmetric` is on.

    A scalar counts as a vector of one value.
    """

    symmetric: IFlag = 0

    _least_rank = 1
    examples = [Example(x=[1, 2, 3], paddings=[[2, 1]], symmetric=1, result=[2, 1, 1, 2, 3, 3])]

    @property
    def _mode(self) -> int:
        return _SYMMETRIC if self.symmetric else _REFLECT


class Reverse(Op, name="reverse", synonyms=["reverse_v2"], tensorflow=["ReverseV2"]):
    """`x` with its values in the opposite order along each of `axes`. An empty list of axes reverses nothing."""

    x: Data
    axes: Axes

    _forms = [Form(inputs=["x", "axes"])]
    _unlike_nd4j = "An axis that is named twice is refused; ND4J reverses it once."
    examples = [Example(x=[[1, 2], [3, 4]], axes=[1], result=[[2, 1], [4, 3]])]

    def _infer(self, x: Spec) -> list[Spec]:
        axes_of(self.axes, len(x.shape))
        return [Spec(x.dtype, x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        return [np.flip(x, axes_of(self.axes, x.ndim))]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": Reverse(seed, self.axes)}


class ReverseSequence(Op, name="reverse_sequence"):
    """`x` with the first `lengths[i]` values along `seq_axis` reversed, in each slice `i` along `batch_axis`."""

    x: Data
    lengths: Index
    seq_axis: IArg = 1
    batch_axis: IArg = 0

    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], lengths=[2, 3], result=[[2, 1, 3], [6, 5, 4]])]

    def _infer(self, x: Spec, lengths: Spec) -> list[Spec]:
        batch_axis, _ = axes_of([self.batch_axis, self.seq_axis], len(x.shape))
        agree("lengths", lengths.shape, (x.shape[batch_axis],), f"like axis {self.batch_axis} of x")
        return [Spec(x.dtype, x.shape)]

    def _compute(self, x: Array, lengths: Array) -> list[Array]:
        axes, size = (self.batch_axis, self.seq_axis), x.shape[self.seq_axis]
        require_each("lengths", lengths, (lengths >= 0) & (lengths <= size), f"0 to {size}")
        if not x.size:
            return [x]
        steps = np.arange(size)
        sources = lengths.astype(np.intp)[:, None] - 1 - steps
        np.copyto(sources, steps, where=sources < 0)
        picked = np.moveaxis(x, axes, (0, 1))[np.arange(len(lengths))[:, None], sources]
        return [np.moveaxis(picked, (0, 1), axes)]

    def _scratch(self, size: int, x: Array, lengths: Array) -> int:
        return size and x.nbytes + 24 * lengths.size * x.shape[self.seq_axis]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ReverseSequence(seed, self.lengths, self.seq_axis, self.batch_axis)}


class Roll(_Copying, name="roll", tensorflow=["Roll"]):
    """`x` moved forward by `shifts` along `axes`. Values that pass the end come back at the start.

    `shifts` is one number, or a number for each of `axes`. With no axes, `x` is rolled as if it were flat.
    """

    shifts: Index
    axes: Axes = ()

    _forms = [Form(inputs=["x", "shifts", "axes"]), Form(inputs=["x"], i_args=["shifts", "*axes"])]
    _unlike_nd4j = "A shift wraps by the size of its own axis. ND4J wraps `shifts[i]` by that of axis `i`."
    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], shifts=1, axes=[1], result=[[3, 1, 2], [6, 4, 5]])]

    def _own_axes(self, rank: int) -> list[int]:
        return [axis_of(axis, rank) for axis in np.ravel(self.axes).tolist()]

    def _infer(self, x: Spec, shifts: Spec) -> list[Spec]:
        count = len(self._own_axes(len(x.shape))) or 1
        if shifts.shape not in ((), (1,)):
            agree("shifts", shifts.shape, (count,), "like axes, or a single shift")
        return [Spec(x.dtype, x.shape)]

    def _copies(self, shape: tuple[int, ...], x: Array, shifts: Array) -> Array:
        if not (axes := self._own_axes(x.ndim)):
            x, axes = x.ravel(), [0]
        totals = Counter[int]()
        for axis, shift in zip(axes, np.broadcast_to(shifts, len(axes)).tolist(), strict=True):
            totals[axis] += shift
        for axis, shift in totals.items():  # given n axes at once, NumPy would make 2^n copies in Python
            check_deadline()
            x = np.roll(x, shift % x.shape[axis], axis)
        return x.reshape(shape)

    def _scratch(self, size: int, x: Array, shifts: Array) -> int:
        return x.nbytes if np.size(self.axes) > 1 else 0

    def _vjp(self, seed: Tensor) -> Gradients:
        every = range(rank_of(self.x))  # a roll of the reversed tensor goes backward, even if `shifts` is unsigned
        return {"x": Reverse(Roll(Reverse(seed, every), self.shifts, self.axes), every)}
