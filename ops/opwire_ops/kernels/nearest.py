"""`reference.nearest` on Numba. Each thread scans blocks of rows, and keeps a heap of the best for each query.

Every merit that is kept is computed in float64, from its row and its query alone. With many queries, a float32 matrix
product first estimates all of a block's merits, and a row is passed over only if the estimate's error bound allows.
"""

import math
from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import lanes_for, load, load_lanes, store
from opwire_ops.kernels.intrinsics import prefetch
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.lanes import lowest_bit, multiply_add, sum_across, true_lanes
from opwire_ops.reference.blocks import blocks
from opwire_ops.reference.nearest import LOWEST_MERIT, Matches, Metric, best_of, directions

# Set by the searches of benchmarks/tables.py.
_FEW = 4  # queries for which estimates do not pay
_GROUP = 256  # queries in one scan of the rows
_BLOCK = 1 << 18  # float32 values in a block of rows and its estimates together, which stay in cache
_STRETCH = 1 << 21  # values of the rows that a thread scans at a time without estimates
_AHEAD = 1024  # values to prefetch

_LANES = 16
_NO_ESTIMATES = np.empty((0, 0), np.float32)
_SHRINK = 1 - 1e-10  # covers the rounding of a float64 sum of squares


def nearest(metric: Metric, rows: Array, keys: Array, queries: Array, k: int, exclude: Array) -> Matches:
    matches, exclude = Matches.none(len(queries), k), np.sort(exclude)
    for group in blocks(len(queries) if k else 0, size=_GROUP):
        scan = _Scan(metric, rows, keys, queries[group], k, exclude[group] if len(exclude) > 1 else exclude)
        matches.keys[group], matches.merits[group] = scan.run()
    return matches


def nearest_scratch(dim: int, count: int, k: int) -> int:
    """The matches, a group's queries, and for each thread a group's heaps, their share of the merge, and a block."""
    group = min(count, _GROUP)
    for_a_thread = 80 * group * k + (4 * _BLOCK if count > _FEW else 0)
    return 16 * count * k + 48 * (group + _LANES) * dim + threads.count() * for_a_thread


class _Scan:
    """One pass over the rows, for a group of queries."""

    def __init__(self, metric: Metric, rows: Array, keys: Array, queries: Array, k: int, exclude: Array) -> None:
        self._metric, self._rows, self._keys, self._k, self._exclude = metric, rows, keys, k, exclude
        units, lengths = directions(queries)
        self._queries = units if metric is Metric.COSINE else queries
        self._idle: list[tuple[Matches, Array]] = []  # the heaps that no thread is using, each with its bars

        # The estimates are dot products with the unit queries, which are padded to whole lanes. A merit is then
        # `gain * estimate - offset`, divided by the row's length for a cosine, and less its square for a distance.
        width = len(queries) + -len(queries) % _LANES
        self._units = np.zeros((queries.shape[1], width), np.float32)
        self._units[:, : len(queries)] = units.T
        self._gains, self._offsets = np.ones(width), np.zeros(width)
        with np.errstate(over="ignore"):
            if metric is Metric.DOT:
                self._gains[: len(queries)] = lengths
            elif metric is Metric.L2:
                self._gains[: len(queries)], self._offsets[: len(queries)] = 2 * lengths, _SHRINK * lengths**2

    def run(self) -> Matches:
        dim, width = self._units.shape
        step = _STRETCH // dim if len(self._queries) <= _FEW else _BLOCK // (dim + width)
        threads.in_steps(len(self._rows), step, self._take)
        return best_of([heaps for heaps, _ in self._idle], self._k)

    def _take(self, first: int, end: int) -> None:
        try:
            heaps, bars = self._idle.pop()
        except IndexError:
            heaps, bars = Matches.none(len(self._queries), self._k), np.full(len(self._gains), np.inf)
            bars[: len(self._queries)] = -np.inf
        rows, keys = self._rows[first:end], self._keys[first:end]
        estimates = _NO_ESTIMATES if len(self._queries) <= _FEW else self._estimate(rows)
        bounds = estimates, self._gains, self._offsets, bars
        _offer_rows(self._metric, rows, keys, self._queries, self._exclude, *bounds, *heaps)
        self._idle.append((heaps, bars))

    def _estimate(self, rows: Array) -> Array:
        narrow = rows
        if rows.dtype != np.float32:
            _convert(rows, narrow := np.empty(rows.shape, np.float32))
        with np.errstate(all="ignore"):
            estimates: Array = narrow @ self._units
        return estimates


