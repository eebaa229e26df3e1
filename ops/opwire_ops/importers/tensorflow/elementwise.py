"""Elementwise nodes whose values or gradients are not those of one op of ours."""

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.graph.op import Op
from opwire_ops.importers import arithmetic, idioms, shapes
from opwire_ops.importers.arithmetic import clip, equal, stop_gradient, where
from opwire_ops.importers.values import Value, apply, cast
from opwire_ops.importers.walk import Lowering

_SELU_SCALE = 1.0507009873554805


def _maximum(x: Value, y: Value) -> Value:
    """In a tie, TensorFlow gives `x` the whole gradient, as a clip does. Our `maximum` would give it half."""
    return clip(x, y, None) if x.dtype in dtypes.FLOATS else arithmetic.maximum(x, y)


def _minimum(x: Value, y: Value) -> Value:
    return clip(x, None, y) if x.dtype in dtypes.FLOATS else arithmetic.minimum(x, y)


def _cast(x: Value, DstT: str, Truncate: bool) -> Value:
    if Truncate:
        raise InvalidArgument("Truncate is set, but our casts round")
    return cast(x, DstT)


def _floor_divide(x: Value, y: Value) -> Value:
    """TensorFlow rounds the quotient of floats before it takes the floor, so its `1 // 0.1` is 10."""
    return apply(ops.Floor, x / y) if x.dtype in dtypes.FLOATS else apply(ops.Floordiv, x, y)


def _truncate_divide(x: Value, y: Value) -> Value:
    """As in `_floor_divide`, the quotient of floats is rounded first."""
    return apply(ops.TruncateDiv, x / y, 1) if x.dtype in dtypes.FLOATS else apply(ops.TruncateDiv, x, y)


def _power(x: Value, y: Value) -> Value:
    """The exponent has no gradient where the base is not positive."""
    if y.dtype in dtypes.FLOATS and not y.is_constant:
        y = where(x > 0, y, stop_gradient(y))
    return apply(ops.Pow, x, y)


def _selu(x: Value) -> Value:
    """At 0, TensorFlow takes the slope on the right, and our `selu` the one on the left."""
    return where(equal(x, 0), x * _SELU_SCALE, apply(ops.Selu, x))


def _times_logarithm(logarithm: type[Op]) -> Lowering:
    """`x * logarithm(y)`, which is 0 where `x` is 0 even if the logarithm is not finite."""

    def lowering(x: Value, y: Value) -> Value:
        is_undefined = equal(x, 0) & ~apply(ops.IsFinite, apply(logarithm, y))
        return x * apply(logarithm, where(is_undefined, 1, y))

    return lowering


def _multiply_no_nan(x: Value, y: Value) -> Value:
    """Where `y` is 0, so is the result, even if `x` is not finite."""
    return where(equal(y, 0) & ~apply(ops.IsFinite, x), 0, x) * y


def _shift(kind: type[Op]) -> Lowering:
    """TensorFlow clips the number of places to less than the dtype's width."""
    return lambda x, y: apply(kind, x, clip(y, 0, 8 * dtypes.NUMPY[x.dtype].itemsize - 1))


def _select(condition: Value, x: Value, y: Value) -> Value:
    """In `Select`, unlike `SelectV2`, a vector of conditions picks rows."""
    return where(shapes.expand_dims(condition, range(1, x.rank)) if condition.rank == 1 else condition, x, y)


LOWERINGS: dict[str, Lowering] = {
    "ApproximateEqual": lambda x, y, tolerance: apply(ops.Abs, x - y) < tolerance,
    "Bitcast": lambda x, type: apply(ops.BitCast, x, dtype=type),
    "Cast": _cast,
    "ClipByValue": lambda x, low, high: apply(ops.ClipByValue, x, low, arithmetic.maximum(high, low)),
    "Div": arithmetic.divide,
    "FloorDiv": _floor_divide,
    "LeftShift": _shift(ops.ShiftBits),
    "Maximum": _maximum,
    "Minimum": _minimum,
    "Mod": arithmetic.remainder,
    "MulNoNan": _multiply_no_nan,
    "Pow": _power,
    "RealDiv": arithmetic.divide,
    "RightShift": _shift(ops.RshiftBits),
    "Select": _select,
    "SelectV2": where,
    "Selu": _selu,
    "Sqrt": idioms.square_root,
    "TruncateDiv": _truncate_divide,
    "TruncateMod": arithmetic.remainder,
    "Xdivy": lambda x, y: where(equal(x, 0), 0, x / where(equal(x, 0), 1, y)),
    "Xlog1py": _times_logarithm(ops.Log1p),
    "Xlogy": _times_logarithm(ops.Log),
}
