"""The arithmetic of a reduction, on widened numbers or lanes."""

from typing import Any

import numpy as np
from numba import types

from opwire_ops.kernels.intrinsics import intrinsic
from opwire_ops.kernels.jit import inline
from opwire_ops.kernels.lanes import converted, shaped, where
from opwire_ops.reference.reductions import Fold, Norm


@inline
def folded(fold: Fold, total: Any, value: Any) -> Any:
    if fold == Fold.ADD:
        return total + value
    if fold == Fold.SUBTRACT:
        return total - value
    if fold == Fold.MULTIPLY:
        return total * value
    if fold == Fold.DIVIDE:
        return quotient(total, value)
    return greater(total, value) if fold == Fold.MAX else where((value < total) | (value != value), value, total)


@inline
def greater(total: Any, value: Any) -> Any:
    return where((value > total) | (value != value), value, total)


@intrinsic
def quotient(_: Any, total: Any, divisor: Any) -> Any:
    """`total / divisor`. Only floats are ever divided, but a kernel's every branch must compile for integers too."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if total != shaped(types.float64, total):
            return args[0]
        return builder.fdiv(args[0], converted(context, builder, args[1], divisor, total))

    return total(total, divisor), emit


@inline
def divisor_of(norm: Norm, count: int) -> float:
    return float(1 if norm == Norm.NONE else count if norm == Norm.COUNT else np.sqrt(count))
