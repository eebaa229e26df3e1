"""The operators and members that every tensor has, as a NumPy array does, and the errors for what it cannot do."""

import numbers
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeAlias

from numpy.typing import DTypeLike

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.graph import registry

if TYPE_CHECKING:
    from opwire_ops.graph.op import Op
    from opwire_ops.graph.tensors import Tensor, TensorLike

_Axes: TypeAlias = int | Sequence[int] | None

# What a member does, by its name, where that is more than one op. The `expressions` package fills this in: it imports
# the catalog, which imports this module.
RULES: dict[str, Callable[..., Any]] = {}

_INSTEAD_OF_NUMPY = {
    "dot": "the @ operator",
    "concatenate": "opwire.Concat",
    "where": "opwire.Select",
    "take": "opwire.Gather",
    "clip": "opwire.ClipByValue",
}


class Unsupported(InvalidArgument, TypeError):
    """A tensor was asked for what only an array can do. Python and NumPy expect a `TypeError` for that."""


def _operator(name: str) -> Callable[["Expression", "TensorLike"], "Op"]:
    return lambda self, other: registry.built_in(name)(self, other)


def _reflected(name: str) -> Callable[["Expression", "TensorLike"], "Op"]:
    return lambda self, other: registry.built_in(name)(other, self)


def _by_rule(name: str, *args: Any) -> "Op":
    op: Op = RULES[name](*args)
    return op


class Expression:
    """The base of `Tensor` that builds ops from NumPy's syntax. An op's field hides a member of the same name."""

    __array_ufunc__ = None  # makes NumPy leave `array * tensor` to `__rmul__`, and refuse `np.exp(tensor)`
    __pandas_priority__ = 5000  # makes pandas defer too; its own priorities are at most 4000

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _operator("floormod"), _reflected("floormod")
    __pow__, __rpow__ = _operator("Pow"), _reflected("Pow")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")

    def __neg__(self) -> "Op":
        return registry.built_in("neg")(self)

    def __abs__(self) -> "Op":
        return registry.built_in("abs")(self)

    def __invert__(self) -> "Op":
        return registry.built_in("toggle_bits")(self)

    def __getitem__(self, index: Any) -> "Tensor":
        """Index the tensor as NumPy does.

        Args:
            index: A slice, `...`, None, an array or tensor of integers or bools, or a tuple of those and of integers.
                A tuple may hold one array.

        Returns:
            An op for the indexed values.

        Raises:
            InvalidArgument: `index` is a bare integer, holds several arrays, or is not an index.
        """
        if isinstance(index, numbers.Integral):
            raise Unsupported(f"a bare integer picks an op's output; for a row of {show(self)}, write x[{index}, ...]")
        return _by_rule("subscript", self, index)

    # These are not plain properties, because the attribute that a field sets on an instance must win over them.

    @cached_property
    def shape(self) -> Any:
        """The size of each axis, with None for an open one. It is None if it depends on a `Stored` without a spec."""
        return (spec := RULES["spec"](self)) and spec.shape

    @cached_property
    def dtype(self) -> Any:
        """The name of the dtype, or None if it depends on a `Stored` without a spec."""
        return (spec := RULES["spec"](self)) and spec.dtype

    @cached_property
    def ndim(self) -> Any:
        """The number of axes, or None if it depends on a `Stored` without a spec."""
        return (spec := RULES["spec"](self)) and len(spec.shape)

    @property
    def T(self) -> "Op":
        """The tensor with its axes reversed."""
        return registry.built_in("permute")(self)

    def astype(self, dtype: DTypeLike) -> "Op":
        """Convert the tensor, as `Cast` does.

        Args:
            dtype: The result's dtype, as a name or a NumPy dtype.

        Returns:
            An op for the converted values.
        """
        return registry.built_in("cast")(self, dtype)

    def reshape(self, *shape: "SupportsIndex | TensorLike") -> "Op":
        """Give the values, in C order, a new shape.

        Args:
            *shape: The new sizes, one by one or as one list or tensor. One of them may be -1: whatever is left.

        Returns:
            An op for the reshaped values.

        Raises:
            InvalidArgument: A size is None.
        """
        return _by_rule("reshape", self, shape)

    def sum(self, axis: _Axes = None, *, keepdims: bool = False) -> "Op":
        """Add up the values. Bools and signed integers give int64, and unsigned integers give uint64.

        Args:
            axis: The axis or axes to reduce. None means all of them.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            An op for the sums.
        """
        return _by_rule("total", self, axis, keepdims)

    def mean(self, axis: _Axes = None, *, keepdims: bool = False) -> "Op":
        """Average the values. Bools and integers give float64. It takes the arguments of `sum`, and returns an op."""
        return _by_rule("mean", self, axis, keepdims)

    def max(self, axis: _Axes = None, *, keepdims: bool = False) -> "Op":
        """Find the greatest values. It takes the arguments of `sum`, and returns an op."""
        return _by_rule("extreme", self, "reduce_max", axis, keepdims)

    def min(self, axis: _Axes = None, *, keepdims: bool = False) -> "Op":
        """Find the least values. It takes the arguments of `sum`, and returns an op."""
        return _by_rule("extreme", self, "reduce_min", axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> "Op":
        """Find the position of the first greatest value.

        Args:
            axis: The axis to search along. None means the flattened tensor.
            keepdims: Whether the searched axes stay, with size 1.

        Returns:
            An op for the positions, as int64.
        """
        return _by_rule("position", self, "argmax", axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> "Op":
        """Find the position of the first least value. It takes the arguments of `argmax`, and returns an op."""
        return _by_rule("position", self, "argmin", axis, keepdims)

    # What needs values, or would change the tensor.

    def _no_values(self, asker: str, way: str = "get them with run") -> Unsupported:
        return Unsupported(f"{asker} needs values, and this {type(self).__name__} has none until it is run: {way}")

    def __bool__(self) -> bool:
        way = "in a graph use Select, and & | ~ in place of and, or, not; to test for None, write `is not None`"
        raise self._no_values("a truth test", way)

    def __array_function__(self, function: Callable[..., Any], *_: object) -> NoReturn:
        name = function.__name__
        if name in _INSTEAD_OF_NUMPY:
            instead = _INSTEAD_OF_NUMPY[name]
        elif hasattr(Expression, name):
            instead = f"x.{name}"
        else:
            instead = f"opwire.{registry.find(name).__name__}" if registry.has(name) else "opwire's ops"
        raise self._no_values(f"np.{name}", f"use {instead}, or get them with run")

    if not TYPE_CHECKING:  # a type checker should go on refusing these

        def __int__(self):
            raise self._no_values("int()", "get them with run, or use x.astype('int64')")

        def __float__(self):
            raise self._no_values("float()", "get them with run, or use x.astype('float64')")

        def __array__(self, *_, **__):
            raise self._no_values("a NumPy array")

        def __len__(self):
            raise Unsupported("a tensor has no len(), since its size may be open: use x.shape[0], or the op SizeAt")

        def __iter__(self):
            raise Unsupported(f"{show(self)} is not iterable: write x[i, ...] for a row, or Unstack(x) for all rows")

        def __setitem__(self, index, value):
            raise Unsupported("a tensor is immutable: build a changed one with Select or ScatterNdUpdate")
