"""Elementwise lowerings, and the arithmetic in which the formats differ from our ops."""

from functools import reduce

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.graph.op import Op
from opwire_ops.importers.shapes import broadcast_to, common_shape, scalar, shape_of
from opwire_ops.importers.values import Term, Value, apply, cast, typed


def identity(x: Value) -> Value:
    return x


def stop_gradient(x: Value) -> Value:
    """Only floats have gradients. Other values pass unchanged, so that what is known of a shape stays known."""
    return apply(ops.StopGradient, x) if x.dtype in dtypes.FLOATS else x


def where(condition: Value, x: Term, y: Term) -> Value:
    """A choice between two scalars is made now if it can be, so that the other is never computed."""
    if isinstance(x, Value) and isinstance(y, Value) and condition.rank == x.rank == y.rank == 0:
        chosen = condition.literal
        if chosen is not None:
            return x if chosen else y
    return apply(ops.Select, condition, x, y)


def maximum(x: Term, y: Term) -> Value:
    return apply(ops.Maximum, x, y)


def minimum(x: Term, y: Term) -> Value:
    return apply(ops.Minimum, x, y)


def clip(x: Value, low: Term | None, high: Term | None) -> Value:
    """Where the bounds cross, `high` wins. At a bound, `x` gets the whole gradient."""
    lowest, highest = dtypes.full_range(x.dtype)
    if low is not None and high is not None:
        low = minimum(typed(low, x.dtype), high)
    return apply(ops.ClipByValue, x, lowest if low is None else low, highest if high is None else high)


def equal(x: Term, y: Term) -> Value:
    return apply(ops.Equals, x, y)


def reverse_order(x: Value) -> Value:
    """Map `x` to numbers that sort the other way round. The map is its own inverse, and no integer overflows."""
    return -x if x.dtype in dtypes.FLOATS else sum(dtypes.finite_range(x.dtype)) - x


def divide(x: Value, y: Term) -> Value:
    """Both formats keep integers as integers, and round their quotient toward zero."""
    return apply(ops.Divide if x.dtype in dtypes.FLOATS else ops.TruncateDiv, x, y)


def remainder(x: Value, y: Value) -> Value:
    """C's `fmod` and `%`: the remainder of `divide`, which has the sign of `x`."""
    if x.dtype not in dtypes.FLOATS:
        return apply(ops.Mod, x, y)
    negative = apply(ops.BitCast, x, dtype=f"int{8 * dtypes.NUMPY[x.dtype].itemsize}") < 0  # true of -0 too
    size = apply(ops.Abs, y)
    return apply(ops.FloorMod, x, where(negative, -size, size))


def widened(x: Value) -> Value:
    """`x` in a float dtype that can hold the steps of a formula: a 16-bit one would overflow, or round at each."""
    return cast(x, "float32" if x.dtype in ("float16", "bfloat16") else dtypes.real(x.dtype))


def merge(kind: type[Op], *inputs: Value) -> Value:
    """Broadcast the inputs to one shape, as a merge op requires, and merge them."""
    if len(inputs) == 1:
        return inputs[0]
    shape = reduce(common_shape, map(shape_of, inputs))
    return apply(kind, *(broadcast_to(x, shape) for x in inputs))


def arange(start: Value, limit: Value, delta: Value, divided_in: str | None = None) -> Value:
    """`ceil((limit - start) / delta)` numbers. Our `range` would leave out a last float that rounds to the limit.

    The count of floats depends on the dtype of that quotient, which is `divided_in` or else their own.
    """
    start, limit, delta = map(scalar, (start, limit, delta))
    if start.dtype not in dtypes.FLOATS:
        return apply(ops.Range, start, limit, delta)
    span = widened(limit) - widened(start)
    count = cast(span, divided_in or span.dtype) / cast(delta, divided_in or span.dtype)
    steps = apply(ops.Range, 0, cast(count, "float64"))
    return cast(steps * cast(delta, "float64") + cast(start, "float64"), start.dtype)
