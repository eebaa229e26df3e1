"""Lowerings of the ONNX nodes in which small integers, a scale and a zero point stand for floats."""

from opwire_ops import catalog as ops
from opwire_ops.core.spec import axis_of
from opwire_ops.importers import indexing, shapes
from opwire_ops.importers.arithmetic import widened
from opwire_ops.importers.values import Value, apply, cast
from opwire_ops.importers.walk import Lowering


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point that broadcasts to `x`. There is one in all, or one for each slice or block."""
    if block_size:
        blocks = apply(ops.Floordiv, apply(ops.Range, 0, indexing.size_along(x, axis)), block_size)
        return indexing.gather(parameter, blocks, axis)
    if parameter.shape in ((), (1,)):
        return shapes.scalar(parameter)
    return shapes.expand_dims(parameter, range(1, x.rank - axis_of(axis, x.rank)))


def _dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str | None = None,
) -> Value:
    wide = widened(scale)
    steps = cast(x, wide.dtype)
    if zero_point:
        steps -= _spread(cast(zero_point, wide.dtype), x, axis, block_size)
    return cast(steps * _spread(wide, x, axis, block_size), output_dtype or scale.dtype)


def _quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str | None = None,
    precision: str | None = None,
) -> Value:
    """The final cast saturates."""
    dtype = precision or scale.dtype
    steps = widened(apply(ops.Rint, cast(x, dtype) / _spread(cast(scale, dtype), x, axis, block_size)))
    if zero_point is None:
        return cast(steps, output_dtype or "uint8")
    return cast(steps + _spread(cast(zero_point, steps.dtype), x, axis, block_size), zero_point.dtype)


def _by_row(parameter: Value) -> Value:
    """A parameter of the left matrix of a product. A vector has one value for each row."""
    return shapes.expand_dims(parameter, 1) if parameter.rank == 1 and parameter.shape != (1,) else parameter


def _product(a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None) -> Value:
    """The product in float64, where it is exact and far faster than in integers."""
    a, b = cast(a, "float64"), cast(b, "float64")
    left = a - cast(_by_row(a_zero_point), "float64") if a_zero_point else a
    return apply(ops.Matmul, left, b - cast(b_zero_point, "float64") if b_zero_point else b)


def _matmul_integer(a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None) -> Value:
    return cast(cast(_product(a, b, a_zero_point, b_zero_point), "int64"), "int32")  # which wraps, as a sum in int32


def _q_linear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    scale = cast(_by_row(a_scale) * b_scale / _by_row(y_scale), "float64")
    steps = apply(ops.Rint, _product(a, b, a_zero_point, b_zero_point) * scale)
    return cast(steps + cast(_by_row(y_zero_point), "float64"), y_zero_point.dtype)


LOWERINGS: dict[str, Lowering] = {
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _matmul_integer,
    "QLinearMatMul": _q_linear_matmul,
    "QuantizeLinear": _quantize,
}
