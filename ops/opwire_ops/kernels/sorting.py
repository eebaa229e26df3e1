"""Sorting updates by the tile of rows that they go to, and then by row. Updates to one row keep their order."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.jit import Out, kernel
from opwire_ops.kernels.locate import CHUNK, locate
from opwire_ops.kernels.moves import copy_rows
from opwire_ops.kernels.rows import NO_PICKS, picked
from opwire_ops.reference.addresses import Addresses

_RUN = 128  # the fewest positions in a chunk for each tile; set by benchmarks/kernels.py at ten times the size


class Tiled(NamedTuple):
    """Each chunk of the updates, sorted by tile on its own."""

    source: Array
    picks: Array
    slots: Array  # each update's row within its tile
    bounds: Array  # by chunk and tile, where the tile's updates start; then where the last tile's end
    tile_height: int

    def cuts(self, parts: int) -> list[int]:
        """The tiles at which to cut so that the parts have equal work, however skewed the updates."""
        if parts == 1:
            return [0, self.bounds.shape[1] - 1]
        work = [updates + tile * self.tile_height for tile, updates in enumerate(self.bounds.sum(0).tolist())]
        return [bisect_left(work, work[0] + (work[-1] - work[0]) * part // parts) for part in range(parts + 1)]

    def by_row(self, first_tile: int, end_tile: int) -> tuple[Array, Array]:
        """The rows and the picks of these tiles' updates, in order of row."""
        count = sum(self.bounds[:, end_tile].tolist()) - sum(self.bounds[:, first_tile].tolist())
        rows, picks = np.empty(count, np.int64), np.empty(count, np.int64)
        cursors = np.empty(self.tile_height, np.int64)
        _sort_by_row(self.picks, self.slots, self.bounds, first_tile, end_tile, cursors, rows, picks)
        return rows, picks


def by_tile(at: Addresses, source: Array, picks: Array, most_rows: int, *, moves_rows: bool = False) -> Tiled:
    """Sort the updates into tiles of at most `most_rows` rows, which must be 2^15 or less.

    With `moves_rows`, the updates themselves are moved, and the result has no picks.
    """
    shift = max(1, most_rows).bit_length() - 1
    tiles = ((at.height - 1) >> shift) + 1
    chunks = -(-at.count // max(CHUNK, _RUN * tiles))
    chunk = -(-at.count // chunks)
    slots, bounds = np.empty(at.count, np.int16), np.zeros((chunks, tiles + 2), np.int64)
    moved, order = (np.empty_like(source), NO_PICKS) if moves_rows else (source, np.empty(at.count, np.int64))

    def sort(first: int, end: int) -> None:
        own = np.empty(end - first, np.int64) if moves_rows else order[first:end]
        kept = _sort_by_tile(locate(at, first, end), picks, first, shift, own, slots[first:end], bounds[first // chunk])
        if moves_rows:
            copy_rows(source, own[:kept], moved[first:end])

    threads.in_steps(at.count, chunk, sort)
    return Tiled(moved, order, slots, bounds[:, :-1].copy(), 1 << shift)


@kernel
def _sort_by_tile(rows: Array, picks: Array, first: int, shift: int, order: Out, slots: Out, bounds: Out) -> int:
    """A counting sort of the chunk at `first`. Returns how many of its positions are not dropped."""
    for i in range(rows.size):
        if rows[i] >= 0:
            tile = (rows[i] >> shift) + 2
            store(bounds, tile, load(bounds, tile) + 1)
    for tile in range(2, bounds.size):
        bounds[tile] += bounds[tile - 1]
    for i in range(rows.size):  # a tile's cursor ends up as the start of the next tile
        row = rows[i]
        if row >= 0:
            cursor = load(bounds, (row >> shift) + 1)
            store(bounds, (row >> shift) + 1, cursor + 1)
            store(order, cursor, picked(picks, first + i))
            store(slots, cursor, row & ((1 << shift) - 1))
    for tile in range(bounds.size):
        bounds[tile] += first
    return int(bounds[-1] - first)


@kernel
def _sort_by_row(
    picks: Array, slots: Array, bounds: Array, first_tile: int, end_tile: int, cursors: Out, rows: Out, order: Out
) -> None:
    done = 0
    for tile in range(first_tile, end_tile):
        for slot in range(cursors.size):
            cursors[slot] = 0
        for chunk in range(len(bounds)):
            for i in range(bounds[chunk, tile], bounds[chunk, tile + 1]):
                cursors[load(slots, i)] += 1
        for slot in range(cursors.size):
            cursors[slot], done = done, done + cursors[slot]
        for chunk in range(len(bounds)):
            for i in range(bounds[chunk, tile], bounds[chunk, tile + 1]):
                slot = load(slots, i)
                cursor = load(cursors, slot)
                store(cursors, slot, cursor + 1)
                store(rows, cursor, tile * cursors.size + slot)
                store(order, cursor, load(picks, i))
