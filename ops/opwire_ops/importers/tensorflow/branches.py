"""`tf.cond`. A graph of ops has no control flow, so unless the condition is a constant, both branches are computed."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import ShapeMismatch
from opwire_ops.importers import indexing, shapes
from opwire_ops.importers.arithmetic import stop_gradient, where
from opwire_ops.importers.values import Value, apply, cast
from opwire_ops.importers.walk import Lowering

Branch: TypeAlias = Callable[[Sequence[Value]], list[Value]]


def _if(condition: Value, *inputs: Value, then_branch: Branch, else_branch: Branch) -> list[Value]:
    """A condition that is not a scalar holds if it is not empty."""
    holds = apply(ops.Size, condition) > 0 if condition.rank else cast(condition, "bool")
    if holds.literal is not None:
        return (then_branch if holds.literal else else_branch)(inputs)
    if_so = then_branch([_guarded(holds, x) for x in inputs])
    if_not = else_branch([_guarded(~holds, x) for x in inputs])
    return [_either(holds, *pair) for pair in zip(if_so, if_not, strict=True)]


def _guarded(is_taken: Value, x: Value) -> Value:
    """An input of a branch, which gets no gradient, not even a NaN, unless that branch is taken."""
    return where(is_taken, x, stop_gradient(x)) if x.dtype in dtypes.FLOATS and not x.is_constant else x


def _either(holds: Value, x: Value, y: Value) -> Value:
    """As `where`, for values whose shapes may differ."""
    if x.rank != y.rank:
        raise ShapeMismatch(f"its branches give ranks {x.rank} and {y.rank}, but a rank must be known")
    if x.shape == y.shape and None not in x.shape:
        return where(holds, x, y)
    pairs = zip(shapes.items(shapes.shape_of(x)), shapes.items(shapes.shape_of(y)), strict=True)
    sizes = [a if a.literal is not None and a.literal == b.literal else where(holds, a, b) for a, b in pairs]
    both, border = shapes.concat([shapes.reshape(x, -1), shapes.reshape(y, -1)]), apply(ops.Size, x)
    chosen = indexing.sliced(both, 0, where(holds, 0, border), where(holds, border, indexing.LAST))
    return shapes.reshape(chosen, shapes.stack(sizes))


LOWERINGS: dict[str, Lowering] = {"If": _if, "StatelessIf": _if}
