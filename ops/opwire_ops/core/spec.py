"""What is known of a tensor without its data, and the arithmetic of shapes with unknown dimensions."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, OpwireError, ShapeMismatch, show
from opwire_ops.core.limits import MAX_RANK

Dim: TypeAlias = int | None
Shape: TypeAlias = tuple[Dim, ...]


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Spec:
    """A tensor's dtype and shape.

    Args:
        dtype: The dtype, as one of opwire's or ND4J's names or as a NumPy dtype. It is kept as opwire's name.
        shape: The size of each axis, or None where the size is not known yet. It is kept as a tuple.

    Raises:
        InvalidArgument: The dtype's name is unknown, a size is not a whole number from 0 up, or the rank is over 32.
        DtypeMismatch: The NumPy dtype is not one of opwire's.
    """

    dtype: str
    shape: Shape

    def __init__(self, dtype: DTypeLike, shape: Iterable[SupportsIndex | None]) -> None:
        object.__setattr__(self, "dtype", dtypes.parse(dtype))
        object.__setattr__(self, "shape", parse_shape(shape))

    def __repr__(self) -> str:
        return f'Spec("{self.dtype}", {self.shape})'


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Known(Spec):
    """The spec of a tensor whose values inference may read. In a `shape_of` result, an unknown size is `None`."""

    values: Array = field(compare=False)

    def __init__(self, values: Array, dtype: str | None = None) -> None:
        object.__setattr__(self, "dtype", dtype or dtypes.name_of(values.dtype))
        object.__setattr__(self, "shape", values.shape if values.ndim <= MAX_RANK else parse_shape(values.shape))
        object.__setattr__(self, "values", values)


def parse_shape(shape: Any) -> Shape:
    try:
        dims = tuple([dim if type(dim) is int and 0 <= dim < 2**63 else _dimension(dim) for dim in shape])
    except TypeError:
        raise InvalidArgument(f"a shape is a list of whole numbers, got {show(shape)}") from None
    if len(dims) > MAX_RANK:
        raise InvalidArgument(f"rank {len(dims)} is over the limit of {MAX_RANK}")
    return dims


def _dimension(dim: Any) -> Dim:
    if dim is None:
        return None
    if isinstance(dim, bool):
        raise TypeError
    size = int(dim) if isinstance(dim, float) and dim.is_integer() else operator.index(dim)
    if not 0 <= size < 2**63:
        raise InvalidArgument(
            f"a dimension is a size from 0 to 2^63 - 1, got {show(size)}; an open one is None or null"
        )
    return size


def size_of(shape: Shape) -> int | None:
    """The number of elements, or None if any dimension is unknown."""
    return None if None in shape else math.prod(shape)  # type: ignore[arg-type]


def bytes_of(spec: Spec) -> int | None:
    size = size_of(spec.shape)
    return None if size is None else size * dtypes.NUMPY[spec.dtype].itemsize


def concrete(shape: Shape) -> tuple[int, ...]:
    """A shape whose every dimension is known, as a tuple that NumPy takes."""
    dims = tuple(dim for dim in shape if dim is not None)
    assert len(dims) == len(shape)
    # NumPy multiplies the other dimensions of an empty array too, and by up to 8 bytes when we widen it.
    if 0 in dims and math.prod(filter(None, dims)) >= 2**60:
        raise InvalidArgument(f"shape {text(dims)} is empty, but its other dimensions multiply past 2^60")
    return dims


def text(shape: Sequence[Dim]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def could_agree(first: Shape, second: Shape) -> bool:
    """Whether two shapes have one rank, and the same size on each axis where both are known."""
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in zip(first, second, strict=True))


def agree(name: str, shape: Shape, expected: Shape, reason: str) -> Shape:
    """Check that two shapes can be equal, and return the shape that has the known sizes of both."""
    if shape == expected:
        return shape
    if not could_agree(shape, expected):
        raise ShapeMismatch(f"{name} has shape {text(shape)}, expected {text(expected)} {reason}")
    return tuple(b if a is None else a for a, b in zip(shape, expected, strict=True))


def broadcast(**shapes: Shape) -> Shape:
    """NumPy's broadcasting. An unknown dimension is either 1 or the known size that it meets."""
    if len(distinct := set(shapes.values()) - {()}) < 2:
        return distinct.pop() if distinct else ()
    result: list[Dim] = []
    for axis in range(-max(map(len, shapes.values())), 0):
        sizes = {shape[axis] for shape in shapes.values() if len(shape) >= -axis} - {1}
        if len(known := sizes - {None}) > 1:
            listed = " and ".join(f"{name} of shape {text(shape)}" for name, shape in shapes.items())
            raise ShapeMismatch(f"{listed} do not broadcast together")
        result.append(next(iter(known or sizes), 1))
    return tuple(result)


