"""Sums into a table that fits in cache. Reading the updates in order then beats sorting them.

Fixed stretches of the updates are summed into tables of their own, which are then added in order.
"""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.locate import CHUNK, locate
from opwire_ops.kernels.rows import finish_rows, fold_row, picked, prefetch_row, rows_ahead
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import Fold, Norm

# Set by the sqrt_n workloads of benchmarks/kernels.py, with their variants.
_LARGEST_TABLE = 1 << 20  # totals; 8 MiB of the last-level cache for each thread
_NARROW = 8  # columns so few that sorting a row costs more than adding it
_MAX_STRETCHES = 16
_AHEAD = 4  # updates whose totals are prefetched
_BLOCK = 1024  # totals that are added up and rounded while they are in cache


def stretches_for(at: Addresses, picks: Array) -> int:
    """Into how many stretches to cut the updates; 0 if they are better sorted."""
    if not 0 < at.height * at.width <= _LARGEST_TABLE:
        return 0
    updates_per_row = 64 if picks.size else 8  # the fewest in a stretch, which keeps the partial tables small
    by_work = at.count * (at.width + 1) // threads.GRAIN
    most = min(at.count // (updates_per_row * at.height), by_work, _MAX_STRETCHES)
    if most > 1:
        return 1 << (most.bit_length() - 1)  # a power of two divides among threads
    return int(at.width <= _NARROW or max(at.count, at.height) * at.width < 2 * threads.GRAIN)


def sum_in_stretches(norm: Norm, at: Addresses, source: Array, picks: Array, stretches: int, table: Array) -> None:
    totals = np.empty((stretches, at.height, at.width), dtypes.accumulator(dtypes.name_of(table.dtype)))
    counts = np.zeros((stretches, at.height if norm else 0), np.int64)

    def add(stretch: int, _: int) -> None:
        start, stop = at.count * stretch // stretches, at.count * (stretch + 1) // stretches
        totals[stretch] = 0
        for first in range(start, stop, CHUNK):
            rows = locate(at, first, min(first + CHUNK, stop))
            _add_rows(source, picks, first, rows, totals[stretch], counts[stretch])

    def finish(top: int, bottom: int) -> None:
        _add_stretches(norm, totals, counts, top, bottom, table)

    threads.in_steps(stretches, 1, add)
    threads.in_parts(at.height, threads.shares(totals.size // 2, each=1), finish)


@kernel
def _add_rows(source: Array, picks: Array, first: int, rows: Array, totals: Out, counts: Out) -> None:
    """Add each update to its row of `totals`, and count it unless `counts` is empty."""
    width = totals.shape[1]
    if width == 1 and not picks.size:
        _add_narrow(source, first, rows, 1, totals, counts)
    elif width == 2 and not picks.size:
        _add_narrow(source, first, rows, 2, totals, counts)
    elif width == 3 and not picks.size:
        _add_narrow(source, first, rows, 3, totals, counts)
    else:
        ahead = rows_ahead(source)
        for i in range(rows.size):
            if picks.size:
                prefetch_row(source, picked(picks, first + i + ahead))
                prefetch_row(source, picked(picks, first + i + ahead // 4))
            if rows[i] >= 0:
                later = load(rows, min(i + _AHEAD, rows.size - 1))
                fold_row(Fold.ADD, totals, rows[i], later, source, picked(picks, first + i), first + i + ahead)
                _count(counts, rows[i])


@inline
def _add_narrow(source: Array, first: int, rows: Array, width: int, totals: Array, counts: Array) -> None:
    """`_add_rows` for rows of one to three columns. `width` is a constant, so the column loop compiles away."""
    for i in range(rows.size):
        row = rows[i]
        if row >= 0:
            for column in range(3):
                if column < width:
                    at = row * width + column
                    store(totals, at, load(totals, at) + load(source, (first + i) * width + column))
            _count(counts, row)


@inline
def _count(counts: Array, row: int) -> None:
    if counts.size:
        store(counts, row, load(counts, row) + 1)


@kernel
def _add_stretches(norm: Norm, totals: Out, counts: Out, top: int, bottom: int, table: Out) -> None:
    step = max(1, _BLOCK // table.shape[1])
    for row in range(top, bottom, step):
        end = min(row + step, bottom)
        sums, sizes = totals[0][row:end], counts[0][row:end]
        for stretch in range(1, len(totals)):
            more_sums, more_sizes = totals[stretch][row:end], counts[stretch][row:end]
            for i in range(sums.size):
                store(sums, i, load(sums, i) + load(more_sums, i))
            for i in range(sizes.size):
                sizes[i] += more_sizes[i]
        finish_rows(norm, sums, sizes, 0, table[row:end])
