"""Copying rows out of a table and into one. A copy ignores the dtype, so there is one loop for each word size."""

import math

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import STREAM_ALIGNMENT, load, load_lanes, store, stream
from opwire_ops.kernels.intrinsics import LINE, finish_streaming, prefetch
from opwire_ops.kernels.jit import Out, kernel, loop
from opwire_ops.kernels.locate import CHUNK, locate
from opwire_ops.kernels.rows import prefetch_row, rows_ahead
from opwire_ops.kernels.streaming import is_worth_streaming
from opwire_ops.reference.addresses import Addresses

_WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_STEP_BYTES = 1 << 21  # output bytes in a step: one huge page, so that two threads do not fault on the same page


def take(table: Array, at: Addresses) -> Array:
    """The addressed rows of `table`, with zeros where a position is dropped."""
    out = np.empty(at.picked_shape, table.dtype)
    if not out.size:
        at.check()
        return out
    source, target = _words(table, at.height, at.width), _words(out, at.count, at.width)
    row_bytes = at.width * out.itemsize
    streams = row_bytes % STREAM_ALIGNMENT == 0 and is_worth_streaming(out, out.nbytes)

    def copy(first: int, end: int) -> None:
        _take(source, locate(at, first, end), streams, target[first:end])

    threads.in_steps(at.count, max(1, min(CHUNK, _STEP_BYTES // row_bytes)), copy)
    return out


def copy_rows(table: Array, rows: Array, out: Array) -> None:
    """`out[: len(rows)] = table[rows]`, on this thread, for rows that are known to be in range."""
    _take(_words(table, *table.shape), rows, False, _words(out, *out.shape))


def put(table: Array, at: Addresses, updates: Array) -> Array:
    """A copy of `table` with `updates` written to the addressed rows, in order."""
    if not updates.size:
        at.check()
        return table.copy()
    out = np.empty_like(table)
    old, new = _words(table, at.height, at.width), _words(out, at.height, at.width)
    source = _words(updates, at.count, at.width)

    def fill(top: int, bottom: int) -> None:  # each thread reads every index, and writes only its own rows
        new[top:bottom] = old[top:bottom]
        for first in range(0, at.count, CHUNK):
            _put(source[first:], locate(at, first, min(first + CHUNK, at.count)), top, bottom, new)

    threads.in_parts(at.height, threads.shares(table.size + updates.size, each=1), fill)
    return out


def _words(array: Array, height: int, width: int) -> Array:
    word = _WORDS[math.gcd(width * array.itemsize, 8)]
    return array.reshape(height, width).view(word)


@kernel
def _take(table: Array, rows: Array, streams: bool, out: Out) -> None:
    width, last, ahead = out.shape[1], rows.size - 1, rows_ahead(table)
    if width == 1:
        for i in range(rows.size):
            prefetch(table, load(rows, min(i + ahead, last)), 1)
            store(out, i, load(table, rows[i]) if rows[i] >= 0 else np.uint64(0))
        return
    for i in range(rows.size):
        prefetch_row(table, load(rows, min(i + ahead, last)))
        if width * table.itemsize > LINE:  # prefetch again, since a busy processor drops many prefetches
            prefetch_row(table, load(rows, min(i + ahead // 4, last)))
        if rows[i] < 0:
            out[i] = 0
        elif streams:
            _stream_row(table, rows[i], out, i)
        else:
            _copy(table[rows[i]], out[i])
    finish_streaming()


@kernel
def _put(updates: Array, rows: Array, top: int, bottom: int, table: Out) -> None:
    for i in range(rows.size):
        if top <= rows[i] < bottom:
            _copy(updates[i], table[rows[i]])


@loop
def _copy(source: Array, target: Array) -> None:
    for i in range(target.size):
        target[i] = source[i]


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
