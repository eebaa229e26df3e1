"""`x[index]`, as NumPy reads it. One strided slice takes the integers and slices, and then a gather takes the array."""

import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, ShapeMismatch, show
from opwire_ops.core.spec import Spec, text
from opwire_ops.core.untyped import Untyped
from opwire_ops.expressions.members import as_vector
from opwire_ops.expressions.rules import needed_spec, rule
from opwire_ops.graph.op import STEM, Op
from opwire_ops.graph.tensors import Tensor, TensorLike, read_data

_ITEMS = "integers, slices, ..., None, and one array of integers or bools"
_WHOLE = slice(None)


@dataclass(frozen=True, eq=False)
class _Array:
    """An index's array: of positions along one axis, or a mask of bools over as many axes as it has."""

    tensor: TensorLike
    rank: int
    is_mask: bool

    @property
    def stand_ins(self) -> list[slice | None]:
        """The items that leave its axes whole. A scalar mask keeps or drops a new axis."""
        if not self.is_mask:
            return [_WHOLE]
        return [_WHOLE] * self.rank if self.rank else [None]


@rule
def subscript(x: Tensor, index: Any) -> Op:
    items = [_parsed(item) for item in (index if isinstance(index, tuple) else [index])]
    if sum(item is ... for item in items) > 1:
        raise InvalidArgument("an index can have only one ...")
    places = [at for at, item in enumerate(items) if isinstance(item, _Array)]
    if len(places) > 1:
        raise InvalidArgument(f"an index can have one array, got {len(places)}: use GatherNd, or index in two steps")
    return _gathered(x, items, places[0]) if places else _sliced(x, items)


def _parsed(item: Any) -> Any:
    """An item of an index as None, `...`, a slice, an `_Array`, or an integer, which may be a scalar tensor."""
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        return slice(*(None if bound is None else _integer(bound) for bound in (item.start, item.stop, item.step)))
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return _integer(item)
    spec = needed_spec(item) if isinstance(item, Tensor) else _spec_of_data(item)
    if spec.dtype in dtypes.FLOATS:
        raise InvalidArgument(f"an index holds {_ITEMS}, got {spec.dtype} of shape {text(spec.shape)}")
    return _Array(item, len(spec.shape), spec.dtype == "bool") if spec.shape or spec.dtype == "bool" else _integer(item)


def _spec_of_data(item: Any) -> Spec:
    try:
        data = read_data(item)
    except DtypeMismatch:
        raise InvalidArgument(f"an index holds {_ITEMS}, got {show(item)}") from None
    if isinstance(data, Untyped):
        return Spec(data.written or "int64", data.values.shape)
    return Spec(data.dtype, data.shape)


def _integer(value: Any) -> int | Tensor:
    if isinstance(value, Tensor):
        return value
    try:
        return max(-(2**63), min(operator.index(value), 2**63 - 1))  # no axis is longer
    except TypeError:
        raise InvalidArgument(f"a slice's bounds are integers, scalar tensors or None, got {show(value)}") from None


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | Tensor)


def _sliced(x: Tensor, items: Sequence[Any]) -> Op:
    """`x[*items]`, for an index without an array."""
    parts = [item if isinstance(item, slice) else slice(item, 0) if _is_integer(item) else _WHOLE for item in items]

    def bits(has: Callable[[Any], bool]) -> int:
        return sum(has(item) << at for at, item in enumerate(items))

    return ops.StridedSlice(
        x,
        as_vector([0 if part.start is None else part.start for part in parts]),
        as_vector([0 if part.stop is None else part.stop for part in parts]),
        as_vector([1 if part.step is None else part.step for part in parts]),
        begin_mask=bits(lambda item: isinstance(item, slice) and item.start is None),
        ellipsis_mask=bits(lambda item: item is ...),
        end_mask=bits(lambda item: isinstance(item, slice) and item.stop is None),
        new_axis_mask=bits(lambda item: item is None),
        shrink_axis_mask=bits(_is_integer),
    )


def _gathered(x: Tensor, items: Sequence[Any], at: int) -> Op:
    """`x[*items]`, where `items[at]` is an array."""
    array: _Array = items[at]
    before, after = items[:at], [*array.stand_ins, *items[at + 1 :]]
    basic = [*before, *after]
    if not all(item is ... or item == _WHOLE for item in basic):
        x = _sliced(x, basic)
    elif (used := basic.count(_WHOLE)) > 1 and used > len(shape := needed_spec(x).shape):
        raise ShapeMismatch(f"the index is for {used} axes, but x has shape {text(shape)}")

    # The array's first axis in what is left, counted from the side that has no ellipsis.
    axis = -_kept_axes(after) if ... in before else _kept_axes(before)
    # Beside an array, NumPy reads integers as arrays. If other items part them, the array's axes come first.
    advanced = [place for place, item in enumerate(items) if place == at or _is_integer(item)]
    comes_first = advanced[-1] - advanced[0] >= len(advanced)
    if not (array.is_mask or comes_first):
        return ops.Gather(x, array.tensor, axis)

    axis += len(needed_spec(x).shape) if axis < 0 else 0
    x = _moved(x, axis, len(array.stand_ins), 0)
    if not array.is_mask:
        return ops.Gather(x, array.tensor)
    rows = ops.GatherNd(x, ops.Where(_fitted_mask(array, x)))
    return rows if comes_first else _moved(rows, 0, 1, axis)


def _kept_axes(items: Sequence[Any]) -> int:
    return sum(not _is_integer(item) for item in items)


def _moved(x: Any, start: int, count: int, to: int) -> Any:
    """`x`, with the `count` axes from `start` on moved so that they begin at `to`."""
    if start == to:
        return x
    rank = len(needed_spec(x).shape)
    others = [*range(start), *range(start + count, rank)]
    return ops.Permute(x, [*others[:to], *range(start, start + count), *others[to:]])


def _fitted_mask(mask: _Array, x: Tensor) -> Tensor:
    """The mask, through ops that fail unless it has the shape of the first axes of `x`."""
    shape = ops.Slice(ops.ShapeOf(x), [0], [len(mask.stand_ins)])
    before = STEM.set("mask_fits_axes")  # the name that an error gives to these nodes
    try:
        # To broadcast, each size must be equal or 1. To reshape, the number of values must be equal.
        return ops.Reshape(mask.tensor, ops.ShapeOf(ops.BroadcastTo(mask.tensor, shape)))
    finally:
        STEM.reset(before)