@kernel
def _convert(rows: Array, out: Out) -> None:
    for i in range(rows.size):
        store(out, i, load(rows, i))


@kernel
def _offer_rows(
    metric: Metric,
    rows: Array,
    keys: Array,
    queries: Array,
    exclude: Array,
    estimates: Array,
    gains: Array,
    offsets: Array,
    bars: Out,
    found: Out,
    merits: Out,
) -> None:
    """Offer each row to each query's heap in `found` and `merits`. A query's bar is the worst merit in its heap."""
    dim, width = rows.shape[1], gains.size
    for row in range(len(rows)):
        length = slack = shift = 0.0
        if estimates.size or metric == Metric.COSINE:
            length = math.sqrt(_sum_of_products(rows, row, rows, row, False))
            # The error of a float32 dot product with a unit vector, whether or not its terms underflow or overflow.
            slack = (dim + 4) * (length * 2.0**-23 + 2.0**-120) if length < 1e37 else math.inf
            shift = _SHRINK * length * length if metric == Metric.L2 else 0.0
        scale = 1 / length if metric == Metric.COSINE else 1.0
        for first in range(0, width, _LANES):
            hopeful = (1 << min(len(queries) - first, _LANES)) - 1  # a bit for each query
            if estimates.size:
                highest = (load_lanes(estimates, row * width + first, _LANES) + slack) * scale
                highest = highest * load_lanes(gains, first, _LANES) - load_lanes(offsets, first, _LANES) - shift
                hopeful &= ~true_lanes(highest < load_lanes(bars, first, _LANES))
            while hopeful:
                query = first + lowest_bit(hopeful)
                hopeful &= hopeful - 1
                merit = _merit(metric, rows, row, length, queries, query)
                if merit >= bars[query] and not _is_among(keys[row], exclude[min(query, len(exclude) - 1)]):
                    _offer(keys[row], merit, found[query], merits[query])
                    bars[query] = merits[query, 0]


@inline
def _merit(metric: Metric, rows: Array, row: int, length: float, queries: Array, query: int) -> Any:
    if metric == Metric.L2:
        merit = -_sum_of_products(rows, row, queries, query, True)
    else:
        merit = _sum_of_products(rows, row, queries, query, False)
    if metric == Metric.COSINE:
        merit = merit / length if length else 0.0
    return merit if merit > LOWEST_MERIT else LOWEST_MERIT


@inline
def _sum_of_products(rows: Array, row: int, others: Array, other: int, of_differences: bool) -> Any:
    """The dot product of two rows, or that of their difference with itself."""
    dim, column = rows.shape[1], 0
    totals = lanes_for(rows, 0.0, _LANES)
    while column + _LANES <= dim:
        prefetch(rows, row * dim + column + _AHEAD, _LANES)
        xs, ys = load_lanes(rows, row * dim + column, _LANES), load_lanes(others, other * dim + column, _LANES)
        totals = multiply_add(xs - ys, xs - ys, totals) if of_differences else multiply_add(xs, ys, totals)
        column += _LANES
    total = sum_across(totals)
    while column < dim:
        x, y = load(rows, row * dim + column), load(others, other * dim + column)
        total += (x - y) * (x - y) if of_differences else x * y
        column += 1
    return total


@inline
def _is_among(key: int, ordered: Array) -> Any:
    low, high = 0, ordered.size
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[middle] < key else (low, middle)
    return low < ordered.size and ordered[low] == key


@inline
def _offer(key: int, merit: float, keys: Array, merits: Array) -> None:
    """Put a match in place of the worst, if it is better. The worst is at the root of the heap."""
    if not _is_worse(keys[0], merits[0], key, merit):
        return
    place = 0
    while 2 * place + 1 < keys.size:
        child = 2 * place + 1
        if child + 1 < keys.size and _is_worse(keys[child + 1], merits[child + 1], keys[child], merits[child]):
            child += 1
        if not _is_worse(keys[child], merits[child], key, merit):
            break
        keys[place], merits[place], place = keys[child], merits[child], child
    keys[place], merits[place] = key, merit


@inline
def _is_worse(key: int, merit: float, other_key: int, other_merit: float) -> bool:
    return merit < other_merit or (merit == other_merit and key > other_key)
