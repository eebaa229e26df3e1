"""Walking along one axis of a tensor in lanes, whichever axis it is.

The tensor is seen as [outer, length, inner], and a *line* is `length` values along its middle axis. A kernel takes one
*strip* at a time. If `inner` is 1, a strip is one line, whose neighboring values fill the lanes. Otherwise it is up to
`LANES` lines side by side, one in each lane. So the same loop serves both, and only the fold at its end differs.
"""

from typing import Any, NamedTuple

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.floats import filled, read_some, write_some
from opwire_ops.kernels.folds import greater
from opwire_ops.kernels.intrinsics import prefetch
from opwire_ops.kernels.jit import inline
from opwire_ops.kernels.lanes import LANES, count_true, max_across, repeated, sum_across

_AHEAD = 8  # steps to prefetch; set by benchmarks/dense.py


class Strip(NamedTuple):
    """Where a strip lies among the tensor's elements: its steps begin at `range(first, end, stride)`."""

    first: int
    end: int
    stride: int
    width: int  # the most lanes that a step fills
    is_row: bool  # all the lanes belong to one line
    result: int  # where its first line's result goes, in an array of [outer, pieces, inner]


def count_strips(lines: Array, pieces: int = 1) -> int:
    """How many strips there are, if each line is cut into `pieces`."""
    outer, _, inner = lines.shape
    return int(outer * pieces * -(-inner // LANES))


@inline
def strip_at(lines: Array, number: int, span: int) -> Strip:
    """The strip of this number, if each line is cut into pieces of `span` values."""
    _, length, inner = lines.shape
    band, group = _divide(number, (inner + LANES - 1) // LANES)
    outer, piece = _divide(band, (length + span - 1) // span)
    start, column = piece * span, group * LANES
    first, count = (outer * length + start) * inner + column, min(span, length - start)
    if inner == 1:
        return Strip(first, first + count, LANES, LANES, True, band)
    width = min(LANES, inner - column)
    return Strip(first, first + (count - 1) * inner + width, inner, width, False, band * inner + column)


@inline
def _divide(number: int, divisor: int) -> tuple[int, int]:
    """`divmod`, without the slow division in the usual case."""
    return (number, 0) if divisor == 1 else divmod(number, divisor)


@inline
def read_step(lines: Array, strip: Strip, i: int, padding: float) -> Any:
    """The values of the step that begins at `i`, with `padding` in the lanes that it does not fill."""
    return read_some(lines, i, min(strip.width, strip.end - i), filled(lines, padding, LANES))


@inline
def write_step(out: Array, strip: Strip, i: int, lanes: Any) -> None:
    write_some(out, i, min(strip.width, strip.end - i), lanes)


@inline
def write_results(out: Array, strip: Strip, lanes: Any) -> None:
    """Write one value for each line of the strip."""
    if strip.is_row:
        write_some(out, strip.result, 1, lanes)
    else:
        write_some(out, strip.result, strip.width, lanes)


@inline
def look_ahead(lines: Array, strip: Strip, i: int) -> None:
    """Start loading the values of a later step."""
    prefetch(lines, i + _AHEAD * strip.stride, LANES)


@inline
def line_sums(strip: Strip, totals: Any) -> Any:
    """In each lane, the sum of the lanes that belong to its line."""
    return repeated(sum_across(totals), totals) if strip.is_row else totals


@inline
def line_maxima(strip: Strip, tops: Any) -> Any:
    """In each lane, the greatest of the lanes that belong to its line, or NaN if one of them is."""
    if not strip.is_row:
        return tops
    return repeated(np.nan if count_true(tops != tops) else max_across(tops), tops)


@inline
def greatest(lines: Array, strip: Strip, sign: float) -> Any:
    """In each lane, the greatest value of its line times `sign`, which is 1 or -1."""
    tops = filled(lines, -np.inf, LANES)
    for i in range(strip.first, strip.end, strip.stride):
        look_ahead(lines, strip, i)
        tops = greater(tops, read_step(lines, strip, i, -np.inf * sign) * sign)
    return line_maxima(strip, tops)
