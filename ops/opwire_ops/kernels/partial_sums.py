"""Sums into a table that fits in cache. Reading the updates in order then beats sorting them.

Fixed stretches of the updates are summed into tables of their own, which are then added in order.
"""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.indices import OUT_OF_RANGE, Indices, row_at, specialised
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.rows import finish_rows, fold_row, picked, prefetch_row, rows_ahead
from opwire_ops.kernels.team import Member, Team, give_up, ranges
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import Fold, Norm, Reduction

# Set by the sqrt_n workloads of benchmarks/kernels.py, with their variants.
_LARGEST_TABLE = 1 << 20  # totals; 8 MiB of the last-level cache for each thread
_FEW_ROWS = 128  # of a table, which are too few to share out evenly once they are sorted
NARROW = 15  # columns so few that sorting a row costs more than adding it
_MAX_STRETCHES = 16
_BLOCK = 1024  # totals that are added up and rounded while they are in cache


def stretches_for(at: Addresses, picks: Array) -> int:
    """Into how many stretches to cut the updates; 0 if they are better sorted."""
    if not 0 < at.height * at.width <= _LARGEST_TABLE or (at.width > NARROW and at.height > _FEW_ROWS):
        return 0
    updates_per_row = 64 if picks.size else 8  # the fewest in a stretch, which keeps the partial tables small
    by_work = at.count * (at.width + 1) // threads.GRAIN
    most = min(at.count // (updates_per_row * at.height), by_work, _MAX_STRETCHES)
    if most > 1:
        return 1 << (most.bit_length() - 1)  # a power of two divides among threads
    return int(max(at.count, at.height) * at.width < 2 * threads.GRAIN)


def sum_in_stretches(
    reduction: Reduction, at: Addresses, indices: Indices, source: Array, picks: Array, stretches: int
) -> Array:
    dtype = reduction.dtype(dtypes.name_of(source.dtype))
    table = np.empty((at.height, at.width), dtypes.NUMPY[dtype])
    totals = np.empty((stretches, at.height, at.width), dtypes.accumulator(dtype))
    counts = np.zeros((stretches, at.height if reduction.norm else 0), np.int64)
    if not Team(stretches, at.count * (at.width + 1)).run(_add_rows, indices, at.count, source, picks, totals, counts):
        at.refuse()
    Team(at.height, totals.size).run(_add_stretches, reduction.norm, totals, counts, table)
    return table


@kernel
def _add_rows(me: Member, indices: Indices, count: int, source: Array, picks: Array, sums: Out, sizes: Out) -> None:
    """Add each update to its row of its stretch's `sums`, and count it unless `sizes` is empty."""
    stretches, _, width = sums.shape
    for first_stretch, end_stretch in ranges(me):
        for stretch in range(first_stretch, end_stretch):
            first, end = count * stretch // stretches, count * (stretch + 1) // stretches
            totals, counts, ahead = sums[stretch], sizes[stretch], rows_ahead(source)
            for i in range(totals.size):
                store(totals, i, 0)
            if width == 1 and not picks.size:
                _add_numbers(indices, me, source, first, end, totals, counts)
            elif width <= 3 and not picks.size:
                _add_narrow(me, indices, source, first, end, width, totals, counts)
            else:
                for i in range(first, end):
                    row = row_at(indices, i)
                    if row >= 0:
                        prefetch_row(source, picked(picks, i + ahead))
                        fold_row(Fold.ADD, totals, row, source, picked(picks, i))
                        _count(counts, row)
                    elif row == OUT_OF_RANGE:
                        give_up(me)


@specialised
def _add_numbers(
    indices: Indices, me: Member, source: Array, first: int, end: int, totals: Array, counts: Array
) -> None:
    if counts.size:  # the same call, compiled for each case
        _add_narrow(me, indices, source, first, end, 1, totals, counts)
    else:
        _add_narrow(me, indices, source, first, end, 1, totals, counts)


@inline
def _add_narrow(
    me: Member, indices: Indices, source: Array, first: int, end: int, width: int, totals: Array, counts: Array
) -> None:
    """For rows of one to three columns, whose loop is unrolled."""
    for i in range(first, end):
        row = row_at(indices, i)
        if row >= 0:
            for column in range(3):
                if column < width:
                    at = row * width + column
                    store(totals, at, load(totals, at) + load(source, i * width + column))
            _count(counts, row)
        elif row == OUT_OF_RANGE:
            give_up(me)


@inline
def _count(counts: Array, row: int) -> None:
    if counts.size:
        store(counts, row, load(counts, row) + 1)


@kernel
def _add_stretches(me: Member, norm: Norm, totals: Out, counts: Out, table: Out) -> None:
    step = max(1, _BLOCK // table.shape[1])
    for top, bottom in ranges(me):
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
