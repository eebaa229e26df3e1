"""Copying rows out of a table and into one. A copy ignores the dtype, so there is one loop for each word size."""

import math

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import STREAM_ALIGNMENT, load, load_lanes, store, stream
from opwire_ops.kernels.indices import (
    OUT_OF_RANGE,
    Indices,
    indices_of,
    is_plain,
    listed,
    row_at,
    row_to_prefetch,
    specialised,
)
from opwire_ops.kernels.intrinsics import finish_streaming, prefetch_far, prefetch_once
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.kernels.locate import CHUNK, locate
from opwire_ops.kernels.rows import prefetch_row, rows_ahead
from opwire_ops.kernels.streaming import is_worth_streaming
from opwire_ops.kernels.team import Member, Team, give_up, ranges
from opwire_ops.reference.addresses import Addresses

_WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

# Set by the gather_nd workloads of benchmarks/kernels.py.
_WORDS_AHEAD, _INDICES_AHEAD = 128, 320  # positions
_POSITION_COST = 3  # of reading an index and fetching its row, in elements moved


def take(table: Array, at: Addresses) -> Array:
    """The addressed rows of `table`, with zeros where a position is dropped."""
    out = np.empty(at.picked_shape, table.dtype)
    if not out.size:
        at.check()
        return out
    source, target = as_words(table, at.height, at.width), as_words(out, at.count, at.width)
    row_bytes = at.width * out.itemsize
    streams = row_bytes % STREAM_ALIGNMENT == 0 and is_worth_streaming(out, out.nbytes)

    def copy(indices: Indices, rows: Array) -> None:
        if not Team(len(rows), len(rows) * (_POSITION_COST + row_bytes // 8)).run(
            _take, source, indices, streams, rows
        ):
            at.refuse()

    if is_plain(at):
        copy(indices_of(at), target)
    else:
        threads.in_steps(at.count, CHUNK, lambda a, b: copy(listed(locate(at, a, b), at.height), target[a:b]))
    return out


def put(table: Array, at: Addresses, updates: Array) -> Array:
    """A copy of `table` with `updates` written to the addressed rows, in order."""
    if not updates.size:
        at.check()
        return table.copy()
    out = np.empty_like(table)
    old, new = as_words(table, at.height, at.width), as_words(out, at.height, at.width)
    source = as_words(updates, at.count, at.width)

    def fill(top: int, bottom: int) -> None:  # each thread reads every index, and writes only its own rows
        new[top:bottom] = old[top:bottom]
        for first in range(0, at.count, CHUNK):
            _put(source[first:], locate(at, first, min(first + CHUNK, at.count)), top, bottom, new)

    threads.in_parts(at.height, threads.shares(table.size + updates.size, each=1), fill)
    return out


def as_words(array: Array, height: int, width: int) -> Array:
    """The array as rows of the largest unsigned words that divide them."""
    word = _WORDS[math.gcd(width * array.itemsize, 8)]
    return array.reshape(height, width).view(word)


@kernel
def _take(me: Member, table: Array, indices: Indices, streams: bool, out: Out) -> None:
    width, last, ahead = out.shape[1], len(out) - 1, rows_ahead(table)
    for first, end in ranges(me):
        if width == 1:
            _take_words(indices, me, table, first, end, out)
            continue
        for i in range(first, end):
            prefetch_row(table, row_to_prefetch(indices, min(i + ahead, last)))
            prefetch_row(table, row_to_prefetch(indices, min(i + ahead // 3, last)), True)
            row = row_at(indices, i)
            if row < 0:
                _take_nothing(me, row, out[i])
            elif streams:
                _stream_row(table, row, out, i)
            else:
                _copy_row(table, row, out, i)
    finish_streaming()


@specialised
def _take_words(indices: Indices, me: Member, table: Array, first: int, end: int, out: Array) -> None:
    for i in range(first, end):
        prefetch_far(table, row_to_prefetch(indices, min(i + _WORDS_AHEAD, end - 1)), 1)
        if indices.longs.size:
            prefetch_once(indices.longs, (i + _INDICES_AHEAD) * (2 if indices.second_size else 1), 1)
        row = row_at(indices, i)
        if row >= 0:
            store(out, i, load(table, row))
        else:
            _take_nothing(me, row, out[i])


@inline
def _take_nothing(me: Member, row: int, out: Array) -> None:
    for i in range(out.size):
        out[i] = 0
    if row == OUT_OF_RANGE:
        give_up(me)


@kernel
def _put(updates: Array, rows: Array, top: int, bottom: int, table: Out) -> None:
    for i in range(rows.size):
        if top <= rows[i] < bottom:
            _copy_row(updates, i, table, rows[i])


@loop
def _copy_row(table: Array, row: int, out: Array, position: int) -> None:
    width, column = out.shape[1], 0
    while column + 8 <= width:
        store(out, position * width + column, load_lanes(table, row * width + column, 8))
        column += 8
    for _ in range(7):  # unrolled: LLVM would otherwise spend more on vectorising it than it saves
        if column < width:
            store(out, position * width + column, load(table, row * width + column))
        column += 1


@loop
def _stream_row(table: Array, row: int, out: Array, position: int) -> None:
    """Copy a row that has an even number of 8-byte words."""
    width, column = out.shape[1], 0
    while column + 8 <= width:
        stream(out, position * width + column, load_lanes(table, row * width + column, 8))
        column += 8
    while column < width:
        stream(out, position * width + column, load_lanes(table, row * width + column, 2))
        column += 2
