"""Lowerings that look at how their inputs were made, and put together what a model spells out in parts.

Each gives the result of the parts, but with the accuracy, the gradient or the cost of the whole.
"""

from functools import reduce
from operator import mul

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.graph.op import Op
from opwire_ops.importers import indexing, shapes
from opwire_ops.importers.arithmetic import clip, equal, maximum, minimum, stop_gradient, where
from opwire_ops.importers.values import Value, apply, operands_of

_DEQUANTIZING_OPS = 4  # a cast, a difference, a product and another cast


def square_root(x: Value) -> Value:
    """A standard deviation is the root of a variance. Like a norm, it has a gradient of 0 at 0, and not NaN."""
    if norm := as_norm(x):
        return norm
    return apply(ops.Sqrt, where(equal(x, 0), stop_gradient(x), x) if _is_variance(x) else x)


def _is_variance(x: Value) -> bool:
    """Whether `x` is a mean or a sum of squares, times or over some scalars."""
    while (operands := operands_of(x, ops.Multiply, ops.Divide)) and not operands[1].rank:
        x = operands[0]
    return bool((terms := operands_of(x, ops.ReduceMean, ops.ReduceSum)) and _squared(terms[0]))


def _squared(x: Value) -> Value | None:
    """The value of which `x` is the square, if it was made as one."""
    factors = operands_of(x, ops.Square, ops.Multiply)
    return factors[0] if factors and factors[0] is factors[-1] else None


def as_norm(x: Value) -> Value | None:
    """The root of `x`, if that is a sum of squares or a product of two, as in a cosine.

    At zeros a norm's gradient is 0, and that of its parts is NaN.
    """
    norms = [_norm(factor) for factor in operands_of(x, ops.Multiply) or [x]]
    return None if None in norms else reduce(mul, norms)


def _norm(x: Value) -> Value | None:
    total = x.tensor
    if x.dtype not in dtypes.FLOATS or not isinstance(total, ops.ReduceSum | ops.ReduceSqNorm):
        return None
    base = x.operands[0] if isinstance(total, ops.ReduceSqNorm) else _squared(x.operands[0])
    return base and apply(ops.ReduceNorm2, base, axes=total.axes, keep_dims=total.keep_dims)


def greater(x: Value, y: Value) -> Value:
    """PyTorch writes `clamp(min=0)` as a maximum. At the bound a clip gives `x` the whole gradient, and not half."""
    return clip(x, y, None) if _is_bound(y) else maximum(x, y)


def lesser(x: Value, y: Value) -> Value:
    """As `greater`. A clamp between two tensors is written as the minimum of a maximum."""
    if x.dtype in dtypes.FLOATS and (operands := operands_of(x, ops.Maximum)):
        return clip(operands[0], operands[1], y)
    return clip(x, None, y) if _is_bound(y) else minimum(x, y)


def _is_bound(x: Value) -> bool:
    return x.dtype in dtypes.FLOATS and not x.rank and x.literal is not None


def difference(x: Value, y: Value) -> Value:
    """`x - log(sum(exp(x)))` is `log_softmax`. In parts, the log of a probability near 1 rounds to 0."""
    (total,) = operands_of(y, ops.Log) or [None]
    if total and isinstance(op := total.tensor, ops.ReduceSum) and x in operands_of(total.operands[0], ops.Exp):
        axes = np.ravel(op.axes).tolist()
        if op.keep_dims and len(axes) == 1:
            return apply(ops.LogSoftmax, x, axis=axes[0])
    return x - y


def logarithm(x: Value) -> Value:
    """The log of a sigmoid is a ranking loss. In parts, it and its gradient are infinite far below 0."""
    logits = operands_of(x, ops.Sigmoid)
    return apply(ops.LogSigmoid, logits[0]) if logits else apply(ops.Log, x)


def choice(condition: Value, x: Value, y: Value) -> Value:
    """Attention replaces the softmax of a row that is all masked. That softmax is NaN, and so would its gradient be.

    So such a row's logits are replaced first.
    """
    if not isinstance(softmax := y.tensor, ops.Softmax):
        return where(condition, x, y)
    (logits,) = y.operands
    if y in operands_of(condition, ops.IsNan):
        condition = ~apply(ops.IsFinite, apply(ops.ReduceMax, logits, axes=[softmax.axis], keep_dims=True))
    axis = softmax.axis % y.rank - y.rank  # from the end, as broadcasting counts
    if condition.rank >= -axis and condition.shape[axis] != 1:
        return where(condition, x, y)
    return where(condition, x, apply(ops.Softmax, where(condition, 0, logits), axis=axis))


def is_guard_of_squeeze(condition: Value, squeezed: Value) -> bool:
    """Whether `condition` says that the one axis which `squeezed` drops has size 1.

    PyTorch's older exporter branches on that. We need no branch, since the squeeze fails if the condition does.
    """
    compared = operands_of(condition, ops.Equals)
    picked = compared and operands_of(compared[0], ops.Gather)  # the shape, the position in it, and 0
    if not picked or compared[1].literal not in (1, [1]) or not isinstance(op := squeezed.tensor, ops.Squeeze):
        return False
    axes, x = np.ravel(op.axes).tolist(), squeezed.operands[0]
    return x in operands_of(picked[0], ops.ShapeOf) and picked[1].literal in (axes, *axes)


def rows_of(table: Value, indices: Value, steps: int = _DEQUANTIZING_OPS) -> Value:
    """A gather along axis 0. The rows of a quantized table are gathered first, so that only they become floats."""
    if not (isinstance(op := table.tensor, Op) and table.rank and _is_dequantized(table, steps)):
        return indexing.gather(table, indices)

    def part(x: Value) -> Value:
        if x.rank < table.rank:
            return x
        return rows_of(x, indices, steps - 1) if x.shape[0] == table.shape[0] else shapes.squeeze(x, 0)

    return apply(type(op), *map(part, table.operands), **op.properties)


def _is_dequantized(x: Value, steps: int) -> bool:
    """Whether `x` is a constant after at most so many casts, and products or differences with its parameters."""
    for _ in range(steps):
        operands = operands_of(x, ops.Cast, ops.Multiply, ops.Subtract)
        if not operands or any(None in operand.shape for operand in operands):
            return False
        if (x := operands[0]).is_constant:
            return True
    return False
