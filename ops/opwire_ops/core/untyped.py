"""Lists and numbers that have no dtype until an op, or a `dtype` field, gives them one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, ShapeMismatch, show
from opwire_ops.core.limits import MAX_RANK
from opwire_ops.core.spec import text

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_SEQUENCES = (list, tuple, range)


@dataclass(frozen=True, eq=False)
class Untyped:
    """Values held exactly, and the dtype that they are `written` in: bool, int64, float64, or none if empty."""

    values: Array
    written: str | None
    _typed: dict[str, Array] = field(default_factory=dict, repr=False)

    def reshape(self, shape: Sequence[int]) -> "Untyped":
        return Untyped(self.values.reshape(shape), self.written)

    def typed(self, dtype: str) -> Array:
        """The values in `dtype`. Floats round; integers and bools must hold them exactly."""
        if dtype not in self._typed:
            if self.written == "bool" and dtype != "bool":
                raise DtypeMismatch(f"true and false are not {dtype} values")
            if dtype not in dtypes.FLOATS and self.values.dtype != dtype:
                self._check_exact(dtype)
            with np.errstate(all="ignore"):
                self._typed[dtype] = dtypes.convert(self.values, dtype)
        return self._typed[dtype]

    def as_written(self) -> Array:
        return self.typed(self.written or "float64")

    def _check_exact(self, dtype: str) -> None:
        values = self.values
        low, high = (0, 1) if dtype == "bool" else dtypes.finite_range(dtype)
        fits = (values >= low) & (values <= high)
        if values.dtype == np.float64:
            # From 2^53 on, a float may be the rounding of another whole number than the one written.
            fits &= (values == np.rint(values)) & (np.abs(values) < 2**53)
        if not fits.all():
            bad = values[~fits][0]
            hint = " (a list of large integers may have no floats; a large float needs a point or a dtype)"
            large = values.dtype == np.float64 and 2**53 <= abs(bad) < math.inf
            raise DtypeMismatch(f"{bad} is not exactly a value of dtype {dtype}{hint if large else ''}")


def from_python(value: Any) -> Untyped:
    """Read a number, or nested lists of numbers."""
    shape, first = [], value
    while isinstance(first := _plain(first), _SEQUENCES):
        shape.append(len(first))
        check_depth(len(shape))
        first = first[0] if first else None
    numbers = from_flat(flatten([value], shape)).reshape(shape)
    if numbers.written == "int64" and numbers.values.dtype == np.float64:  # msgpack could not send them
        raise DtypeMismatch("these integers do not fit in 64 bits together; write them as floats")
    return numbers


def check_depth(depth: int) -> None:
    if depth > MAX_RANK:
        raise InvalidArgument(f"the list is nested deeper than the rank limit of {MAX_RANK}")


def ragged(shape: Sequence[int]) -> ShapeMismatch:
    return ShapeMismatch(f"the list is ragged: going by its first items, expected shape {text(shape)}")


def flatten(items: Sequence[Any], shape: Sequence[int], level: int = 0) -> Sequence[Any]:
    """The leaves of `items`, each of which must be nested lists of `shape[level:]`."""
    for size in shape[level:]:
        if not set(map(type, items)).issubset(_SEQUENCES):
            items = [_plain(item) for item in items]
            if not all(isinstance(item, _SEQUENCES) for item in items):
                raise ragged(shape)
        if set(map(len, items)) - {size}:
            raise ragged(shape)
        items = list(chain.from_iterable(items))
    if not set(map(type, items)).isdisjoint(_SEQUENCES):
        raise ragged(shape)
    return items


def from_flat(items: Sequence[Any]) -> Untyped:
    kinds = set(map(type, items))
    if not kinds <= {bool, int, float}:
        items = [_number(item) for item in items]
        kinds = set(map(type, items))
    written = widest({bool: "bool", int: "int64", float: "float64"}[kind] for kind in kinds)
    for holder in ("int64", "uint64", "float64") if written == "int64" else (written or "float64",):
        try:
            return Untyped(np.array(items, holder), written)
        except OverflowError:
            continue
    raise DtypeMismatch("an integer is too large for every dtype")


def join(parts: Iterable[Untyped]) -> Untyped:
    """Join consecutive flat parts of one list, with the result that reading it whole would give."""
    parts = [part for part in parts if part.written]
    if len(parts) < 2:
        return parts[0] if parts else from_flat([])
    arrays = [part.values for part in parts]
    unsigned = {array.dtype.kind for array in arrays} == {"i", "u"} and all(a.min() >= 0 for a in arrays)
    values = np.concatenate(arrays, dtype=np.uint64 if unsigned else None, casting="unsafe")
    return Untyped(values, widest(part.written for part in parts))


def widest(written: Iterable[str | None]) -> str | None:
    """The one dtype for values that are written in these dtypes. Integers among floats become floats."""
    kinds = set(written) - {None}
    if "bool" in kinds and len(kinds) > 1:
        raise DtypeMismatch("true and false are mixed with numbers")
    return "float64" if "float64" in kinds else next(iter(kinds), None)


def _plain(item: Any) -> Any:
    """NumPy's scalars and arrays (or torch's) inside a list count as the Python values that they hold."""
    return item.tolist() if hasattr(item, "tolist") else item


def _number(item: Any) -> bool | int | float:
    item = _plain(item)
    for kind in (bool, int, float):
        if isinstance(item, kind):
            return kind(item)
    if isinstance(item, str) and item in _NON_FINITE:
        return _NON_FINITE[item]
    raise DtypeMismatch(f"expected a number, got {show(item)}")
