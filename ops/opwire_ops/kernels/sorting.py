"""Sorting updates by the tile of rows that they go to, and then by row. Updates to one row keep their order."""

from typing import NamedTuple

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.indices import OUT_OF_RANGE, Indices, row_at, specialised
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.team import Member, Team, give_up, ranges
from opwire_ops.reference.addresses import Addresses

# Set by the sqrt_n and scatter_nd workloads of benchmarks/kernels.py, at each of their sizes.
_SHORTEST_CHUNK, _LONGEST_CHUNK = 1 << 12, 1 << 15  # positions
_RUN = 128  # the fewest positions in a chunk for each tile
_TILE = 4096  # rows whose updates are sorted by row together, at most
_TILES_PER_THREAD = 8
_COST = 8  # of sorting one position, in elements moved


class Tiled(NamedTuple):
    """Each chunk of the updates, sorted by tile on its own."""

    cargo: Array  # what was moved with each update
    slots: Array  # each update's row within its tile
    bounds: Array  # by chunk and tile, where the tile's updates start; then where the last tile's end; then a spare
    tile_height: int


def by_tile(at: Addresses, indices: Indices, cargo: Array, most_rows: int) -> Tiled:
    """Sort the updates into tiles of at most `most_rows` rows, which must be 2^15 or less.

    `cargo` has a row of words for each update. If it is empty, the result's cargo is the updates' positions.
    """
    shift = max(1, min(most_rows, at.height // (_TILES_PER_THREAD * threads.count()))).bit_length() - 1
    tiles = ((at.height - 1) >> shift) + 1
    chunk = max(min(at.count // (2 * threads.count()), _LONGEST_CHUNK), _SHORTEST_CHUNK, _RUN * tiles)
    chunks = -(-at.count // chunk)
    moved, slots = np.empty((at.count, cargo.shape[1]), cargo.dtype), np.empty(at.count, np.int16)
    bounds, team = np.empty((chunks, tiles + 2), np.int64), Team(chunks, _COST * at.count)
    rows = np.empty((team.seats, -(-at.count // chunks)), np.int64)
    if not team.run(_sort_by_tile, indices, cargo, shift, rows, moved, slots, bounds):
        at.refuse()
    return Tiled(moved, slots, bounds, 1 << shift)


def by_row(at: Addresses, indices: Indices, picks: Array) -> tuple[Array, Array]:
    """The `picks` in order of row, or the positions if there are none, and the offset at which each row's begin."""
    tiled = by_tile(at, indices, picks.view(np.uint64).reshape(-1, 1), _TILE)
    order, offsets = np.empty(at.count, np.int64), np.empty(at.height + 1, np.int64)
    Team(tiled.bounds.shape[1] - 2, _COST * at.count + at.height).run(_sort_by_row, *tiled, order, offsets)
    return order[: offsets[-1]], offsets


def offsets_if_sorted(at: Addresses, indices: Indices) -> Array | None:
    """The position at which each row's updates begin, if they are in order, with the dropped ones first."""
    offsets = np.empty(at.height + 1, np.int64)
    return offsets if Team(at.count, at.count + at.height).run(_find_offsets, indices, at.count, offsets) else None


@kernel
def _find_offsets(me: Member, indices: Indices, count: int, offsets: Out) -> None:
    for first, end in ranges(me):
        last = _mark_rises(indices, me, first, end, offsets)
        if end == count:
            for row in range(last + 1, offsets.size):
                store(offsets, row, count)


@specialised
def _mark_rises(indices: Indices, me: Member, first: int, end: int, offsets: Array) -> int:
    """Returns the last row that it has an offset for."""
    last: int = max(row_at(indices, first - 1), -1) if first else -1
    for position in range(first, end):
        row = row_at(indices, position)
        if row != last:
            if row < last:  # as `OUT_OF_RANGE` always is
                give_up(me)
                break
            last += 1
            store(offsets, last, position)
            if last < row:  # seldom, since it takes an empty row
                offsets[last : row + 1] = position
                last = row
    return last


@kernel
def _sort_by_tile(
    me: Member, indices: Indices, cargo: Array, shift: int, spare: Out, moved: Out, slots: Out, bounds: Out
) -> None:
    """A counting sort of each chunk. `spare` has room for one chunk's rows on each thread."""
    rows, width = spare[me.seat], moved.shape[1]
    for first_chunk, end_chunk in ranges(me):
        for chunk in range(first_chunk, end_chunk):
            first, cursors = chunk * rows.size, bounds[chunk]
            count = min(rows.size, slots.size - first)
            for tile in range(cursors.size):
                store(cursors, tile, 0)
            _count_by_tile(indices, me, first, shift, rows[:count], cursors[2:])
            total = first
            for tile in range(cursors.size):
                total += load(cursors, tile)
                store(cursors, tile, total)
            if width == 1 and cargo.size:  # the same call, compiled for the commonest case
                _move_by_tile(rows[:count], first, shift, cargo, 1, cursors[1:], moved, slots)
            else:
                _move_by_tile(rows[:count], first, shift, cargo, width, cursors[1:], moved, slots)


@specialised
def _count_by_tile(indices: Indices, me: Member, first: int, shift: int, rows: Array, counts: Array) -> None:
    for i in range(rows.size):
        row = row_at(indices, first + i)
        store(rows, i, row)
        if row >= 0:
            store(counts, row >> shift, load(counts, row >> shift) + 1)
        elif row == OUT_OF_RANGE:
            give_up(me)


@inline
def _move_by_tile(
    rows: Array, first: int, shift: int, cargo: Array, width: int, cursors: Array, moved: Array, slots: Array
) -> None:
    """A tile's cursor ends up as the start of the next tile."""
    for i in range(rows.size):
        row = load(rows, i)
        if row >= 0:
            cursor = load(cursors, row >> shift)
            store(cursors, row >> shift, cursor + 1)
            store(slots, cursor, row & ((1 << shift) - 1))
            if not cargo.size:
                store(moved, cursor, first + i)
                continue
            for word in range(width):
                store(moved, cursor * width + word, load(cargo, (first + i) * width + word))


@kernel
def _sort_by_row(me: Member, cargo: Array, slots: Array, bounds: Array, height: int, order: Out, offsets: Out) -> None:
    """A counting sort of each tile, in which a row's cursor ends up as the offset of the next row."""
    for first_tile, end_tile in ranges(me):
        done = 0
        for chunk in range(len(bounds)):
            done += bounds[chunk, first_tile] - bounds[chunk, 0]
        if first_tile == 0:
            offsets[0] = 0
        for tile in range(first_tile, end_tile):
            cursors = offsets[tile * height + 1 : (tile + 1) * height + 1]
            for slot in range(cursors.size):
                store(cursors, slot, 0)
            for chunk in range(len(bounds)):
                for i in range(bounds[chunk, tile], bounds[chunk, tile + 1]):
                    store(cursors, load(slots, i), load(cursors, load(slots, i)) + 1)
            for slot in range(cursors.size):
                cursors[slot], done = done, done + cursors[slot]
            for chunk in range(len(bounds)):
                for i in range(bounds[chunk, tile], bounds[chunk, tile + 1]):
                    slot = load(slots, i)
                    cursor = load(cursors, slot)
                    store(cursors, slot, cursor + 1)
                    store(order, cursor, load(cargo, i))
