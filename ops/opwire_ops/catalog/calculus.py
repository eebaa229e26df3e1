"""Pieces that the ops' `_vjp` and `_formula` methods share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from opwire_ops import catalog as ops
from opwire_ops.core.spec import Spec
from opwire_ops.graph.op import Op
from opwire_ops.graph.tensors import Tensor, TensorLike, actual

SpecOf: TypeAlias = Callable[[TensorLike], Spec]

_SPECS: ContextVar[SpecOf] = ContextVar("specs")


@contextmanager
def using_specs(specs: SpecOf) -> Iterator[None]:
    """A block in which `spec_of` answers from `specs`."""
    token = _SPECS.set(specs)
    try:
        yield
    finally:
        _SPECS.reset(token)


def spec_of(tensor: TensorLike) -> Spec:
    """The spec of an op, of its inputs, or of any op on those. Only a `_vjp` or a `_formula` may call this."""
    return _SPECS.get()(actual(tensor))


def rank_of(tensor: TensorLike) -> int:
    return len(spec_of(tensor).shape)


def unbroadcast(gradient: Tensor, x: TensorLike, result: Tensor) -> Tensor:
    """A gradient with the shape of `result`, summed over the axes along which `x` was broadcast."""
    shape = spec_of(x).shape
    if shape == spec_of(result).shape and None not in shape:
        return gradient
    return ops.SumTo(gradient, ops.ShapeOf(x))


def identity(x: TensorLike) -> Op:
    """`x` as an op of one output."""
    return ops.Reshape(x, ops.ShapeOf(x))


def product(dims: Tensor) -> Tensor:
    """The product of a list of dimensions, as a scalar."""
    return ops.Squeeze(ops.UnsortedSegmentProd(dims, ops.ZerosLike(dims), 1), 0)


def positions(x: TensorLike) -> Tensor:
    """0, 1, 2, ... in the shape of `x`."""
    shape = ops.ShapeOf(x)
    return ops.Reshape(ops.Range(0, product(shape)), shape)


def attains(x: TensorLike, extreme: Tensor) -> Tensor:
    """Where `x` equals its max or min, `extreme`. A NaN always counts as equal, since it propagates."""
    return ops.Select(ops.Equals(x, x), ops.Equals(x, extreme), True)


def ones_where(condition: Tensor) -> Tensor:
    return ops.Cast(condition, "int64")


def share(seed: Tensor, count: TensorLike, result: Tensor) -> Tensor:
    """`seed / count` in the dtype of `result`, which may be too narrow to hold the count."""
    return ops.Cast(wide(seed) / wide(count), spec_of(result).dtype)


def wide(x: TensorLike) -> Tensor:
    """`x` in float64, for a formula whose steps could overflow or round in a narrower dtype."""
    return ops.Cast(x, "float64")
