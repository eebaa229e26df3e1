"""Ops that cut a block out of a tensor."""

from typing import Any, TypeAlias

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import positions
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import IndexOutOfRange, InvalidArgument, ShapeMismatch
from opwire_ops.core.limits import MAX_RANK
from opwire_ops.core.spec import Dim, Known, Shape, Spec, dims_in, size_of, text, unknown_rank
from opwire_ops.graph.fields import Data, Dims, IArg
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor

# NumPy's index, with an item for each axis. A value that inference does not know yet stands in it as `_UNKNOWN`.
_Index: TypeAlias = list[Any]
_UNKNOWN: Any = object()

_MASKS = ["begin_mask", "ellipsis_mask", "end_mask", "new_axis_mask", "shrink_axis_mask"]  # in ND4J's order
_MAX_ENTRIES = 2 * MAX_RANK + 1  # one that drops each axis of x, one that makes each of the result's, and an ellipsis


class _Slicing(Op):
    """An op that gives `x[index]`, for an index of slices, integers and new axes."""

    x: Data

    def _index(self, shape: Shape, *bounds: Any) -> _Index:
        """The index into an `x` of this shape, given the specs of the op's other inputs."""
        raise NotImplementedError

    def _compute(self, x: Array, *bounds: Array | None) -> list[Array]:
        index = self._index(x.shape, *(None if each is None else Known(each) for each in bounds))
        part = x[(*index, ...)]
        return [part if part.size == x.size else part.copy()]  # a view would keep all of x in memory

    def _vjp(self, seed: Tensor) -> Gradients:
        zeros = ops.ZerosLike(ops.Reshape(self.x, [-1]))
        taken = self.replace(x=positions(self.x))
        return {"x": ops.Reshape(ops.ScatterAdd(zeros, taken, seed), ops.ShapeOf(self.x))}


class Slice(_Slicing, name="slice", tensorflow=["Slice"]):
    """The block of `x` that starts at `begin` and has the shape `size`. A size of -1 takes the rest of its axis."""

    begin: Dims
    size: Dims

    _forms = [Form(), Form(inputs=["x"], i_args=["*begin", "*size"])]
    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], begin=[0, 1], size=[1, -1], result=[[2, 3]])]

    def _block(self, shape: Shape, begin: Spec, size: Spec) -> list[tuple[Dim, Dim]]:
        """The start and the size on each axis."""
        starts, counts = _per_axis("begin", begin, shape), _per_axis("size", size, shape)
        block = []
        for axis, (length, start, count) in enumerate(zip(shape, starts, counts, strict=True)):
            if start is not None and start < 0:
                raise IndexOutOfRange(f"begin[{axis}] = {start} is negative, expected 0 or more")
            if count is not None and count < -1:
                raise InvalidArgument(f"size[{axis}] = {count}, expected 0 or more, or -1 for the rest of the axis")
            if length is not None and (start or 0) + max(count or 0, 0) > length:
                asked = f"begin = {text(starts)} with size = {text(counts)}"
                raise IndexOutOfRange(f"{asked} passes the end of axis {axis} of x, which has size {length}")
            rest = None if length is None or start is None else length - start
            block.append((start, rest if count == -1 else count))
        return block

    def _infer(self, x: Spec, begin: Spec, size: Spec) -> list[Spec]:
        return [Spec(x.dtype, [count for _, count in self._block(x.shape, begin, size)])]

    def _index(self, shape: Shape, begin: Spec, size: Spec) -> _Index:
        return [slice(start, (start or 0) + (count or 0)) for start, count in self._block(shape, begin, size)]


def _per_axis(name: str, spec: Spec, shape: Shape) -> Shape:
    values = (None,) * len(shape) if spec.shape == (None,) else dims_in(name, spec)
    if len(values) != len(shape):
        raise ShapeMismatch(f"{name} has {len(values)} value(s), expected one for each axis of x {text(shape)}")
    return values


