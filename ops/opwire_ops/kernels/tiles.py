"""The general loop, which takes any fold and any table. The table is cut into tiles whose wide totals fit in cache.

The updates are sorted by tile, stably, and each tile is then folded and rounded by one thread, so a row gets its
updates in order at any thread count.
"""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.folds import folded
from opwire_ops.kernels.intrinsics import prefetch
from opwire_ops.kernels.jit import Out, kernel
from opwire_ops.kernels.rows import finish_rows, fold_row, picked, prefetch_row, rows_ahead
from opwire_ops.kernels.sorting import by_tile
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import Fold, Norm, Reduction

# Set by the sqrt_n and scatter_nd workloads of benchmarks/kernels.py, with their variants.
_TILE, _TILE_OF_SMALL_ROWS = 1 << 12, 1 << 15  # totals
_SMALL_ROW = 16  # bytes. Such updates move with the sort: fetching each later would waste most of a cache line


def fold_in_tiles(
    reduction: Reduction, at: Addresses, source: Array, picks: Array, start: Array | None, empty: float, table: Array
) -> None:
    small = at.width * source.itemsize <= _SMALL_ROW and not picks.size
    parts = threads.shares(max(at.count, at.height) * at.width)
    most_rows = min((_TILE_OF_SMALL_ROWS if small else _TILE) // at.width, -(-at.height // parts))
    tiled = by_tile(at, source, picks, most_rows, moves_rows=small)
    cuts = tiled.cuts(parts)

    dtype = dtypes.name_of(table.dtype)
    fills = np.array([reduction.identity(dtype), empty], dtypes.accumulator(dtype))
    begin = np.empty(0, table.dtype) if start is None else start.ravel()
    counted = start is None and (bool(reduction.norm) or reduction.selects)

    def fold(part: int, _: int) -> None:
        totals = np.empty((tiled.tile_height, at.width), fills.dtype)
        counts = np.empty(tiled.tile_height if counted else 0, np.int64)
        how, updates = (reduction.fold, reduction.norm), (tiled.source, tiled.picks, tiled.slots, tiled.bounds)
        _fold_tiles(*how, *updates, cuts[part], cuts[part + 1], begin, fills, totals, counts, table)

    threads.in_steps(parts, 1, fold)


@kernel
def _fold_tiles(
    fold: Fold,
    norm: Norm,
    source: Array,
    picks: Array,
    slots: Array,
    bounds: Array,
    first_tile: int,
    end_tile: int,
    start: Array,
    fills: Array,
    totals: Out,
    counts: Out,
    table: Out,
) -> None:
    """`picks`, `start` and `counts` are empty where the job has none. `fills` is the identity, then `empty`."""
    height, ahead, identity = len(totals), rows_ahead(source), fills[0]
    for tile in range(first_tile, end_tile):
        rows = table[tile * height : (tile + 1) * height]
        for i in range(rows.size):
            store(totals, i, load(start, tile * totals.size + i) if start.size else identity)
        for i in range(counts.size):
            counts[i] = 0
        for chunk in range(len(bounds)):
            first, end = bounds[chunk, tile], bounds[chunk, tile + 1]
            if source.shape[1] == 1 and not picks.size:
                skip = bounds[min(chunk + 1, len(bounds) - 1), tile] - first  # to the next run
                for i in range(first, end):
                    prefetch(slots, i + skip, 1)
                    prefetch(source, i + skip, 1)
                    slot = load(slots, i)
                    store(totals, slot, folded(fold, load(totals, slot), load(source, i)))
            else:
                for i in range(first, end):  # past the run's end, this prefetches for the next tile
                    prefetch_row(source, picked(picks, i + ahead))
                    slot = load(slots, i)
                    fold_row(fold, totals, slot, slot, source, picked(picks, i), picked(picks, i + ahead // 4))
            if counts.size:
                for i in range(first, end):
                    counts[slots[i]] += 1
        finish_rows(norm, totals, counts, fills[1], rows)
