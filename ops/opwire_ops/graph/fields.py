"""The annotations of an op's fields. Each gives the field's role: its dtype rule and its place on the wire.

A field that may be left out altogether is written as in `weights: Number | None = None`.
"""

import math
import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opwire_ops.core import dtypes
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.core.limits import MAX_INPUTS, MAX_RANK
from opwire_ops.graph.tensors import TensorLike, actual

ArgumentKind: TypeAlias = Literal["i_args", "t_args", "b_args", "d_args", "s_args"]
ARGUMENT_KINDS: tuple[ArgumentKind, ...] = ("i_args", "t_args", "b_args", "d_args", "s_args")
REQUIRED: Any = object()

_MAX_TEXT = 1024  # characters of a string argument
_INTEGRAL = (int, numbers.Integral)  # `int` comes first, since the abstract class is slow to ask


@dataclass(frozen=True)
class Input:
    """The role of a field that holds a tensor."""

    kind: str
    dtypes: tuple[str, ...]
    shared: bool = False  # it has one dtype with the op's other shared inputs
    many: bool = False  # one or more tensors
    spec_only: bool = False  # the op reads its dtype and shape alone, so it need not be computed
    sets_shape: bool = False  # inference reads its values
    inline: bool = False  # a plain integer travels as an iArg instead
    stops_gradient: bool = False

    @property
    def carries_gradient(self) -> bool:
        return not (self.spec_only or self.stops_gradient) and "float64" in self.dtypes

    @property
    def dtype_words(self) -> str:
        return dtypes.GROUPS.get(self.dtypes) or " or ".join(self.dtypes)

    def parse(self, value: Any) -> Any:
        if self.many:
            if not isinstance(value, list | tuple) or not 1 <= len(value) <= MAX_INPUTS:
                got = len(value) if isinstance(value, list | tuple) else show(value)
                raise InvalidArgument(f"expected a list of 1 to {MAX_INPUTS} tensors, got {got}")
            return tuple(map(actual, value))
        if self.inline and (value is None or isinstance(value, (int, str, numbers.Number))):
            return integer(value)
        return actual(value)


@dataclass(frozen=True)
class Argument:
    """The role of a field that holds a plain value, which travels in one of a descriptor's five lists."""

    kind: ArgumentKind
    parse: Callable[[Any], Any]
    many: bool = False  # it takes the rest of its list
    switch: bool = False  # it is only ever on or off


@dataclass(frozen=True)
class Field:
    """One field of an op class: its name, its role as a tensor or an argument, and its default."""

    name: str
    role: Input | Argument
    default: Any = REQUIRED

    @property
    def inline(self) -> bool:
        return isinstance(self.role, Input) and self.role.inline

    def travels_in(self, place: str) -> bool:
        """Whether the field's role puts it in this list of a descriptor. An op's forms may put it in others."""
        if isinstance(self.role, Input):
            return place == "inputs" or (self.role.inline and place == "i_args")
        return self.role.kind == place


def integer(value: Any) -> int:
    whole = isinstance(value, _INTEGRAL) or (isinstance(value, float | np.floating) and value.is_integer())
    if not whole or isinstance(value, bool) or not -(2**63) <= int(value) < 2**63:
        raise InvalidArgument(f"expected a 64-bit integer, got {show(value)}")
    return int(value)


def _integers(value: Any, most: int = MAX_INPUTS, noun: str = "integers") -> tuple[int, ...]:
    listed = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(listed, list | tuple | range):
        return (integer(listed),)
    if len(listed) > most:
        raise InvalidArgument(f"expected at most {most} {noun}, got {len(listed)}")
    return tuple(map(integer, listed))


def _axes(value: Any) -> tuple[int, ...]:
    return _integers(value, MAX_RANK, "axes")


def _text(value: Any) -> str:
    if not isinstance(value, str) or len(value) > _MAX_TEXT or not value.isprintable():
        raise InvalidArgument(f"expected printable text of at most {_MAX_TEXT} characters, got {show(value)}")
    return value


