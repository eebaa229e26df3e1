"""Running a `Program` a block at a time, so that the values between its instructions never leave the cache.

Each value has a register, which holds one block. An output, and an input that does not broadcast, is used where it lies
instead, unless the block ends part of the way through the lanes. The kernel gets addresses, so one signature
serves every program.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import elementary
from opwire_ops.kernels.elements import store
from opwire_ops.kernels.floats import aligned, filled, float32_at, float64_at, read, read_some, write_some
from opwire_ops.kernels.folds import greater
from opwire_ops.kernels.intrinsics import LINE, address_of, prefetch
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.kernels.lanes import LANES, as_float64, magnitude, square_root, sum_across, where
from opwire_ops.kernels.programs import BLOCK, Code, Program, Tables
from opwire_ops.kernels.team import Member, Team, ranges

_WIDE = 2 * LANES  # arithmetic is so short that choosing the operation must be done less often
_SATURATED = 800.0  # this far from 0, a sigmoid is 0 or 1; clipping x there avoids 0 times infinity


class _Layout(NamedTuple):
    """How inputs broadcast to a result. Neighboring axes are merged wherever every input allows it."""

    sizes: Array  # of the merged axes, the last one first
    strides: Array  # for each input, in elements, along those axes
    counts: Array  # of each input's elements, and then of the result's


def run(program: Program, inputs: Sequence[Array]) -> list[Array]:
    """The program's outputs, which all have the shape that its inputs broadcast to."""
    shape, layout = _layout_of(*[x.shape for x in inputs])
    outputs = [np.empty(shape, dtype) for dtype in program.output_dtypes]
    addresses = np.array([x.ctypes.data for x in (*inputs, *outputs)])
    team = Team(-(-outputs[0].size // program.tables.block), outputs[0].size * program.cost)
    team.run(_run, program.tables, layout, addresses, np.empty((team.seats, program.room + 2 * LINE), np.uint8))
    return outputs


@lru_cache(maxsize=256)
def _layout_of(*shapes: tuple[int, ...]) -> tuple[tuple[int, ...], _Layout]:
    """The shape that inputs of these shapes broadcast to, and how."""
    shape = np.broadcast_shapes(*shapes)
    sizes: list[int] = []
    spans: list[list[bool]] = []  # for each merged axis, the inputs that do not broadcast along it
    for axis in range(-1, -len(shape) - 1, -1):
        spanning = [len(each) >= -axis and each[axis] > 1 for each in shapes]
        if spans and spans[-1] == spanning:
            sizes[-1] *= shape[axis]
        elif any(spanning):
            sizes.append(shape[axis])
            spans.append(spanning)
    if not sizes:
        sizes, spans = [1], [[False] * len(shapes)]
    own_sizes = np.where(np.transpose(spans), sizes, 1)
    strides = np.ascontiguousarray(np.where(own_sizes > 1, own_sizes.cumprod(1) // own_sizes, 0))
    return shape, _Layout(np.array(sizes), strides, np.array([math.prod(each) for each in (*shapes, shape)]))


@kernel
def _run(me: Member, program: Tables, layout: _Layout, addresses: Array, rooms: Out) -> None:
    """`addresses` are those of the inputs and then of the outputs. `rooms` has each thread's working memory."""
    itemsizes, outputs, inputs, size = program.itemsizes, program.outputs, len(layout.strides), layout.counts[-1]
    room = aligned(rooms[me.seat])
    places = room[: 8 * itemsizes.size].view(np.int64)  # the address of each value's current block
    registers = address_of(aligned(room[8 * itemsizes.size :]))
    for first, end in ranges(me):
        for at in range(first * program.block, end * program.block, program.block):
            count, register = min(program.block, size - at), registers
            in_place = count % _WIDE == 0
            for value in range(places.size):
                places[value] = register
                register += itemsizes[value] * program.register
            for value in range(inputs):
                if layout.counts[value] == size and in_place:
                    places[value] = addresses[value] + at * itemsizes[value]
                elif layout.counts[value] > 1 or at == first * program.block:  # a single number stays in its register
                    _fill_register(places[value], itemsizes[value], addresses[value], layout, value, at, count)
            if in_place:
                for position, value in enumerate(outputs):
                    places[value] = addresses[inputs + position] + at * itemsizes[value]
            for number in range(len(program.codes)):
                _apply(program, number, inputs + number, places, count)
            if not in_place:
                for position, value in enumerate(outputs):
                    target = addresses[inputs + position] + at * itemsizes[value]
                    _copy(float32_at(places[value]), 0, count * itemsizes[value] // 4, float32_at(target), 0)


@loop
def _fill_register(register: int, itemsize: int, source: int, layout: _Layout, value: int, at: int, count: int) -> None:
    if itemsize == 4:
        _broadcast(float32_at(source), layout.sizes, layout.strides[value], at, count, float32_at(register))
    else:
        _broadcast(float64_at(source), layout.sizes, layout.strides[value], at, count, float64_at(register))


@loop
def _apply(program: Tables, number: int, result: int, places: Array, count: int) -> None:
    """Run the instruction of this number on the current block."""
    code, left, right = program.codes[number, 0], program.codes[number, 1], program.codes[number, 2]
    a, b = program.constants[number, 0], program.constants[number, 1]
    taken, given = program.itemsizes[left], program.itemsizes[result]
    x, y, z = places[left], places[right], places[result]
    if code == Code.ROW_SUM and given == 4:
        _sum_rows(float32_at(x), int(a), b, count, float32_at(z))
    elif code == Code.ROW_SUM:
        _sum_rows(float64_at(x), int(a), b, count, float64_at(z))
    elif code >= Code.EXP:
        _apply_function(code, a, b, float32_at(x), count, float32_at(z))
    elif taken < given:
        _copy(float32_at(x), 0, count, float64_at(z), 0)
    elif taken > given:
        _copy(float64_at(x), 0, count, float32_at(z), 0)
    elif given == 4:
        _apply_arithmetic(code, a, b, float32_at(x), float32_at(y), count, float32_at(z))
    else:
        _apply_arithmetic(code, a, b, float64_at(x), float64_at(y), count, float64_at(z))


@inline
def _copy(source: Array, start: int, count: int, out: Array, at: int) -> None:
    for i in range(0, count, LANES):
        write_some(out, at + i, count - i, read_some(source, start + i, count - i, filled(source, 0.0, LANES)))


@inline
def _repeat(number: float, count: int, out: Array, at: int) -> None:
    for i in range(0, count, LANES):
        write_some(out, at + i, count - i, filled(out, number, LANES))


@inline
def _sum_rows(x: Array, width: int, divisor: float, count: int, out: Array) -> None:
    zeros = filled(x, 0.0, LANES)
    for row in range(0, count, width):
        totals = as_float64(zeros)
        for i in range(0, width, LANES):
            totals += as_float64(read_some(x, row + i, width - i, zeros))
        _repeat(sum_across(totals) / divisor, width, out, row)


@inline
def _broadcast(source: Array, sizes: Array, strides: Array, at: int, count: int, out: Array) -> None:
    """Write `count` elements of the broadcast `source`, from `at` on, a run along the last axis at a time."""
    row, column = divmod(at, sizes[0])
    done = 0
    while done < count:
        start, rest, run = column * strides[0], row, min(sizes[0] - column, count - done)
        for axis in range(1, sizes.size - 1):
            rest, index = divmod(rest, sizes[axis])
            start += index * strides[axis]
        start += rest * strides[-1]
        if strides[0]:
            _copy(source, start, run, out, done)
        else:
            _repeat(source[start], run, out, done)
        row, column, done = row + 1, 0, done + run


@inline
def _apply_arithmetic(code: Code, a: float, b: float, x: Array, y: Array, count: int, out: Array) -> None:
    for i in range(0, count, _WIDE):
        prefetch(x, i + BLOCK, _WIDE)
        prefetch(y, i + BLOCK, _WIDE)
        prefetch(out, i + BLOCK, _WIDE)
        store(out, i, _arithmetic(code, a, b, read(x, i, _WIDE), read(y, i, _WIDE)))


@inline
def _apply_function(code: Code, a: float, b: float, x: Array, count: int, out: Array) -> None:
    for i in range(0, count, LANES):
        prefetch(x, i + BLOCK, LANES)
        prefetch(out, i + BLOCK, LANES)
        store(out, i, _function(code, a, b, as_float64(read(x, i, LANES))))


@inline
def _arithmetic(code: Code, a: float, b: float, x: Any, y: Any) -> Any:
    if code == Code.ADD:
        return x + y
    if code == Code.SUBTRACT:
        return x - y
    if code == Code.MULTIPLY or code == Code.SQUARE:
        return x * y
    if code == Code.DIVIDE:
        return x / y
    if code == Code.MAXIMUM:  # of 0.0 and -0.0, these give the second, as NumPy does on x86
        return greater(y, x)
    if code == Code.MINIMUM:
        return where((x < y) | (x != x), x, y)
    if code == Code.NEGATE:
        return x * -1
    if code == Code.ABS:
        return magnitude(x)
    if code == Code.SQRT:
        return square_root(x)
    if code == Code.RECIPROCAL:
        return 1 / x
    if code == Code.CLAMP:
        return min(where(a >= x, a, x), b)  # `max` would keep the sign of -0.0
    return x


@inline
def _function(code: Code, a: float, b: float, x: Any) -> Any:
    if code == Code.EXP:
        return elementary.exp(x)
    if code == Code.EXPM1:
        return elementary.expm1(x)
    if code == Code.LOG:
        return elementary.log(x)
    if code == Code.LOG1P:
        return elementary.log1p(x)
    if code == Code.TANH:
        return elementary.tanh(x)
    if code == Code.ERF:
        return elementary.erf(x)
    if code == Code.RSQRT:
        return 1 / square_root(x)
    if code == Code.SIGMOID:
        return elementary.sigmoid(x)
    if code == Code.SOFTPLUS:
        return elementary.softplus(x)
    if code == Code.GATED:
        x = max(x, -_SATURATED)
        return x * elementary.sigmoid(x * (a + b * x * x) if b else x * a)
    if code == Code.ELU:
        return where(x < 0, a * elementary.expm1(x), b * x)
    return where(x < 0, a * x, x)
