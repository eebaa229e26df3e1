"""The arithmetic of a reduction, on widened numbers or lanes."""

from typing import Any

import numpy as np
from numba import types

from opwire_ops.kernels.intrinsics import intrinsic
from opwire_ops.kernels.jit import inline
from opwire_ops.kernels.lanes import call_llvm, converted, llvm_name, shaped, where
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


@intrinsic
def added(_: Any, totals: Any, values: Any, one: Any) -> Any:
    """The lanes `totals + values`. `one` is a 1.0 that LLVM cannot see.

    Widening the values keeps a processor's adders busy, so floats are added by its multipliers, as `values * one`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if totals.dtype != types.float64:
            return builder.add(args[0], args[1])
        operands = [*(converted(context, builder, args[k], signature.args[k], totals) for k in (1, 2)), args[0]]
        return call_llvm(builder, f"fmuladd.{llvm_name(totals)}", args[0].type, operands)

    return totals(totals, values, one), emit


@inline
def divisor_of(norm: Norm, count: int) -> float:
    return float(1 if norm == Norm.NONE else count if norm == Norm.COUNT else np.sqrt(count))
