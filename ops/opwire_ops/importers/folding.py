"""Computing while importing: ops on constants, and the known elements of shapes that are only partly known."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.elementwise import Predicate
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.limits import MAX_RANK
from opwire_ops.core.spec import Known, Spec, bytes_of, concrete, size_of
from opwire_ops.graph.op import Op
from opwire_ops.runtime import local

SMALL_BYTES = 1024  # a result of this size is always folded, which covers all arithmetic on shapes
ALLOWANCE_BYTES = 256 << 20  # for all of a model's larger results together

_allowance: ContextVar[int] = ContextVar("allowance", default=0)

_ARITHMETIC = (ops.Add, ops.Subtract, ops.Multiply, ops.Floordiv, ops.TruncateDiv, ops.FloorMod, ops.Mod, ops.Neg)
_ELEMENTWISE = (*_ARITHMETIC, ops.Maximum, ops.Minimum, Predicate, ops.Cast)
_PICKS = (ops.Gather, ops.Slice, ops.StridedSlice, ops.Split, ops.SplitV, ops.Unstack, ops.Reverse)
_MOVES = (*_PICKS, ops.Concat, ops.Stack, ops.Reshape, ops.ExpandDims, ops.Squeeze, ops.Permute, ops.BroadcastTo)


@contextmanager
def one_model() -> Iterator[None]:
    """A block in which one model is imported, with a fresh allowance for its large folded results."""
    token = _allowance.set(ALLOWANCE_BYTES)
    try:
        yield
    finally:
        _allowance.reset(token)


def fold(op: Op, inputs: Sequence[Spec], results: Sequence[Spec]) -> list[Array] | None:
    """The outputs of an op on constants, or None if they are better left until the graph runs.

    A transposed weight is worth keeping. A result that outgrows its inputs is not: a few bytes of a model could
    ask for any amount of memory, and the saved graph would have to carry it.
    """
    largest = max(bytes_of(spec) or 0 for spec in inputs)
    size = sum(largest if (known := bytes_of(spec)) is None else known for spec in results)
    if size > SMALL_BYTES:
        if size > min(largest, _allowance.get()):
            return None
        _allowance.set(_allowance.get() - size)
    outputs: list[Array] = local.run(list(op), backend="numpy")
    return outputs


def deduce(op: Op, inputs: Sequence[Spec], results: list[Spec]) -> list[Spec]:
    """`results`, with each element that the known elements of `inputs` determine. The other elements are None."""
    if not isinstance(op, (*_ELEMENTWISE, *_MOVES, ops.Select)) or not all(map(_could_be_shape, [*inputs, *results])):
        return results
    values, known = zip(*map(_split, inputs), strict=True)
    if isinstance(op, _ELEMENTWISE):
        found = [reduce(np.logical_and, known)]
    elif isinstance(op, ops.Select):
        found = [known[0] & np.where(values[0], known[1], known[2])]
    else:
        moved = [operand.role.shared for operand in op._operands]
        if not all(is_moved or mask.all() for is_moved, mask in zip(moved, known, strict=True)):
            return results
        masks = [k if is_moved else v for is_moved, k, v in zip(moved, known, values, strict=True)]
        found = op._compute(*op._for_hooks(masks))
    with np.errstate(all="ignore"):
        arrays = op._compute(*op._for_hooks(values))
    return [_joined(np.asarray(x), mask, spec.dtype) for x, mask, spec in zip(arrays, found, results, strict=True)]


def _could_be_shape(spec: Spec) -> bool:
    size = size_of(spec.shape)
    return spec.dtype not in dtypes.FLOATS and size is not None and size <= 2 * MAX_RANK


def _joined(elements: Array, known: Array, dtype: str) -> Known:
    """The inverse of `_split`."""
    return Known(elements if known.all() else np.where(known, elements.astype(object), np.array(None)), dtype)


def _split(spec: Spec) -> tuple[Array, Array]:
    """The elements, with 1 standing for each that is not known, and which of them are known."""
    if isinstance(spec, Known) and spec.values.dtype != object:
        return spec.values, np.ones(spec.values.shape, bool)
    elements = spec.values if isinstance(spec, Known) else np.full(concrete(spec.shape), None)
    known = np.asarray(np.not_equal(elements, np.array(None)), bool)
    return np.where(known, elements, 1).astype(spec.dtype), known
