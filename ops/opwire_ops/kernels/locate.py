"""Listing the row numbers of any indices, and checking them on the way. `indices.py` spares plain ones this pass."""

from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.intrinsics import prefetch
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.reference.addresses import Addresses

CHUNK = 1 << 16  # positions located at a time, so that their rows are still in cache when they are used
_BLOCK = 512  # positions that are still in the first-level cache if `_locate_any` must read them again
_AHEAD = 256  # indices to prefetch; set by the scalar workloads of benchmarks/kernels.py


def locate(at: Addresses, first: int, end: int, rows: Array | None = None) -> Array:
    """`at.rows()[first:end]`."""
    rows = np.empty(end - first, np.int64) if rows is None else rows
    sizes = np.array(at.sizes, np.int64)
    per_batch = at.count // at.batches
    if not _locate(at.indices.ravel(), sizes, at.tuples, at.segments, per_batch, first, rows):
        at.check()
    return rows


def locate_all(at: Addresses) -> Array:
    """`at.rows()`, or none at all if the rows are empty."""
    if 0 in at.picked_shape:
        at.check()
        return np.empty(0, np.int64)
    rows = np.empty(at.count, np.int64)
    threads.in_steps(at.count, threads.GRAIN, lambda first, end: locate(at, first, end, rows[first:end]))
    return rows


@kernel
def _locate(indices: Array, sizes: Array, own: bool, drops: bool, per_batch: int, first: int, rows: Out) -> bool:
    """Fill `rows`, and return whether every index is in range. Batches share the indices unless each has its `own`."""
    depth, valid, done = sizes.size, True, 0
    while done < rows.size:
        batch, within = divmod(first + done, per_batch)
        part = rows[done : done + min(per_batch - within, _BLOCK)]
        given = indices[(first + done if own else within) * depth :]
        if not _locate_plain(given, sizes, batch, part):
            valid &= _locate_any(given, sizes, drops, batch, part)
        done += part.size
    return valid


@loop
def _locate_plain(given: Array, sizes: Array, batch: int, rows: Array) -> bool:
    """A fast loop for tuples of one or two indices that are in range and not negative. Returns whether all were."""
    faults = 0  # its sign bit gets set if an index is negative or past its axis
    if sizes.size == 1:
        size = sizes[0]
        for i in range(rows.size):
            index = np.int64(load(given, i))
            faults |= index | (size - 1 - index)
            store(rows, i, batch * size + index)
    elif sizes.size == 2:
        height, width = sizes[0], sizes[1]
        for i in range(rows.size):
            prefetch(given, 2 * i + _AHEAD, 1)
            row, column = np.int64(load(given, 2 * i)), np.int64(load(given, 2 * i + 1))
            faults |= row | (height - 1 - row) | column | (width - 1 - column)
            store(rows, i, (batch * height + row) * width + column)
    return 1 <= sizes.size <= 2 and faults >= 0


@loop
def _locate_any(given: Array, sizes: Array, drops: bool, batch: int, rows: Array) -> bool:
    valid, depth = True, sizes.size
    rows[:] = batch
    for column in range(depth):
        size = sizes[column]
        for i in range(rows.size):
            index, fits = _resolved(load(given, i * depth + column), size, drops)
            rows[i] = rows[i] * size + index
            valid &= fits
    return valid


@inline
def _resolved(given: int, size: int, drops: bool) -> tuple[np.int64, Any]:
    index = np.int64(given)
    wrapped = (given > 0) & (index < 0)  # a uint64 past 2^63
    if index < 0 and not drops:
        index += size
    return index, (index < size) & ((index >= 0) | drops) & ~wrapped
