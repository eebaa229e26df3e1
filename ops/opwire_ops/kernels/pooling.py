"""`pooling.pool` on Numba. A bag's totals stay in registers, so this is also how sorted updates are summed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.elements import lanes_for, load, load_lanes, load_padded, load_weighted, store, store_cropped
from opwire_ops.kernels.folds import added, divisor_of, greater, quotient
from opwire_ops.kernels.intrinsics import LINE, address_of, prefetch, prefetch_far
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.kernels.team import Member, Team, ranges
from opwire_ops.reference.reductions import Norm, Reduction

# Set by the pooling workloads of benchmarks/kernels.py, at each of their widths.
_WIDE, _NARROW = 64, 8  # columns summed at a time
_FAR, _NEAR = 32, 12  # rows ahead to prefetch, into the second-level cache and then into the first
_GROUP = 64  # rows that stay in cache from their first columns to their last
_PADDING = 16  # totals that keep one thread's off the next thread's cache lines


class _Bags(NamedTuple):
    """Which of a table's rows are in each bag."""

    rows: Array  # empty if they are simply all rows, in order
    offsets: Array
    height: int
    stride: int  # elements from one row to the next
    one: float = 1.0  # for `added`


def pool(reduction: Reduction, table: Array, rows: Array, offsets: Array, weights: Array | None = None) -> Array:
    """`table` may be some columns of a wider one. `rows` and `offsets` are int64, and the caller has checked them.

    For a sum, no `rows` stands for all of the table's rows, in order.
    """
    (height, width), bags = table.shape, len(offsets) - 1
    dtype = reduction.dtype(dtypes.name_of(table.dtype))
    out = np.empty((bags, width), dtypes.NUMPY[dtype])
    if table.flags.c_contiguous:
        stride, span = width, table.ravel()
    else:
        stride = table.strides[0] // table.itemsize
        span = as_strided(table, ((height - 1) * stride + width,), (table.itemsize,))
    total = int(offsets[-1]) + bags  # a bag is as much work as a row
    team, contents = Team(total, total * (width + 2)), _Bags(rows, offsets, height, stride)
    if reduction.selects:
        team.run(_pool_greatest, span, contents, out)
    else:
        carried = np.empty((team.seats, width + _PADDING), dtypes.accumulator(dtype))
        team.run(_pool_sums, reduction.norm, span, contents, weights, carried, out)
    return out


@kernel
def _pool_sums(me: Member, norm: Norm, table: Array, bags: _Bags, weights: Array | None, totals: Out, out: Out) -> None:
    """A long bag is taken in groups of rows, with its totals carried from each to the next."""
    carried, width = totals[me.seat], out.shape[1]
    for low, high in ranges(me):
        for bag in range(_bag_at(bags, low), _bag_at(bags, high)):
            start, stop, row = load(bags.offsets, bag), load(bags.offsets, bag + 1), out[bag]
            first, divisor = start, divisor_of(norm, stop - start)
            while True:
                end, column = min(first + _GROUP, stop) if width > _NARROW else stop, 0
                while column + _WIDE <= width:
                    many = load_lanes(carried, column, _WIDE) if first > start else lanes_for(carried, 0, _WIDE)
                    many = _with_rows(many, table, bags, weights, first, end, column, _WIDE)
                    _keep(many, end < stop, divisor, column, carried, row)
                    column += _WIDE
                while column < width:  # lanes past the row's end sum what follows it, and never reach `out`
                    few = load_lanes(carried, column, _NARROW) if first > start else lanes_for(carried, 0, _NARROW)
                    few = _with_rows(few, table, bags, weights, first, end, column, _NARROW)
                    _keep(few, end < stop, divisor, column, carried, row)
                    column += _NARROW
                first = end
                if first >= stop:
                    break


@loop
def _with_rows(
    totals: Any, table: Array, bags: _Bags, weights: Any, first: int, end: int, column: int, lanes: int
) -> Any:
    if not bags.rows.size:
        for i in range(first, end):
            prefetch(table, i * bags.stride + column + _NEAR * max(bags.stride, _WIDE), lanes)
            totals = added(totals, load_weighted(table, i * bags.stride + column, lanes, weights, i), bags.one)
        return totals
    straddles = (address_of(table) | bags.stride * table.itemsize) % LINE  # rows do not start where lines do
    for i in range(first, end):
        far, near = _start_ahead(bags, i + _FAR) + column, _start_ahead(bags, i + _NEAR) + column
        prefetch_far(table, far, lanes)
        prefetch(table, near, lanes)
        if straddles:
            prefetch_far(table, far + lanes - 1, 1)
            prefetch(table, near + lanes - 1, 1)
        totals = added(totals, load_weighted(table, _start_of(bags, i) + column, lanes, weights, i), bags.one)
    return totals


@inline
def _keep(totals: Any, goes_on: bool, divisor: float, column: int, carried: Array, out: Array) -> None:
    if goes_on:
        store(carried, column, totals)
    else:
        store_cropped(out, column, quotient(totals, divisor) if divisor > 1 else totals)


@kernel
def _pool_greatest(me: Member, table: Array, bags: _Bags, out: Out) -> None:
    for low, high in ranges(me):
        for bag in range(_bag_at(bags, low), _bag_at(bags, high)):
            start, stop = bags.offsets[bag], bags.offsets[bag + 1]
            for column in range(0, out.shape[1], _NARROW):
                best = lanes_for(out, -np.inf if stop > start else 0.0, _NARROW)
                for i in range(start, stop):
                    prefetch_far(table, _start_ahead(bags, i + _FAR) + column, 1)
                    best = greater(best, load_padded(table, _start_of(bags, i) + column, _NARROW))
                store_cropped(out[bag], column, best)


@inline
def _start_of(bags: _Bags, position: int) -> Any:
    """Where the position's row starts. It is inside the table even if another thread has changed `rows`."""
    return np.int64(min(np.uint64(load(bags.rows, position)), np.uint64(bags.height - 1))) * bags.stride


@inline
def _start_ahead(bags: _Bags, position: int) -> Any:
    """`_start_of`, for a prefetch, which may be of any address."""
    return load(bags.rows, min(position, bags.rows.size - 1)) * bags.stride


@inline
def _bag_at(bags: _Bags, work: int) -> int:
    """The first bag that has at least this many rows and bags before it."""
    low, high = 0, bags.offsets.size - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if load(bags.offsets, middle) + middle < work else (low, middle)
    return low
