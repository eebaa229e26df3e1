"""The product of float32 matrices.

BLAS copies all of the right matrix before it multiplies, which for a few rows takes longer than the products do. Here
the right matrix is copied a small panel at a time, and its next rows are fetched while these are multiplied.
"""

from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import store
from opwire_ops.kernels.floats import aligned, filled, read, read_some, write_some
from opwire_ops.kernels.intrinsics import LINE, prefetch
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.kernels.lanes import LANES, multiply_add
from opwire_ops.kernels.team import Member, Team, ranges

# All are set by benchmarks/minilm.py.
_WIDTH = 64 if LANES == 32 else 16  # of a panel; the totals of a tile's six rows then take most of the registers
_HALF = _WIDTH // 2
_DEPTH = 4096 // _WIDTH  # rows of a panel, which stays in the first-level cache
_TILE = 6  # rows of the left matrix that are multiplied by a panel at once
_BAND, _SPAN = 192, 768  # the most rows and columns in a block of the result, which stays in the second-level cache
_BLOCK_PRODUCTS = 1 << 26  # a deep block is made narrower, so that a deadline is noticed


def product(left: Array, right: Array) -> Array:
    """`left @ right`, for equal batches of matrices that are not empty. Only the inner dimension sets a sum's order."""
    (batch, height, inner), width = left.shape, right.shape[2]
    band = _even_parts(height, _BAND, _TILE)
    span = _even_parts(
        width, min(_SPAN, -(-batch * width // threads.count()), _BLOCK_PRODUCTS // (band * inner)), _WIDTH
    )
    team = Team(batch * -(-height // band) * -(-width // span), (height + 8) * right.size // 16)
    out, rooms = (
        np.empty((batch, height, width), np.float32),
        np.empty((team.seats, _DEPTH * _WIDTH + LINE), np.float32),
    )
    team.run(_multiply, left, right, band, span, rooms, out)
    return out


def _even_parts(total: int, most: int, unit: int) -> int:
    """The size, in whole units, of the fewest equal parts of `total` that have about `most` or less."""
    parts = -(-total // max(most, unit))
    return -(-total // (parts * unit)) * unit


@kernel
def _multiply(me: Member, left: Array, right: Array, band: int, span: int, rooms: Out, out: Out) -> None:
    """Compute blocks of `out`, each of `band` rows and `span` columns."""
    panel = aligned(rooms[me.seat])
    for first, end in ranges(me):
        for block in range(first, end):
            rest, across = divmod(block, (out.shape[2] + span - 1) // span)
            matrix, down = divmod(rest, (out.shape[1] + band - 1) // band)
            rows = slice(down * band, (down + 1) * band)
            _multiply_block(left[matrix][rows], right[matrix], across * span, span, panel, out[matrix][rows])


@loop
def _multiply_block(left: Array, right: Array, low: int, span: int, panel: Array, out: Array) -> None:
    (inner, width), zeros = right.shape, filled(panel, 0.0, _WIDTH)
    for start in range(0, inner, _DEPTH):
        depth, fetched = min(_DEPTH, inner - start), 0
        for column in range(low, min(low + span, width), _WIDTH):
            for k in range(depth):
                store(panel, k * _WIDTH, read_some(right, (start + k) * width + column, width - column, zeros))
            for row in range(0, len(left), _TILE):
                # Each panel's first two tiles fetch their share of the block's next rows, in the order of memory.
                line, offset = divmod(fetched, span)
                pace = _HALF if row < 2 * _TILE else 0
                ahead = ((start + depth + line) * width + low, offset, span, pace)
                _multiply_tile(left[row:], start, depth, panel, right, ahead, out[row:], column)
                fetched += pace * depth


@inline
def _multiply_tile(
    left: Array, start: int, depth: int, panel: Array, right: Array, ahead: Any, out: Array, column: int
) -> None:
    """Add to up to six rows of `out` the product of a panel with the columns of `left` from `start` on."""
    last, (line, offset, span, pace) = len(left) - 1, ahead
    x0, x1, x2 = left[0, start:], left[min(1, last), start:], left[min(2, last), start:]
    x3, x4, x5 = left[min(3, last), start:], left[min(4, last), start:], left[min(5, last), start:]
    z0 = z1 = z2 = z3 = z4 = z5 = filled(panel, 0.0, _WIDTH)
    for k in range(depth):
        if pace:
            prefetch(right, line + offset, _HALF)
            line, offset = (line, offset + pace) if offset + pace < span else (line + right.shape[1], 0)
        y = read(panel, k * _WIDTH, _WIDTH)
        z0, z1 = multiply_add(x0[k], y, z0), multiply_add(x1[k], y, z1)
        if last > 1:
            z2, z3 = multiply_add(x2[k], y, z2), multiply_add(x3[k], y, z3)
        if last > 3:
            z4, z5 = multiply_add(x4[k], y, z4), multiply_add(x5[k], y, z5)
    _add(out, 0, column, start, z0)
    _add(out, 1, column, start, z1)
    _add(out, 2, column, start, z2)
    _add(out, 3, column, start, z3)
    _add(out, 4, column, start, z4)
    _add(out, 5, column, start, z5)


@inline
def _add(out: Array, row: int, column: int, start: int, totals: Any) -> None:
    if row < len(out):
        at, count = row * out.shape[1] + column, out.shape[1] - column
        write_some(out, at, count, totals + read_some(out, at, count, totals) if start else totals)
