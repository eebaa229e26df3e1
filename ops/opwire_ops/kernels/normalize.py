"""The softmax and standardizing of float32, along the middle axis of [outer, length, inner], in float64."""

from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.elementary import exp_of_negative, log1p
from opwire_ops.kernels.elements import store
from opwire_ops.kernels.floats import aligned, filled, read, read_some
from opwire_ops.kernels.intrinsics import LINE, prefetch
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.lanes import (
    LANES,
    as_float32,
    as_float64,
    count_true,
    multiply_add,
    repeated,
    square_root,
    where,
)
from opwire_ops.kernels.strips import (
    Strip,
    count_strips,
    greatest,
    line_sums,
    look_ahead,
    read_step,
    strip_at,
    write_step,
)
from opwire_ops.kernels.team import Member, Team, ranges

_KEPT_POWERS = 1 << 16  # a longer strip's exponentials would not stay in the cache, and are computed twice instead


def softmax(lines: Array) -> Array:
    out = np.empty_like(lines)
    team = Team(count_strips(lines), 4 * lines.size)
    team.run(_softmax, lines, np.empty((team.seats, min(lines.shape[1] * LANES, _KEPT_POWERS) + LINE)), out)
    return out


def log_softmax(lines: Array) -> Array:
    out = np.empty_like(lines)
    Team(count_strips(lines), 4 * lines.size).run(_log_softmax, lines, out)
    return out


def standardize(lines: Array, gain: Array | None = None, bias: Array | None = None) -> Array:
    """Each line less its mean, over its standard deviation, times `gain` plus `bias`, which are as long as it."""
    out = np.empty_like(lines)
    gains = np.empty(0, np.float32) if gain is None else gain
    biases = np.full_like(gains, -0.0) if bias is None else bias  # unlike 0.0, it changes no sign
    Team(count_strips(lines), 2 * lines.size).run(_standardize, lines, gains, biases, out)
    return out


@inline
def _shifted(lines: Array, strip: Strip, i: int, top: Any) -> Any:
    return as_float64(read_step(lines, strip, i, -np.inf)) - top


@kernel
def _softmax(me: Member, lines: Array, rooms: Out, out: Out) -> None:
    powers = aligned(rooms[me.seat])
    for first, end in ranges(me):
        for number in range(first, end):
            strip = strip_at(lines, number, lines.shape[1])
            top, totals, kept = as_float64(greatest(lines, strip, 1)), filled(powers, 0.0, LANES), 0
            for i in range(strip.first, strip.end, strip.stride):
                look_ahead(lines, strip, i)
                prefetch(out, i, LANES)
                power = exp_of_negative(_shifted(lines, strip, i, top))
                totals += power
                if kept + LANES <= powers.size:
                    store(powers, kept, power)
                    kept += LANES
            scale, taken = 1 / line_sums(strip, totals), 0
            for i in range(strip.first, strip.end, strip.stride):
                power = read(powers, taken, LANES) if taken < kept else exp_of_negative(_shifted(lines, strip, i, top))
                look_ahead(out, strip, i)
                write_step(out, strip, i, power * scale)
                taken += LANES


@kernel
def _log_softmax(me: Member, lines: Array, out: Out) -> None:
    for first, end in ranges(me):
        for number in range(first, end):
            strip = strip_at(lines, number, lines.shape[1])
            top = as_float64(greatest(lines, strip, 1))
            lesser = ties = repeated(0.0, top)
            for i in range(strip.first, strip.end, strip.stride):
                look_ahead(lines, strip, i)
                prefetch(out, i, LANES)
                shifted = _shifted(lines, strip, i, top)
                lesser += where(shifted == 0, 0.0, exp_of_negative(shifted))
                ties += where(shifted == 0, 1.0, 0.0)
            # One power of 1 is left to log1p, since adding it to the sum would swamp small terms.
            log_of_total = log1p(line_sums(strip, lesser) + (line_sums(strip, ties) - 1))
            for i in range(strip.first, strip.end, strip.stride):
                look_ahead(out, strip, i)
                write_step(out, strip, i, _shifted(lines, strip, i, top) - log_of_total)


@kernel
def _standardize(me: Member, lines: Array, gains: Array, biases: Array, out: Out) -> None:
    for first, end in ranges(me):
        for number in range(first, end):
            strip = strip_at(lines, number, lines.shape[1])
            center = filled(lines, 0.0, LANES)
            offset, variance = _moments(lines, strip, center)
            # Far from the mean, the variance cancels. It is then measured again, from nearby.
            if count_true(offset * offset > variance):
                center = as_float32(offset)
                offset, variance = _moments(lines, strip, center)
            scale, position = where(variance == 0, 0.0, 1 / square_root(variance)), 0
            for i in range(strip.first, strip.end, strip.stride):
                look_ahead(out, strip, i)
                deviation = as_float64(read_step(lines, strip, i, 0.0)) - as_float64(center) - offset
                result = multiply_add(deviation, scale, 0.0)  # which turns -0.0 into 0.0, as the formula does
                if gains.size:
                    gain, bias = _along_line(gains, strip, position), _along_line(biases, strip, position)
                    result = multiply_add(result, gain, bias)
                write_step(out, strip, i, result)
                position += LANES if strip.is_row else 1


@inline
def _moments(lines: Array, strip: Strip, center: Any) -> tuple[Any, Any]:
    """How far each line's mean is from `center`, and its variance."""
    totals = squares = repeated(0.0, as_float64(center))
    for i in range(strip.first, strip.end, strip.stride):
        look_ahead(lines, strip, i)
        deviation = as_float64(read_some(lines, i, min(strip.width, strip.end - i), center)) - as_float64(center)
        totals += deviation
        squares = multiply_add(deviation, deviation, squares)
    offset = line_sums(strip, totals) / lines.shape[1]
    return offset, line_sums(strip, squares) / lines.shape[1] - offset * offset


@inline
def _along_line(vector: Array, strip: Strip, position: int) -> Any:
    """For each lane of the step at this position along the line, its value in `vector`."""
    if strip.is_row:
        return as_float64(read_some(vector, position, vector.size - position, filled(vector, 0.0, LANES)))
    return as_float64(filled(vector, vector[position], LANES))
