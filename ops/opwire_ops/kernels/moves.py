"""Copying rows out of a table and into one. Bits are bits, so there is a loop for each word size, not dtype."""

import math

import numpy as np

from opwire_ops.addresses import Addresses
from opwire_ops.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.jit import Out, kernel, loop
from opwire_ops.kernels.locate import CHUNK, locate
from opwire_ops.kernels.rows import prefetch_row

_WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_AHEAD = 16  # rows to prefetch; set by the gather_nd workloads of benchmarks/kernels.py
_STEP_BYTES = 1 << 21  # of output a step: a huge page, so that two threads do not fault on the same one


def take(table: Array, at: Addresses) -> Array:
    """The addressed rows of `table`, with zeros where a position is dropped."""
    out = np.empty(at.picked_shape, table.dtype)
    if not out.size:
        at.check()
        return out
    source, target = _words(table, at.height, at.width), _words(out, at.count, at.width)
    step = max(1, min(CHUNK, _STEP_BYTES // target[0].nbytes))
    threads.in_steps(at.count, step, lambda first, end: _take(source, locate(at, first, end), target[first:end]))
    return out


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
def _take(table: Array, rows: Array, out: Out) -> None:
    last = rows.size - 1
    if out.shape[1] == 1:
        for i in range(rows.size):
            prefetch_row(table, rows[min(i + 4 * _AHEAD, last)])
            out[i, 0] = table[rows[i], 0] if rows[i] >= 0 else table.dtype.type(0)
        return
    for i in range(rows.size):
        prefetch_row(table, rows[min(i + _AHEAD, last)])
        if rows[i] >= 0:
            _copy(table[rows[i]], out[i])
        else:
            out[i] = 0


@kernel
def _put(updates: Array, rows: Array, top: int, bottom: int, table: Out) -> None:
    for i in range(rows.size):
        if top <= rows[i] < bottom:
            _copy(updates[i], table[rows[i]])


@loop
def _copy(source: Array, target: Array) -> None:
    for i in range(target.size):
        target[i] = source[i]
