"""Reductions of rows that share an address, in NumPy. The kernels must agree with these."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.blocks import blocks, largest_block


class Fold(IntEnum):
    """The operation that combines a running total with the next value."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    MAX = 4
    MIN = 5


class Norm(IntEnum):
    """What a total is divided by."""

    NONE = 0
    COUNT = 1
    ROOT_OF_COUNT = 2


_UFUNCS: tuple[np.ufunc, ...] = (np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum)


@dataclass(frozen=True)
class Reduction:
    """How several values become one: a fold, and then a division of the total."""

    fold: Fold
    norm: Norm = Norm.NONE

    @property
    def selects(self) -> bool:
        """Whether the result is one of the values, as for a max or a min."""
        return self.fold in (Fold.MAX, Fold.MIN)

    def dtype(self, dtype: str) -> str:
        """The result's dtype for data of `dtype`."""
        return dtypes.real(dtype) if self.norm else dtype

    def identity(self, dtype: str) -> float:
        if self.selects:
            return dtypes.full_range(dtype)[self.fold is Fold.MIN]
        return int(self.fold in (Fold.MULTIPLY, Fold.DIVIDE))

    def normalise(self, totals: Array, counts: Array | int) -> Array:
        if not self.norm:
            return totals
        counts = np.maximum(counts, 1)
        return np.asarray(totals / (counts if self.norm is Norm.COUNT else np.sqrt(counts)))


SUM, PROD, MAX, MIN = map(Reduction, (Fold.ADD, Fold.MULTIPLY, Fold.MAX, Fold.MIN))
MEAN, SQRT_N = Reduction(Fold.ADD, Norm.COUNT), Reduction(Fold.ADD, Norm.ROOT_OF_COUNT)


def combine(
    reduction: Reduction, at: Addresses, updates: Array, *, start: Array | None = None, empty: float = 0
) -> Array:
    """The table in which each row combines, in order, the updates addressed to it.

    A row begins as its row of `start`. Without one, a row that gets no update is `empty`.
    """
    dtype = reduction.dtype(dtypes.name_of(updates.dtype))
    result = np.full(at.table_shape, empty, dtypes.NUMPY[dtype]) if start is None else start.copy()
    if not updates.size:
        at.check()
        return result
    table, rows, wide = result.reshape(at.height, at.width), at.rows(), dtypes.accumulator(dtype)
    kept, source = np.flatnonzero(rows >= 0), updates.reshape(at.count, at.width)
    touched, groups, counts = np.unique(rows[kept], return_inverse=True, return_counts=True)
    totals = np.empty((len(touched), at.width), wide)
    for block in blocks(*totals.shape):
        totals[block] = reduction.identity(dtype) if start is None else table[touched[block]]
    for block in blocks(len(kept), at.width):
        _UFUNCS[reduction.fold].at(totals, groups[block], source[kept[block]].astype(wide))
    for block in blocks(*totals.shape):
        table[touched[block]] = dtypes.convert(reduction.normalise(totals[block], counts[block, None]), dtype)
    return result


def combine_scratch(at: Addresses) -> int:
    """The bytes that `combine` works in: the sort of the positions, the touched rows' totals, and one block."""
    totals = 8 * min(at.count, at.height) * at.width
    return at.scratch(per_position=80) + totals + 24 * largest_block(at.count, at.width)


def merge(reduction: Reduction, inputs: Sequence[Array], count: int) -> Array:
    """Arrays of one shape, combined element by element and normalised as if there were `count` arrays."""
    dtype = reduction.dtype(dtypes.name_of(inputs[0].dtype))
    result = np.empty(inputs[0].shape, dtypes.NUMPY[dtype])
    for block in blocks(result.size):
        first, *rest = (array.ravel()[block] for array in inputs)
        totals = first.astype(dtypes.accumulator(dtype))
        for values in rest:
            _UFUNCS[reduction.fold](totals, values, out=totals, dtype=totals.dtype)
        result.ravel()[block] = dtypes.convert(reduction.normalise(totals, count), dtype)
    return result
