"""The largest values of each row.

One pass finds a floor that at least `k` values reach. A second offers just the values that reach it to a heap, whose
root is the worst of the best so far.
"""

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.floats import filled, read_some
from opwire_ops.kernels.intrinsics import prefetch
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.lanes import LANES, count_true, lane_at, lowest_bit, true_lanes
from opwire_ops.kernels.team import Member, Team, ranges
from opwire_ops.reference.ranking import ranking_span

_AHEAD = 256  # elements to prefetch


def largest(table: Array, k: int) -> tuple[Array, Array]:
    """The `k` largest values of each row and their columns, as `ranking.top_columns` orders them."""
    height, width = table.shape
    pieces = max(1, width // ranking_span(k))  # so that threads can share a long row
    values, columns = np.empty((height, pieces * k), table.dtype), np.empty((height, pieces * k), np.int64)
    flat, best, places = table.ravel(), values.reshape(-1, k), columns.reshape(-1, k)
    Team(len(best), 2 * table.size).run(_largest, flat, width, pieces, best, places)
    if pieces == 1:
        return values, columns
    values, winners = largest(values, k)  # equal values are still in the order of their columns
    return values, np.take_along_axis(columns, winners, 1)


@kernel
def _largest(me: Member, table: Array, width: int, pieces: int, values: Out, columns: Out) -> None:
    k, span = values.shape[1], width // pieces
    for first, end in ranges(me):
        for number in range(first, end):
            row, piece = divmod(number, pieces)
            start, stop = piece * span, width if piece == pieces - 1 else (piece + 1) * span
            line, best, places = table[row * width : row * width + stop], values[number], columns[number]
            count = _fill_heap(line, start, best, places)
            for last in range(count - 1, 0, -1):  # the worst goes to the end, each time
                value, column = best[last], places[last]
                best[last], places[last] = best[0], places[0]
                _sink(best, places, last, value, column)
            for column in range(start, stop):
                if count == k:
                    break
                if line[column] != line[column]:
                    best[count], places[count] = line[column], column
                    count += 1


@inline
def _floor(line: Array, start: int, k: int) -> float:
    """A number that `k` values reach, or -inf. Each lane's greatest is another value, so the kth of those will do."""
    if k > LANES:
        return -np.inf
    tops = padding = filled(line, -np.inf, LANES)
    for i in range(start, line.size, LANES):
        prefetch(line, i + _AHEAD, LANES)
        tops = max(tops, read_some(line, i, line.size - i, padding))  # which passes over NaN
    floor = -np.inf
    for lane in range(LANES):
        top = lane_at(tops, lane)
        floor = max(floor, top if count_true(tops >= top) >= k else -np.inf)
    return floor


@inline
def _fill_heap(line: Array, start: int, best: Array, places: Array) -> int:
    """Make a heap of the largest values that are not NaN, and return how many it holds."""
    floor, count, padding = _floor(line, start, best.size), 0, filled(line, np.nan, LANES)
    for i in range(start, line.size, LANES):
        x = read_some(line, i, line.size - i, padding)
        offered = true_lanes(x > best[0]) if count == best.size else true_lanes(x >= floor)
        while offered:
            column = i + lowest_bit(offered)
            offered &= offered - 1
            if count < best.size:
                _rise(best, places, count, line[column], column)
                count += 1
            elif line[column] > best[0]:
                _sink(best, places, count, line[column], column)
    return count


@inline
def _is_worse(value: float, column: int, other: float, other_column: int) -> bool:
    return (value < other) | ((value == other) & (column > other_column))


@inline
def _rise(best: Array, places: Array, at: int, value: float, column: int) -> None:
    """Add a value to a heap of `at` values."""
    while at:
        parent = (at - 1) >> 1
        if not _is_worse(value, column, best[parent], places[parent]):
            break
        best[at], places[at] = best[parent], places[parent]
        at = parent
    best[at], places[at] = value, column


@inline
def _sink(best: Array, places: Array, size: int, value: float, column: int) -> None:
    """Put a value in place of the root of a heap of `size` values."""
    at = 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = right if _is_worse(best[right], places[right], best[left], places[left]) else left
        if not _is_worse(best[child], places[child], value, column):
            break
        best[at], places[at] = best[child], places[child]
        at = child
    best[at], places[at] = value, column
