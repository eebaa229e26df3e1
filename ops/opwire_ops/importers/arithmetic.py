"""Elementwise lowerings: comparisons, logic, and the arithmetic in which the formats differ from our ops."""

from collections.abc import Callable
from functools import reduce

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.graph.op import Op
from opwire_ops.importers.shapes import broadcast_to, common_shape, scalar, shape_of
from opwire_ops.importers.values import Term, Value, apply, cast


def direct(kind: type[Op]) -> Callable[..., Value]:
    """The lowering of a node that takes the op's inputs, in order, and means the same."""
    return lambda *inputs: apply(kind, *inputs)


def identity(x: Value) -> Value:
    return x


def stop_gradient(x: Value) -> Value:
    """Only floats have gradients. Other values pass unchanged, so that what is known of a shape stays known."""
    return apply(ops.StopGradient, x) if x.dtype in dtypes.FLOATS else x


def where(condition: Value, x: Term, y: Term) -> Value:
    if isinstance(x, Value) and isinstance(y, Value) and condition.rank == x.rank == y.rank == 0:
        chosen = condition.literal  # the other side is then never computed, which halves a slice's arithmetic
        if chosen is not None:
            return x if chosen else y
    return apply(ops.Select, condition, x, y)


def maximum(x: Term, y: Term) -> Value:
    return apply(ops.Maximum, x, y)


def minimum(x: Term, y: Term) -> Value:
    return apply(ops.Minimum, x, y)


def clip(x: Value, low: Term | None, high: Term | None) -> Value:
    """Where the bounds cross, `high` wins."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def equal(x: Term, y: Term) -> Value:
    return apply(ops.Equals, x, y)


def not_equal(x: Term, y: Term) -> Value:
    return logical_not(equal(x, y))


def less_equal(x: Term, y: Term) -> Value:
    return equal(maximum(x, y), y)  # false if either is NaN, since that is then the maximum


def less(x: Term, y: Term) -> Value:
    return where(equal(x, y), False, less_equal(x, y))


def greater_equal(x: Term, y: Term) -> Value:
    return less_equal(y, x)


def greater(x: Term, y: Term) -> Value:
    return less(y, x)


def logical_not(x: Value) -> Value:
    return equal(x, False)


def logical_and(x: Value, y: Value) -> Value:
    return where(x, y, False)


def logical_or(x: Value, y: Value) -> Value:
    return where(x, True, y)


def absolute(x: Value) -> Value:
    return x if x.dtype.startswith("u") else maximum(x, -x) + 0  # adding 0 turns -0 into 0


def reverse_order(x: Value) -> Value:
    """Map `x` to numbers that sort the other way round. The map is its own inverse, and no integer overflows."""
    return -x if x.dtype in dtypes.FLOATS else sum(dtypes.finite_range(x.dtype)) - x


def reciprocal(x: Value) -> Value:
    return apply(ops.Divide, 1, x)


def divide(x: Value, y: Value) -> Value:
    """Both formats keep integers as integers, and round their quotient toward zero."""
    if x.dtype in dtypes.FLOATS:
        return apply(ops.Divide, x, y)
    floor = apply(ops.Floordiv, x, y)
    return where(equal(floor * y, x), floor, where(less_equal(0, floor), floor, floor + 1))


def widened(x: Value) -> Value:
    """`x` in a float dtype that can hold the steps of a formula: a 16-bit one would overflow, or round at each."""
    return cast(x, "float32" if x.dtype in ("float16", "bfloat16") else dtypes.real(x.dtype))


def merge(kind: type[Op], *inputs: Value) -> Value:
    """Broadcast the inputs to one shape, as a merge op requires, and merge them."""
    if len(inputs) == 1:
        return inputs[0]
    shape = reduce(common_shape, map(shape_of, inputs))
    return apply(kind, *(broadcast_to(x, shape) for x in inputs))


def arange(start: Value, limit: Value, delta: Value) -> Value:
    """`ceil((limit - start) / delta)` numbers. Our `range` would leave out a last float that rounds to the limit."""
    start, limit, delta = map(scalar, (start, limit, delta))
    if start.dtype not in dtypes.FLOATS:
        return apply(ops.Range, start, limit, delta)
    steps = apply(ops.Range, 0, cast(divide(widened(limit) - widened(start), widened(delta)), "float64"))
    return cast(steps * cast(delta, "float64") + cast(start, "float64"), start.dtype)
