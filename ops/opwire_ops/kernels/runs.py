"""Sums of updates in order of row. A row's updates are then a run of neighbours, whose totals stay in registers."""

from bisect import bisect_left
from typing import Any

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import lanes_for, load, load_lanes, load_padded, store, store_cropped
from opwire_ops.kernels.folds import divisor_of, quotient
from opwire_ops.kernels.intrinsics import prefetch
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.kernels.lanes import leading
from opwire_ops.kernels.locate import CHUNK, locate
from opwire_ops.kernels.sorting import by_tile
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import Norm

# Set by the pooling workload of benchmarks/kernels.py, at each of its widths.
_WIDE, _NARROW = 64, 8  # columns summed at a time
_AHEAD = (24, 16, 8, 3)  # rows to prefetch. A busy processor drops many prefetches, so each is repeated
_GROUP = 64  # rows that stay in cache from their first columns to their last
_TILE = 4096  # rows whose updates are sorted together, at most
_TILES_PER_PART = 16  # enough tiles to cut equal parts even if the ids are skewed

_SAMPLE = 32  # ids checked before any work is done; so many nearly always reveal unsorted ids
_STRIDE = 32  # ids searched at a time for the end of a run


def sum_if_sorted(norm: Norm, at: Addresses, source: Array, picks: Array, table: Array) -> bool:
    """Sum into `table` if the segment ids are in order, with the dropped ones first. Returns whether they were."""
    ids, parts = at.indices.ravel(), _parts(at)
    if parts == 1:
        return _sum_part(norm, source, picks, 0, locate(at, 0, at.count), 0, table)
    step = -(-at.count // max(parts, _SAMPLE))
    sample = [min(max(row, 0), at.height) for row in ids[::step].tolist()]
    in_order = sample == sorted(sample)
    tops = [0, *(sample[len(sample) * part // parts] for part in range(1, parts)), at.height]

    def add(part: int, _: int) -> None:
        nonlocal in_order
        top, bottom = tops[part : part + 2]
        # Bisection is monotonic on unsorted ids too, so the parts always cover each position once.
        first = bisect_left(ids, top) if part else 0
        end = bisect_left(ids, bottom) if part + 1 < parts else at.count
        if in_order and not _sum_part(norm, source, picks, first, locate(at, first, end), top, table[top:bottom]):
            in_order = False

    if in_order:
        threads.in_steps(parts, 1, add)
    return in_order


def sort_and_sum(norm: Norm, at: Addresses, source: Array, picks: Array, table: Array) -> None:
    parts = _parts(at)
    tiled = by_tile(at, source, picks, min(at.height // (_TILES_PER_PART * parts), _TILE))
    cuts = tiled.cuts(parts)

    def add(part: int, _: int) -> None:
        rows, order = tiled.by_row(cuts[part], cuts[part + 1])
        top, bottom = cuts[part] * tiled.tile_height, cuts[part + 1] * tiled.tile_height
        _sum_part(norm, source, order, 0, rows, top, table[top:bottom])

    threads.in_steps(parts, 1, add)


def _parts(at: Addresses) -> int:
    """How many parts to cut the updates into, so that the threads stay busy and each part's rows stay in cache."""
    return max(threads.shares(at.count * (at.width + 1)), at.count // CHUNK)


def _sum_part(norm: Norm, source: Array, picks: Array, first: int, rows: Array, top: int, table: Array) -> bool:
    carried = np.empty(table.shape[1] + _NARROW, dtypes.accumulator(dtypes.name_of(table.dtype)))
    return _sum_runs(norm, source, picks, first, rows, top, carried, table)


@kernel
def _sum_runs(
    norm: Norm, source: Array, picks: Array, first: int, rows: Array, top: int, carried: Out, table: Out
) -> bool:
    """Sum each run of `rows` into `table`. `rows` begins at position `first`, and `table` at row `top`.

    Returns whether the rows were in order and all within `table`.
    """
    stop = 0
    while first == 0 and stop < rows.size and rows[stop] < 0:
        stop += 1
    for row in range(len(table)):
        start, found = stop, _STRIDE
        while found == _STRIDE and stop < rows.size:
            found = leading(load_padded(rows, stop, _STRIDE) == top + row)
            stop = min(stop + found, rows.size)
        _sum_run(source, picks, first + start, first + stop, divisor_of(norm, stop - start), carried, table[row])
    return stop == rows.size


@inline
def _sum_run(source: Array, picks: Array, start: int, stop: int, divisor: float, carried: Array, out: Array) -> None:
    """A long run is taken in groups of rows, with its totals `carried` from each to the next."""
    group = _GROUP if out.size > _NARROW else stop + 1
    for first in range(start, max(stop, start + 1), group):
        end, column = min(first + group, stop), 0
        while column + _WIDE <= out.size:
            totals = load_lanes(carried, column, _WIDE) if first > start else lanes_for(carried, 0, _WIDE)
            _keep(_added(totals, source, picks, first, end, column, _WIDE), end < stop, divisor, column, carried, out)
            column += _WIDE
        while column < out.size:  # lanes past the row's end sum what follows it, and never reach `out`
            few = load_lanes(carried, column, _NARROW) if first > start else lanes_for(carried, 0, _NARROW)
            _keep(_added(few, source, picks, first, end, column, _NARROW), end < stop, divisor, column, carried, out)
            column += _NARROW


@loop
def _added(totals: Any, source: Array, picks: Array, first: int, end: int, column: int, lanes: int) -> Any:
    width = source.shape[1]
    if not picks.size:
        for i in range(first, end):
            prefetch(source, i * width + column + _AHEAD[1] * max(width, _WIDE), lanes)
            totals += load_padded(source, i * width + column, lanes)
        return totals
    for i in range(first, end):
        if i + _AHEAD[0] < picks.size:
            for ahead in _AHEAD:
                at = load(picks, i + ahead) * width + column
                prefetch(source, at, lanes)
                prefetch(source, at + lanes - 1, 1)
        totals += load_padded(source, load(picks, i) * width + column, lanes)
    return totals


@inline
def _keep(totals: Any, goes_on: bool, divisor: float, column: int, carried: Array, out: Array) -> None:
    if goes_on:
        store(carried, column, totals)
    else:
        store_cropped(out, column, quotient(totals, divisor) if divisor > 1 else totals)
