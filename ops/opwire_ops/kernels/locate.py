"""Turning indices into row numbers, and checking them on the way. Every indexed kernel starts here."""

from typing import Any

import numpy as np

from opwire_ops.addresses import Addresses
from opwire_ops.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.jit import Out, inline, kernel

CHUNK = 1 << 16  # positions located at a time, so that their rows are still in cache when they are used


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
    """Whether every index is in range. Each batch has its `own` indices, or else they share them."""
    depth, valid, done = sizes.size, True, 0
    while done < rows.size:
        batch, within = divmod(first + done, per_batch)
        part = rows[done : done + per_batch - within]
        given = indices[(first + done if own else within) * depth :]
        if depth == 1:  # apart, because it vectorises
            size = sizes[0]
            for i in range(part.size):
                index, fits = _resolved(given[i], size, drops)
                part[i] = batch * size + index
                valid &= fits
        else:
            for i in range(part.size):
                row = batch
                for column in range(depth):
                    index, fits = _resolved(given[np.uint64(i * depth + column)], sizes[column], False)
                    row = row * sizes[column] + index
                    valid &= fits
                part[i] = row
        done += part.size
    return valid


@inline
def _resolved(given: int, size: int, drops: bool) -> tuple[np.int64, Any]:
    index = np.int64(given)
    wrapped = (given > 0) & (index < 0)  # a uint64 past 2^63
    if index < 0 and not drops:
        index += size
    return index, (index < size) & ((index >= 0) | drops) & ~wrapped