def _number(value: Any) -> float:
    with suppress(OverflowError):  # an integer that no float holds
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
            return float(value)
    raise InvalidArgument(f"expected a finite number, got {show(value)}")


def _flag(value: Any) -> bool:
    if not isinstance(value, (*_INTEGRAL, np.bool_)) or value not in (0, 1):
        raise InvalidArgument(f"expected true or false, got {show(value)}")
    return bool(value)


_DATA = Input("data", dtypes.ALL, shared=True)
_NUMBER = Input("data", dtypes.NUMBERS, shared=True)

# Inputs whose dtypes must agree within an op.
Data: TypeAlias = Annotated[TensorLike, _DATA]
Number: TypeAlias = Annotated[TensorLike, _NUMBER]
Float: TypeAlias = Annotated[TensorLike, Input("data", dtypes.FLOATS, shared=True)]
Bits: TypeAlias = Annotated[TensorLike, Input("data", dtypes.INTEGERS, shared=True)]
Detached: TypeAlias = Annotated[TensorLike, replace(_DATA, stops_gradient=True)]
Bound: TypeAlias = Annotated[TensorLike, replace(_NUMBER, sets_shape=True)]
DataList: TypeAlias = Annotated[Sequence[TensorLike], replace(_DATA, many=True)]
NumberList: TypeAlias = Annotated[Sequence[TensorLike], replace(_NUMBER, many=True)]

# Inputs whose dtypes must agree, and of which `_compute` gets a Spec in place of the array.
DataSpec: TypeAlias = Annotated[TensorLike, replace(_DATA, spec_only=True)]
NumberSpec: TypeAlias = Annotated[TensorLike, replace(_NUMBER, spec_only=True)]
NumberSpecList: TypeAlias = Annotated[Sequence[TensorLike], replace(_NUMBER, many=True, spec_only=True)]

# Inputs with a dtype of their own.
Index: TypeAlias = Annotated[TensorLike, Input("index", dtypes.INTEGERS)]
IndexList: TypeAlias = Annotated[Sequence[TensorLike], Input("index", dtypes.INTEGERS, many=True)]
SizingIndex: TypeAlias = Annotated[TensorLike, Input("index", dtypes.INTEGERS, sets_shape=True)]
SortedIndex: TypeAlias = SizingIndex
Dims: TypeAlias = Annotated[TensorLike, Input("shape", dtypes.INTEGERS, sets_shape=True)]
Scalar: TypeAlias = Annotated[TensorLike, Input("scalar", dtypes.INTEGERS, sets_shape=True, inline=True)]
Condition: TypeAlias = Annotated[TensorLike, Input("condition", ("bool",))]
AnySpec: TypeAlias = Annotated[TensorLike, Input("data", dtypes.ALL, spec_only=True)]
OwnData: TypeAlias = Annotated[TensorLike, Input("data", dtypes.ALL)]
OwnNumber: TypeAlias = Annotated[TensorLike, Input("data", dtypes.NUMBERS)]
Order: TypeAlias = Annotated[TensorLike, Input("order", dtypes.NUMBERS)]

# Arguments.
IArg: TypeAlias = Annotated[int, Argument("i_args", integer)]
IFlag: TypeAlias = Annotated[int, Argument("i_args", lambda value: int(_flag(value)), switch=True)]
Axes: TypeAlias = Annotated[int | Sequence[int], Argument("i_args", _axes, many=True)]
IArgs: TypeAlias = Annotated[int | Sequence[int], Argument("i_args", _integers, many=True)]
TArg: TypeAlias = Annotated[float, Argument("t_args", _number)]
BArg: TypeAlias = Annotated[bool, Argument("b_args", _flag, switch=True)]
DArg: TypeAlias = Annotated[DTypeLike, Argument("d_args", dtypes.parse)]
SArg: TypeAlias = Annotated[str, Argument("s_args", _text)]