def require_broadcast(name: str, shape: Shape, target_name: str, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(a not in (1, None, b) and b is not None for a, b in pairs):
        raise ShapeMismatch(f"{name} {text(shape)} does not broadcast to {target_name} {text(target)}")


def require_rank(name: str, spec: Spec, least: int) -> None:
    if len(spec.shape) < least:
        raise ShapeMismatch(f"{name} has shape {text(spec.shape)}, expected rank {least} or more")


def require_each(
    name: str, values: Array, valid: Array, expected: str, error: type[OpwireError] = InvalidArgument
) -> None:
    """Raise for the first of `values` that is not `valid`, and say where it is."""
    if not valid.all():
        where = tuple(map(int, np.unravel_index(valid.argmin(), valid.shape)))
        raise error(f"{name}{list(where) if where else ''} = {values[where]}, expected {expected}")


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidArgument(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: int | Sequence[int], rank: int) -> tuple[int, ...]:
    positive = tuple(axis_of(axis, rank) for axis in ([axes] if isinstance(axes, int) else axes))
    if len(set(positive)) < len(positive):
        raise InvalidArgument(f"axes {text(positive)} name an axis twice")
    return positive


def unknown_rank(cause: str) -> InvalidArgument:
    return InvalidArgument(f"{cause} must be known, because it sets the rank of the result")


def scalar_in(name: str, spec: Spec) -> Any:
    """The one number that an input holds, or None if it is not known yet."""
    if spec.shape not in ((), (1,), (None,)):
        raise ShapeMismatch(f"{name} has shape {text(spec.shape)}, expected a scalar")
    return spec.values.item() if isinstance(spec, Known) else None


def values_in(spec: Spec) -> Array | None:
    """The values that an input holds, or None if any of them is not known yet."""
    return spec.values if isinstance(spec, Known) and spec.values.dtype != object else None


def count_in(name: str, spec: Spec) -> Dim:
    count: Dim = scalar_in(name, spec)
    if count is not None and count < 0:
        raise InvalidArgument(f"{name} = {count} is negative, expected 0 or more")
    return count


def dims_in(name: str, spec: Spec) -> Shape:
    """The dimensions that an input holds as its values, each None if it is not known yet."""
    if len(spec.shape) > 1:
        raise ShapeMismatch(f"{name} has shape {text(spec.shape)}, expected a list of dimensions")
    if (rank := size_of(spec.shape)) is None:
        raise unknown_rank(f"the length of {name}")
    if rank > MAX_RANK:
        raise InvalidArgument(f"{name} has {rank} dimensions, over the rank limit of {MAX_RANK}")
    return tuple(spec.values.ravel().tolist()) if isinstance(spec, Known) else (None,) * rank


def shape_in(name: str, spec: Spec) -> Shape:
    dims = dims_in(name, spec)
    if any(dim is not None and dim < 0 for dim in dims):
        raise InvalidArgument(f"{name} = {text(dims)} has a negative dimension")
    return dims
