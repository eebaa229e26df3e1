"""What kernels do with whole rows."""

from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.elements import load, load_lanes, store
from opwire_ops.kernels.folds import divisor_of, folded, quotient
from opwire_ops.kernels.intrinsics import LINE, address_of, prefetch, prefetch_far
from opwire_ops.kernels.jit import inline, loop
from opwire_ops.reference.reductions import Fold, Norm

NO_PICKS = np.empty(0, np.int64)  # for a kernel's `picks`, where update i is simply row i of its source

# Set by the row workloads of benchmarks/kernels.py, at each of their widths.
_AHEAD_BYTES = 8192  # how far ahead to prefetch
_MAX_ROWS_AHEAD = 64
_LEADING_BYTES = 512  # prefetched of each row; the processor's own prefetcher finds the rest
_WIDE, _NARROW = 16, 4  # lanes


@inline
def picked(picks: Array, i: int) -> Any:
    """The source row of update `i`. Past the last update, the result is only good for a prefetch."""
    return load(picks, min(i, picks.size - 1)) if picks.size else i


@inline
def rows_ahead(table: Array) -> int:
    """How many rows ahead to prefetch."""
    return int(min(_AHEAD_BYTES // min(table.shape[1] * table.itemsize, _LEADING_BYTES), _MAX_ROWS_AHEAD))


@inline
def prefetch_row(table: Array, row: int, near: bool = False) -> None:
    """Into the second-level cache, or into the first if the row is `near`. Doing one and then the other is fastest."""
    width, column = table.shape[1], 0
    leading = min(width, _LEADING_BYTES // table.itemsize)
    while column < leading:
        _prefetch_line(table, row * width + column, near)
        column += LINE // table.itemsize
    if (address_of(table) | width * table.itemsize) % LINE:  # rows do not start where lines do
        _prefetch_line(table, row * width + leading - 1, near)


@inline
def _prefetch_line(table: Array, i: int, near: bool) -> None:
    if near:
        prefetch(table, i, 1)
    else:
        prefetch_far(table, i, 1)


@inline
def fold_row(fold: Fold, totals: Array, row: int, source: Array, update: int) -> None:
    """Fold `source[update]` into `totals[row]`."""
    width = totals.shape[1]
    i, end, shift = row * width, (row + 1) * width, (update - row) * width
    while i + _WIDE <= end:
        store(totals, i, folded(fold, load_lanes(totals, i, _WIDE), load_lanes(source, i + shift, _WIDE)))
        i += _WIDE
    while i + _NARROW <= end:
        store(totals, i, folded(fold, load_lanes(totals, i, _NARROW), load_lanes(source, i + shift, _NARROW)))
        i += _NARROW
    for _ in range(_NARROW - 1):  # unrolled: LLVM would otherwise spend more on vectorising it than it saves
        if i < end:
            store(totals, i, folded(fold, load(totals, i), load(source, i + shift)))
        i += 1


@loop
def finish_rows(norm: Norm, totals: Array, counts: Array, empty: float, rows: Array) -> None:
    """Round `totals` into `rows`. Where there are `counts`, normalise first, and fill in the empty rows."""
    width = rows.shape[1]
    for row in range(min(counts.size, len(rows))):
        count, divisor = counts[row], divisor_of(norm, counts[row])
        if count == 0 or divisor > 1:
            for i in range(row * width, (row + 1) * width):
                store(totals, i, quotient(load(totals, i), divisor) if count else empty)
    for i in range(rows.size):
        store(rows, i, load(totals, i))
