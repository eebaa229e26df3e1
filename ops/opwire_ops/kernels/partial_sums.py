"""Sums of many updates into a table that fits in cache. Reading the updates in order then beats sorting them.

Fixed stretches of the updates are summed into tables of their own, which are then added in order.
"""

import numpy as np

from opwire_ops import dtypes
from opwire_ops.addresses import Addresses
from opwire_ops.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load
from opwire_ops.kernels.intrinsics import flattened
from opwire_ops.kernels.jit import Out, kernel
from opwire_ops.kernels.locate import CHUNK, locate
from opwire_ops.kernels.rows import finish_rows, fold_each, prefetch_row
from opwire_ops.reductions import Fold, Norm, Reduction

# Set by the sqrt_n workloads of benchmarks/kernels.py.
_LARGEST_TABLE = 1 << 20  # totals; 8 MiB of the last-level cache for each thread
_MOST_STRETCHES = 16
_AHEAD = 8  # rows to prefetch
_BLOCK = 32  # rows that are added up and rounded while they are in cache


def _most_stretches(at: Addresses, picks: Array) -> int:
    """So many keep the partial tables small beside the updates; more so beside those of a fused gather."""
    updates_a_row = 64 if picks.size else 8
    return min(at.count // (updates_a_row * at.height), at.count * at.width // threads.GRAIN, _MOST_STRETCHES)


def is_crowded(at: Addresses, picks: Array) -> bool:
    return 0 < at.height * at.width <= _LARGEST_TABLE and _most_stretches(at, picks) > 0


def sum_in_stretches(reduction: Reduction, at: Addresses, source: Array, picks: Array, table: Array) -> None:
    stretches = 1 << (_most_stretches(at, picks).bit_length() - 1)  # a power of two divides among threads
    bands = -(-threads.count() // stretches)  # of rows, for threads left over; they do not change the sums
    totals = np.empty((stretches, at.height, at.width), dtypes.accumulator(dtypes.name_of(table.dtype)))
    counts = np.zeros((stretches, at.height), np.int64)

    def add(task: int, _: int) -> None:
        stretch, band = divmod(task, bands)
        start, stop = (at.count * k // stretches for k in (stretch, stretch + 1))
        top, bottom = (at.height * k // bands for k in (band, band + 1))
        totals[stretch, top:bottom] = 0
        for first in range(start, stop, CHUNK):
            rows = locate(at, first, min(first + CHUNK, stop))
            _add_rows(source, picks, first, rows, top, bottom, totals[stretch], counts[stretch])

    def finish(top: int, bottom: int) -> None:
        _add_stretches(reduction.norm, totals, counts, top, bottom, table)

    threads.in_steps(stretches * bands, 1, add)
    threads.in_parts(at.height, threads.shares(totals.size, each=1), finish)


@kernel
def _add_rows(
    source: Array, picks: Array, first: int, rows: Array, top: int, bottom: int, totals: Out, counts: Out
) -> None:
    if totals.shape[1] == 1 and not picks.size:
        values, sums = flattened(source)[first:], flattened(totals)
        for i in range(rows.size):
            row = np.uint64(rows[i])
            if top <= rows[i] < bottom:
                sums[row] += load(values, i)
                counts[row] += 1
        return
    for i in range(rows.size):
        ahead = min(i + _AHEAD, rows.size - 1)
        if top <= rows[ahead] < bottom:
            prefetch_row(source, picks[first + ahead] if picks.size else first + ahead)
            prefetch_row(totals, rows[ahead])
        if top <= rows[i] < bottom:
            fold_each(Fold.ADD, totals[rows[i]], source[picks[first + i] if picks.size else first + i])
            counts[rows[i]] += 1


@kernel
def _add_stretches(norm: Norm, totals: Out, counts: Out, top: int, bottom: int, table: Out) -> None:
    for row in range(top, bottom, _BLOCK):
        end = min(row + _BLOCK, bottom)
        sums, sizes = totals[0][row:end], counts[0][row:end]
        for stretch in range(1, len(totals)):
            fold_each(Fold.ADD, flattened(sums), flattened(totals[stretch][row:end]))
            fold_each(Fold.ADD, sizes, counts[stretch][row:end])
        finish_rows(norm, sums, sizes, 0, table[row:end])
