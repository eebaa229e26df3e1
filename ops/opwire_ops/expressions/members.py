"""`reshape` and the reductions, where NumPy's methods mean more than the ops of the same names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import InvalidArgument, within
from opwire_ops.expressions.rules import needed_spec, rule, widened
from opwire_ops.graph import registry
from opwire_ops.graph.fields import integer
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Tensor, TensorLike


def as_vector(numbers: Sequence[Any]) -> TensorLike:
    """Integers and scalar tensors as one input."""
    return ops.Stack(inputs=numbers) if any(isinstance(each, Tensor) for each in numbers) else tuple(numbers)


@rule
def reshape(x: Tensor, sizes: Sequence[Any]) -> Op:
    # The field `shape` hides the member of that name, so a `Reshape` is the result only where the two are equal.
    if len(sizes) == 1 and isinstance(sizes[0], Tensor):
        return ops.Identity(ops.Reshape(x, sizes[0]))
    if len(sizes) == 1 and (isinstance(sizes[0], Sequence) or np.ndim(sizes[0]) > 0):
        sizes = list(sizes[0])
    with within("reshape"):
        if any(size is None for size in sizes):
            raise InvalidArgument("a size is None, as an open one is: write -1, or take it from ShapeOf(x)[axis, ...]")
        sizes = [size if isinstance(size, Tensor) else integer(size) for size in sizes]
    reshaped = ops.Reshape(x, as_vector(sizes))
    return reshaped if all(isinstance(size, int) and size >= 0 for size in sizes) else ops.Identity(reshaped)


def _reduced(name: str, x: Tensor, axis: Any, keepdims: bool) -> Op:
    reduced = registry.built_in(name)(x, axes=axis, keep_dims=keepdims)
    if axis is None or reduced._values["axes"]:
        return reduced
    return reduced.replace(x=ops.ExpandDims(x, 0), axes=0, keep_dims=False)  # to the op, no axes means all of them


def _as_numbers(x: Tensor) -> Tensor:
    return widened(x, "uint8") if needed_spec(x).dtype == "bool" else x


@rule
def total(x: Tensor, axis: Any, keepdims: bool) -> Op:
    dtype = needed_spec(x).dtype
    exact = dtype if dtype in dtypes.FLOATS else dtypes.accumulator(dtype)
    return _reduced("reduce_sum", x if exact == dtype else widened(x, exact), axis, keepdims)


@rule
def mean(x: Tensor, axis: Any, keepdims: bool) -> Op:
    return _reduced("reduce_mean", _as_numbers(x), axis, keepdims)


@rule
def extreme(x: Tensor, name: str, axis: Any, keepdims: bool) -> Op:
    numbers = _as_numbers(x)
    found = _reduced(name, numbers, axis, keepdims)
    return found if numbers is x else ops.Cast(found, "bool")


@rule
def position(x: Tensor, name: str, axis: Any, keepdims: bool) -> Op:
    with within(f"{name}: axis"):
        axis = None if axis is None else integer(axis)
    return _reduced(name, _as_numbers(x), axis, keepdims)
