"""What kernels do with whole rows."""

import numpy as np

from opwire_ops.dtypes import Array
from opwire_ops.kernels.elements import folded, load, store
from opwire_ops.kernels.intrinsics import flattened, prefetch
from opwire_ops.kernels.jit import inline, loop
from opwire_ops.reductions import Fold, Norm

_AHEAD_BYTES = 512  # of a longer row, the processor's own prefetcher finds the rest


@loop
def fold_row(fold: Fold, totals: Array, row: Array) -> None:
    """Fold `row` into `totals`. A constant `fold` lets LLVM vectorise the loops that matter most."""
    if fold == Fold.ADD:
        fold_each(Fold.ADD, totals, row)
    elif fold == Fold.MAX:
        fold_each(Fold.MAX, totals, row)
    else:
        fold_each(fold, totals, row)


@loop
def fold_each(fold: Fold, totals: Array, row: Array) -> None:
    for i in range(totals.size):
        totals[i] = folded(fold, totals[i], load(row, i))


@inline
def prefetch_row(table: Array, row: int) -> None:
    size = table.shape[1] * table.itemsize
    prefetch(table, row * size)
    if size > 8:
        for offset in range(64, min(size, _AHEAD_BYTES) + 63, 64):
            prefetch(table, row * size + min(offset, size - 1))


@loop
def finish_rows(norm: Norm, totals: Array, counts: Array, empty: float, rows: Array) -> None:
    """Round `totals` into `rows`. Where there are `counts`, normalise first, and fill in the empty rows."""
    for row in range(min(counts.size, len(rows))):
        values = totals[row]
        if counts[row] == 0:
            for i in range(values.size):
                values[i] = empty
        elif norm != Norm.NONE:
            divisor = counts[row] if norm == Norm.COUNT else np.sqrt(counts[row])
            for i in range(values.size):
                values[i] /= divisor
    flat, target = flattened(totals), flattened(rows)
    for i in range(target.size):
        store(target, i, flat[i])
