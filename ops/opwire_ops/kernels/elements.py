"""What a kernel does with one element of any dtype: widen it, fold it into a total, and round it once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from opwire_ops.kernels.intrinsics import (
    bits_of_float32,
    bits_of_float64,
    float32_of_bits,
    float64_of_bits,
)
from opwire_ops.kernels.jit import OPTIONS, inline
from opwire_ops.reductions import Fold


def _by_type(choose: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """A piece of a kernel whose body `choose` picks from the Numba types of its arguments."""

    def piece(*_: Any) -> Any:
        raise TypeError(f"{choose.__name__} can be called from kernels only")

    overload(piece, jit_options={"forceinline": True, **OPTIONS}, strict=False)(choose)
    return piece


@_by_type
def load(array: Any, i: Any) -> Callable[..., Any]:
    """`array[i]` as float64, int64 or uint64."""
    if not isinstance(array.dtype, types.Record):
        wide = np.float64 if isinstance(array.dtype, types.Float) else np.int64 if array.dtype.signed else np.uint64
        return lambda array, i: wide(array[i])
    if "float16" in array.dtype.fields:
        return lambda array, i: _from_float16(array[i].float16)
    return lambda array, i: np.float64(float32_of_bits(np.uint32(array[i].bfloat16 << 16)))


@_by_type
def store(array: Any, i: Any, value: Any) -> Callable[..., None]:
    """`array[i] = value`, rounded to the nearest or wrapped."""

    def plain(array: Any, i: int, value: float) -> None:
        array[i] = value

    def float16(array: Any, i: int, value: float) -> None:
        array[i].float16 = _to_float16(value)

    def bfloat16(array: Any, i: int, value: float) -> None:
        array[i].bfloat16 = bits_of_float32(np.float32(_rounded(value, 7, -126))) >> 16

    if not isinstance(array.dtype, types.Record):
        return plain
    return float16 if "float16" in array.dtype.fields else bfloat16


@inline
def _from_float16(half: int) -> float:
    bits = np.int64(half)
    special = (bits & 0x7C00) == 0x7C00
    magnitude = float64_of_bits((bits & 0x7FFF) << 42 | (0x7FF << 52 if special else 0)) * 2.0**1008
    return float(-magnitude if bits & 0x8000 else magnitude)


@inline
def _to_float16(value: float) -> Any:
    magnitude = bits_of_float64(abs(_rounded(value, 10, -14)) * 2.0**-1008) >> 42
    sign = (bits_of_float64(value) >> 48) & 0x8000
    return sign | (0x7E00 if value != value else min(magnitude, 0x7C00))


@inline
def _rounded(value: float, digits: int, least_exponent: int) -> float:
    """The nearest number with `digits` binary places, ties to even; going through float32 would round twice."""
    exponent = min(max((bits_of_float64(abs(value)) >> 52) - 1023, least_exponent), 200)
    shifter = float64_of_bits((exponent + 1023 + 52 - digits) << 52)  # its last place is the one to keep
    return float(np.copysign((abs(value) + shifter) - shifter, value))


@_by_type
def _quotient(a: Any, b: Any) -> Callable[..., Any]:
    # Only floats are ever divided, but every branch of `folded` must have the total's type.
    return (lambda a, b: a / b) if isinstance(a, types.Float) else (lambda a, b: a)


@inline
def folded(fold: Fold, total: Any, value: Any) -> Any:
    if fold == Fold.ADD:
        return total + value
    if fold == Fold.SUBTRACT:
        return total - value
    if fold == Fold.MULTIPLY:
        return total * value
    if fold == Fold.DIVIDE:
        return _quotient(total, value)
    beats = value > total if fold == Fold.MAX else value < total
    return value if beats | (value != value) else total
