"""The product of float32 matrices.

BLAS copies all of the right matrix before it multiplies, which for a few rows takes longer than the products do. Here
the right matrix is copied a small panel at a time, and its next rows are fetched while these are multiplied.
"""

from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import store
from opwire_ops.kernels.floats import filled, read, read_some, write_some
from opwire_ops.kernels.intrinsics import LINE, prefetch
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.lanes import LANES, multiply_add

# All are set by benchmarks/minilm.py.
_WIDTH = 64 if LANES == 32 else 16  # of a panel; the totals of six rows then take three quarters of the registers
_HALF = _WIDTH // 2
_DEPTH = 4096 // _WIDTH  # rows of a panel, which stays in the first-level cache
_BAND = 192  # rows of the left matrix that one copy of a panel serves
_SPAN = 768  # columns that go through the whole depth together, so that their totals stay in the second-level cache


def product(left: Array, right: Array) -> Array:
    """`left @ right`, for matrices that are not empty. Each sum's order depends on the inner dimension alone."""
    out = np.empty((len(left), right.shape[1]), np.float32)
    blocks = -(-len(out) // _BAND) * -(-out.shape[1] // _WIDTH)

    def work(first: int, end: int) -> None:
        _multiply(left, right, first, end, np.empty(_DEPTH * _WIDTH + LINE, np.float32), out)

    threads.share_out(blocks, (len(left) + 8) * right.size // 64, work)
    return out


@kernel
def _multiply(left: Array, right: Array, first: int, end: int, room: Out, out: Out) -> None:
    """Compute the blocks of `out` from `first` to `end`, each of `_BAND` rows and `_WIDTH` columns."""
    (height, inner), width = left.shape, right.shape[1]
    panel, zeros = room[-np.int64(room.ctypes.data) % LINE // 4 :], filled(room, 0.0, _WIDTH)
    panels = (width + _WIDTH - 1) // _WIDTH
    while first < end:
        band, skipped = divmod(first, panels)
        count = min(end - first, panels - skipped, _SPAN // _WIDTH)
        top, bottom, low, span = band * _BAND, min((band + 1) * _BAND, height), skipped * _WIDTH, count * _WIDTH
        for start in range(0, inner, _DEPTH):
            depth, fetched = min(_DEPTH, inner - start), 0
            for column in range(low, low + span, _WIDTH):
                for k in range(depth):
                    store(panel, k * _WIDTH, read_some(right, (start + k) * width + column, width - column, zeros))
                for row in range(top, bottom, 6):
                    # The first two tiles of each panel fetch the next rows between them, in the order of memory.
                    line, offset = divmod(fetched, span)
                    pace = _HALF if row < top + 12 else 0
                    ahead = ((start + depth + line) * width + low, offset, span, pace)
                    _multiply_tile(left[row:bottom], start, depth, panel, right, ahead, out[row:bottom], column)
                    fetched += pace * depth
        first += count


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