class StridedSlice(_Slicing, name="strided_slice", synonyms=["stridedslice"], tensorflow=["StridedSlice"]):
    """`x[begin[0]:end[0]:strides[0], begin[1]:end[1]:strides[1], ...]`, as in NumPy. Strides are 1 by default.

    Bit i of a mask changes entry i of that index. `begin_mask` and `end_mask` leave out its begin and its end.
    `ellipsis_mask` makes it `...`, `new_axis_mask` makes it a new axis, and `shrink_axis_mask` makes it the integer
    `begin[i]`, which drops the axis; of these three, the first that is set wins.
    """

    begin: Dims
    end: Dims
    strides: Dims | None = None
    begin_mask: IArg = 0
    ellipsis_mask: IArg = 0
    end_mask: IArg = 0
    new_axis_mask: IArg = 0
    shrink_axis_mask: IArg = 0

    _forms = [Form(), Form(inputs=["x"], i_args=[*_MASKS, "*begin", "*end", "*strides"])]
    _unlike_nd4j = (
        "A begin or an end beyond the axis is clipped, where ND4J refuses some. Negative strides, empty results and "
        "entries after an ellipsis or a new axis follow NumPy, where ND4J can give other values or shapes."
    )
    examples = [
        Example(x=[[1, 2, 3], [4, 5, 6]], begin=[0, 0], end=[2, 3], strides=[1, 2], result=[[1, 3], [4, 6]]),
        Example(x=[[1, 2], [3, 4]], begin=[-1], end=[0], shrink_axis_mask=1, result=[3, 4]),
    ]

    def _index(self, shape: Shape, begin: Spec, end: Spec, strides: Spec | None = None) -> _Index:
        entries = _entries(begin=begin, end=end, strides=strides)
        index = [self._item(at, *entry) for at, entry in enumerate(entries)]
        if index.count(...) > 1:
            raise InvalidArgument(f"ellipsis_mask = {self.ellipsis_mask} has more than one bit set")
        if (used := len(index) - index.count(None) - index.count(...)) > len(shape):
            raise ShapeMismatch(f"the index is for {used} axes, but x has shape {text(shape)}")
        at = index.index(...) if ... in index else len(index)
        index[at : at + 1] = [slice(None)] * (len(shape) - used)
        return index

    def _item(self, at: int, begin: Any, end: Any, stride: Any) -> Any:
        """What the masks make of one entry."""
        if self.ellipsis_mask >> at & 1:
            return ...
        if self.new_axis_mask >> at & 1:
            return None
        if stride == 0:
            raise InvalidArgument(f"strides[{at}] is 0, expected a step forward or back")
        if self.shrink_axis_mask >> at & 1:
            return begin
        return slice(None if self.begin_mask >> at & 1 else begin, None if self.end_mask >> at & 1 else end, stride)

    def _infer(self, x: Spec, begin: Spec, end: Spec, strides: Spec | None = None) -> list[Spec]:
        shape: list[Dim] = []
        axes = enumerate(x.shape)
        for item in self._index(x.shape, begin, end, strides):
            if item is None:
                shape.append(1)
                continue
            axis, length = next(axes)
            if isinstance(item, slice):
                unknown = length is None or _UNKNOWN in (item.start, item.stop, item.step)
                shape.append(None if unknown else len(range(length or 0)[item]))
            elif length is not None and item is not _UNKNOWN and not -length <= item < length:
                raise IndexOutOfRange(f"index {item} is out of range for axis {axis} of x, which has size {length}")
        return [Spec(x.dtype, shape)]


def _entries(**bounds: Spec | None) -> list[tuple[Any, ...]]:
    """The begin, end and stride of each entry of a strided slice's index."""
    given = {name: spec for name, spec in bounds.items() if spec is not None}
    counts = {size_of(spec.shape) for spec in given.values()} - {None}
    if len(counts) > 1 or any(len(spec.shape) > 1 for spec in given.values()):
        shapes = ", ".join(f"{name} has shape {text(spec.shape)}" for name, spec in given.items())
        raise ShapeMismatch(f"{shapes}; expected lists of one length")
    if (count := next(iter(counts), None)) is None:
        raise unknown_rank("the length of begin")
    if count > _MAX_ENTRIES:
        raise InvalidArgument(f"begin has {count} values, expected at most {_MAX_ENTRIES}")

    def values(spec: Spec | None) -> list[Any]:
        if not isinstance(spec, Known):
            return [1 if spec is None else _UNKNOWN] * count
        return [_UNKNOWN if value is None else value for value in spec.values.ravel().tolist()]

    return list(zip(*map(values, bounds.values()), strict=True))
