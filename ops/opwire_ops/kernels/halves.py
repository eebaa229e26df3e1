"""Float16 and bfloat16, which Numba lacks: from their bits to float64, and back with one rounding."""

from typing import Any

from llvmlite import ir
from numba import types

from opwire_ops.kernels.intrinsics import emit_call
from opwire_ops.kernels.jit import inline
from opwire_ops.kernels.lanes import (
    bits_of_float32,
    bits_of_float64,
    converted,
    float64_of_bits,
    magnitude,
    shaped,
    where,
    with_sign,
)


def emit_decoding(context: Any, builder: Any, half: str, bits: Any, wide: Any) -> Any:
    """Emit the conversion of uint16 `bits`, one number or lanes, to the float type `wide`."""
    stored, single = shaped(types.uint16, wide), shaped(types.float32, wide)
    if half == "bfloat16":  # the top half of a float32
        words = converted(context, builder, bits, stored, shaped(types.uint32, wide))
        value = builder.bitcast(builder.shl(words, words.type(16)), context.get_value_type(single))
        return converted(context, builder, value, single, wide)
    if _converts_float16(context):
        halves = (
            ir.VectorType(ir.HalfType(), bits.type.count) if isinstance(bits.type, ir.VectorType) else ir.HalfType()
        )
        value = builder.fpext(builder.bitcast(bits, halves), context.get_value_type(single))
        return converted(context, builder, value, single, wide)
    longs = shaped(types.int64, wide)
    value, kind = emit_call(
        context, builder, _from_float16, [converted(context, builder, bits, stored, longs)], [longs]
    )
    return converted(context, builder, value, kind, wide)


def _converts_float16(context: Any) -> bool:
    """Whether the processor does. If not, LLVM would call a library function that may not be there."""
    triple, _, features = context.codegen().magic_tuple()
    return "+f16c" in features.split(",") or triple.startswith(("aarch64", "arm64"))


@inline
def _from_float16(bits: Any) -> Any:
    """The fields move to their places in a float64, whose exponent has a bias 1008 greater; scaling corrects that."""
    top = (bits & 0x8000) << 48 | where((bits & 0x7C00) == 0x7C00, 0x7FF << 52, 0)  # the sign; inf and NaN stay so
    return float64_of_bits(top | (bits & 0x7FFF) << 42) * 2.0**1008


@inline
def _to_float16(value: Any) -> Any:
    """The float16 bits of a float64. A value that is too large becomes 0x7C00, which is inf, and NaN is 0x7E00."""
    size = bits_of_float64(magnitude(_rounded(value, 10, -14)) * 2.0**-1008) >> 42
    return (bits_of_float64(value) >> 48) & 0x8000 | where(value != value, 0x7E00, min(size, 0x7C00))


@inline
def _to_bfloat16(value: Any) -> Any:
    return bits_of_float32(_rounded(value, 7, -126)) >> 16


@inline
def _rounded(value: Any, digits: int, least_exponent: int) -> Any:
    """The nearest number with `digits` binary places, ties to even; going through float32 would round twice."""
    exponent = min(max((bits_of_float64(magnitude(value)) >> 52) - 1023, least_exponent), 200)
    shifter = float64_of_bits((exponent + 1023 + 52 - digits) << 52)  # its last place is the one to keep
    return with_sign((magnitude(value) + shifter) - shifter, value)


ENCODERS = {"float16": _to_float16, "bfloat16": _to_bfloat16}
