"""Whether a step is sure to leave every row finite, which the ingress must judge without seeing the rows."""

import math

import ml_dtypes

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.optimizers import Adagrad, Adam


def may_overflow(definition: Definition, grads: Array, lr: float | None) -> bool:
    """False if no finite row or state could overflow in a step with these gradients, a row for each key."""
    optimizer, largest_state = definition.optimizer, dtypes.finite_range(definition.wide_dtype)[1]
    gradient = len(grads) * float(max(grads.max(initial=0), -grads.min(initial=0)))  # if all have one key
    direction = gradient
    if isinstance(optimizer, Adagrad | Adam):
        if not optimizer.eps or gradient * gradient >= _harmless(definition.wide_dtype):
            return True
        direction = math.sqrt(definition.dim)  # Adagrad's is a gradient over the root of at least its mean square
    if isinstance(optimizer, Adam):  # its first moment is at most the largest gradient that its second could take
        beta1, beta2 = optimizer.betas
        direction = math.sqrt(largest_state) / math.sqrt(1 - beta2) / optimizer.eps / (1 - beta1)
    return not (optimizer.lr if lr is None else lr) * direction < _harmless(definition.dtype)


def _harmless(dtype: str) -> float:
    """A change so small that the dtype's largest value would round back to itself."""
    info = ml_dtypes.finfo(dtypes.NUMPY[dtype])  # type: ignore[no-untyped-call]
    return float(info.max) * float(info.eps) / 8
