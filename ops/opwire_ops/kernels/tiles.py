"""The general loop, which takes any fold and any table. The table is cut into tiles whose wide totals fit in cache.

The updates are sorted by tile, stably, and each tile is then folded and rounded by one thread, so a row gets its
updates in order at any thread count.
"""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.folds import folded
from opwire_ops.kernels.indices import Indices
from opwire_ops.kernels.intrinsics import prefetch
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.moves import as_words
from opwire_ops.kernels.rows import NO_PICKS, finish_rows, fold_row, picked, prefetch_row, rows_ahead
from opwire_ops.kernels.sorting import by_tile
from opwire_ops.kernels.team import Member, Team, ranges
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import Fold, Norm, Reduction

# Set by the sqrt_n and scatter_nd workloads of benchmarks/kernels.py, with their variants.
_TILE, _TILE_OF_SMALL_ROWS = 1 << 12, 1 << 15  # totals
_SMALL_ROW = 16  # bytes. Such updates move with the sort: fetching each later would waste most of a cache line


def fold_in_tiles(
    reduction: Reduction,
    at: Addresses,
    indices: Indices,
    source: Array,
    picks: Array,
    start: Array | None,
    empty: float,
) -> Array:
    if at.width * source.itemsize <= _SMALL_ROW and not picks.size:
        tiled = by_tile(at, indices, as_words(source, at.count, at.width), _TILE_OF_SMALL_ROWS // at.width)
        source, picks = tiled.cargo.view(source.dtype), NO_PICKS
    else:
        tiled = by_tile(at, indices, as_words(picks, picks.size, 1), _TILE // at.width)
        picks = tiled.cargo.view(np.int64).ravel()

    dtype = reduction.dtype(dtypes.name_of(source.dtype))
    table = np.empty((at.height, at.width), dtypes.NUMPY[dtype])
    fills = np.array([reduction.identity(dtype), empty], dtypes.accumulator(dtype))
    begin = np.empty(0, table.dtype) if start is None else start.ravel()
    counted = start is None and (bool(reduction.norm) or reduction.selects)
    team = Team(-(-at.height // tiled.tile_height), (at.count + at.height) * at.width)
    totals = np.empty((team.seats, tiled.tile_height, at.width), fills.dtype)
    counts = np.empty((team.seats, tiled.tile_height if counted else 0), np.int64)
    updates = source, picks, tiled.slots, tiled.bounds
    team.run(_fold_tiles, reduction.fold, reduction.norm, *updates, begin, fills, totals, counts, table)
    return table


@kernel
def _fold_tiles(
    me: Member,
    fold: Fold,
    norm: Norm,
    source: Array,
    picks: Array,
    slots: Array,
    bounds: Array,
    start: Array,
    fills: Array,
    all_totals: Out,
    all_counts: Out,
    table: Out,
) -> None:
    """`picks`, `start` and the counts are empty where the job has none. `fills` is the identity, then `empty`."""
    totals, counts = all_totals[me.seat], all_counts[me.seat]
    height, ahead, identity = len(totals), rows_ahead(source), fills[0]
    for first_tile, end_tile in ranges(me):
        for tile in range(first_tile, end_tile):
            rows = table[tile * height : (tile + 1) * height]
            for i in range(rows.size):
                store(totals, i, load(start, tile * totals.size + i) if start.size else identity)
            for i in range(counts.size):
                counts[i] = 0
            for chunk in range(len(bounds)):
                first, end = bounds[chunk, tile], bounds[chunk, tile + 1]
                skip = bounds[min(chunk + 1, len(bounds) - 1), tile] - first  # to the next run
                if source.shape[1] > 1 or picks.size:
                    for i in range(first, end):  # past the run's end, this prefetches for the next tile
                        prefetch_row(source, picked(picks, i + ahead))
                        prefetch_row(source, picked(picks, i + ahead // 3), True)
                        fold_row(fold, totals, load(slots, i), source, picked(picks, i))
                elif fold == Fold.ADD:
                    _fold_numbers(Fold.ADD, source, slots, first, end, skip, totals)
                else:
                    _fold_numbers(fold, source, slots, first, end, skip, totals)
                if counts.size:
                    for i in range(first, end):
                        counts[slots[i]] += 1
            finish_rows(norm, totals, counts, fills[1], rows)


@inline
def _fold_numbers(fold: Fold, source: Array, slots: Array, first: int, end: int, skip: int, totals: Array) -> None:
    """For rows of one column. Where `fold` is a constant, the choice among folds compiles away."""
    for i in range(first, end):
        prefetch(slots, i + skip, 1)
        prefetch(source, i + skip, 1)
        slot = load(slots, i)
        store(totals, slot, folded(fold, load(totals, slot), load(source, i)))
