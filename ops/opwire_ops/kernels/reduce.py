"""Sums and extremes of float32 or float64 along some axes. The results are in C order, and in any shape.

A kernel takes the last run of neighboring axes as its lines. It cuts a long line into pieces, by the shape alone, and
gives a result for each piece. Threads can then share one line, and no sum is a long chain of roundings. NumPy reduces
the little that is left.
"""

from collections.abc import Sequence

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.floats import filled
from opwire_ops.kernels.jit import Out, kernel
from opwire_ops.kernels.lanes import LANES, as_float64, lane_numbers, magnitude, multiply_add, repeated, where
from opwire_ops.kernels.strips import (
    count_strips,
    greatest,
    line_maxima,
    line_sums,
    look_ahead,
    read_step,
    strip_at,
    write_results,
)
from opwire_ops.kernels.team import Member, Team, ranges
from opwire_ops.reference.lines import as_lines, last_run, span_of


def sums(x: Array, axes: Sequence[int], power: int = 0) -> Array:
    """The float64 sums of the values or, if `power` is 1 or 2, of their magnitudes to that power."""
    lines = as_lines(x, last_run(axes))
    span, totals = span_of(lines), _for_pieces(lines, np.dtype(np.float64))
    _team(lines, totals).run(_sum, lines, span, power, totals)
    return _finished(np.add, totals, x, axes)


def extremes(x: Array, axes: Sequence[int], sign: int) -> Array:
    """The greatest values if `sign` is 1, or the least if it is -1. NaN wins."""
    lines = as_lines(x, last_run(axes))
    span, tops = span_of(lines), _for_pieces(lines, x.dtype)
    _team(lines, tops).run(_select, lines, span, sign, False, tops, tops)
    return _finished(np.maximum if sign > 0 else np.minimum, tops, x, axes)


def extreme_positions(x: Array, axes: Sequence[int], sign: int) -> Array:
    """Where the first of each of the `extremes` is. No other axis may lie between `axes`."""
    lines = as_lines(x, axes)
    span, tops, places = span_of(lines), _for_pieces(lines, x.dtype), _for_pieces(lines, x.dtype)
    _team(lines, tops).run(_select, lines, span, sign, True, tops, places)
    if tops.shape[1] == 1:
        return places.astype(np.int64)
    pieces: Array = tops.argmax(1, keepdims=True) if sign > 0 else tops.argmin(1, keepdims=True)
    return np.asarray(pieces * span + np.take_along_axis(places, pieces, 1).astype(np.int64))


def _finished(fold: np.ufunc, pieces: Array, x: Array, axes: Sequence[int]) -> Array:
    """The results, from those of the pieces along the last run of `axes`."""
    run = last_run(axes)
    if pieces.shape[1] == 1 and len(run) == len(axes):
        return pieces
    pieces = pieces.reshape(*x.shape[: run[0]], *pieces.shape[1:])
    return np.asarray(fold.reduce(pieces, (*axes[: -len(run)], run[0])))


def _for_pieces(lines: Array, dtype: np.dtype) -> Array:
    outer, length, inner = lines.shape
    return np.empty((outer, -(-length // span_of(lines)), inner), dtype)


def _team(lines: Array, pieces: Array) -> Team:
    return Team(count_strips(lines, pieces.shape[1]), lines.size // 2)


@kernel
def _sum(me: Member, lines: Array, span: int, power: int, out: Out) -> None:
    for first, end in ranges(me):
        for number in range(first, end):
            strip, totals = strip_at(lines, number, span), filled(out, 0.0, LANES)
            for i in range(strip.first, strip.end, strip.stride):
                look_ahead(lines, strip, i)
                x = as_float64(read_step(lines, strip, i, 0.0))
                totals = multiply_add(x, x, totals) if power == 2 else totals + (magnitude(x) if power else x)
            write_results(out, strip, line_sums(strip, totals))


@kernel
def _select(me: Member, lines: Array, span: int, sign: int, locates: bool, out: Out, places: Out) -> None:
    """Write each piece's extreme to `out` and, if it `locates`, its place in the piece, as a float, to `places`."""
    for first, end in ranges(me):
        for number in range(first, end):
            strip = strip_at(lines, number, span)
            top = greatest(lines, strip, sign) * sign
            write_results(out, strip, top)
            if locates:  # the places are negated, so that the first is the greatest
                found, place = repeated(-np.inf, top), lane_numbers(top) * (-1 if strip.is_row else 0)
                for i in range(strip.first, strip.end, strip.stride):
                    x = read_step(lines, strip, i, 0.0)  # padding comes after the values, and so never wins
                    found = where((x == top) | (x != x), max(found, place), found)
                    place = place - (LANES if strip.is_row else 1)
                write_results(places, strip, 0 - line_maxima(strip, found))
