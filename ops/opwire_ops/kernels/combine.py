"""`reductions.combine` on Numba: the one loop behind segment reductions, scatters and fused pooling.

The table is cut into tiles whose wide totals fit in cache. The updates are sorted by tile, stably, and each
tile is then folded and rounded by one thread, so a row meets its updates in order at any thread count.
"""

import numpy as np

from opwire_ops import dtypes, reductions
from opwire_ops.addresses import Addresses, Picked
from opwire_ops.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import folded, load
from opwire_ops.kernels.intrinsics import flattened
from opwire_ops.kernels.jit import Out, kernel, loop
from opwire_ops.kernels.locate import CHUNK, locate
from opwire_ops.kernels.partial_sums import is_crowded, sum_in_stretches
from opwire_ops.kernels.rows import finish_rows, fold_row, prefetch_row
from opwire_ops.reductions import Fold, Norm, Reduction

# Both are set by the sqrt_n and scatter_nd workloads of benchmarks/kernels.py.
_TILE = 1 << 13  # totals in a tile
_AHEAD = 16  # rows to prefetch

_NO_PICKS = np.empty(0, np.int64)


def combine(
    reduction: Reduction,
    at: Addresses,
    updates: Array | Picked,
    *,
    start: Array | None = None,
    empty: float = 0,
) -> Array:
    if 0 in at.picked_shape:
        return reductions.combine(reduction, at, np.empty(0, updates.dtype), start=start, empty=empty)
    dtype = reduction.dtype(dtypes.name_of(updates.dtype))
    out = np.empty(at.table_shape, dtypes.NUMPY[dtype])
    if isinstance(updates, Picked):
        source, picks = updates.table, updates.rows
    else:
        source, picks = updates.reshape(at.count, at.width), _NO_PICKS
    table = out.reshape(at.height, at.width)

    if reduction.fold is Fold.ADD and start is None and is_crowded(at, picks):
        sum_in_stretches(reduction, at, source, picks, table)
        return out

    parts = threads.shares(max(at.count, at.height) * at.width)
    shift = max(1, min(_TILE // at.width, -(-at.height // parts))).bit_length() - 1  # 2^shift rows a tile
    tiles = ((at.height - 1) >> shift) + 1
    entries, bounds = _sorted_by_tile(at, shift, tiles)
    wide = dtypes.accumulator(dtype)
    fills = np.array([reduction.identity(dtype), empty], wide)
    begin = np.empty(0, out.dtype) if start is None else start.ravel()
    counted = start is None and (bool(reduction.norm) or reduction.selects)

    def fold(first: int, end: int) -> None:
        totals = np.empty((1 << shift, at.width), wide)
        counts = np.empty(1 << shift if counted else 0, np.int64)
        how = reduction.fold, reduction.norm
        _fold_tiles(*how, source, picks, entries, bounds, first, end, begin, fills, totals, counts, table)

    threads.in_parts(tiles, parts, fold)
    return out


def _sorted_by_tile(at: Addresses, shift: int, tiles: int) -> tuple[Array, Array]:
    """Each chunk of positions sorted on its own; `bounds[chunk, tile]` is where a tile's run starts in it.

    An entry holds a position within its chunk and a row within its tile, in 16 bits each.
    """
    entries = np.empty(at.count, np.uint32)
    bounds = np.zeros((-(-at.count // CHUNK), tiles + 2), np.uint32)

    def sort(first: int, end: int) -> None:
        _sort(locate(at, first, end), shift, entries[first:end], bounds[first // CHUNK])

    threads.in_steps(at.count, CHUNK, sort)
    return entries, bounds


@kernel
def _sort(rows: Array, shift: int, entries: Out, bounds: Out) -> None:
    for i in range(rows.size):
        if rows[i] >= 0:
            bounds[np.uint64((rows[i] >> shift) + 2)] += 1
    for tile in range(2, bounds.size):
        bounds[tile] += bounds[tile - 1]
    for i in range(rows.size):  # a tile's cursor ends up as the start of the next tile
        if rows[i] >= 0:
            cursor = np.uint64((rows[i] >> shift) + 1)
            entries[bounds[cursor]] = i << 16 | rows[i] & ((1 << shift) - 1)
            bounds[cursor] += 1


@kernel
def _fold_tiles(
    fold: Fold,
    norm: Norm,
    source: Array,
    picks: Array,
    entries: Array,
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
    height, flat = totals.shape[0], flattened(totals)
    for tile in range(first_tile, end_tile):
        rows = table[tile * height : (tile + 1) * height]
        if start.size:
            begin = start[tile * totals.size :]
            for i in range(rows.size):
                flat[i] = load(begin, i)
        else:
            identity = fills[0]
            for i in range(rows.size):
                flat[i] = identity
        for i in range(counts.size):
            counts[i] = 0
        for chunk in range(len(bounds)):
            base = chunk * CHUNK
            run = entries[base + bounds[chunk, tile] : base + bounds[chunk, -1]]
            length = np.int64(bounds[chunk, tile + 1]) - np.int64(bounds[chunk, tile])
            _fold_run(fold, source, picks, base, run, length, totals, counts)
        finish_rows(norm, totals, counts, fills[1], rows)


@loop
def _fold_run(
    fold: Fold,
    source: Array,
    picks: Array,
    base: int,
    run: Array,
    length: np.int64,
    totals: Array,
    counts: Array,
) -> None:
    """Fold the first `length` entries of `run`. Those after them are the next tile's, and worth prefetching."""
    for i in range(length):
        ahead, position = base + (run[min(i + _AHEAD, run.size - 1)] >> 16), base + (run[i] >> 16)
        if picks.size:
            ahead, position = picks[ahead], picks[position]
        prefetch_row(source, ahead)
        row, update = np.uint64(run[i] & 0xFFFF), source[np.uint64(position)]
        if update.size == 1:
            totals[row, 0] = folded(fold, totals[row, 0], load(update, 0))
        else:
            fold_row(fold, totals[row], update)
        if counts.size:
            counts[row] += 1
