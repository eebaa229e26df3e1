"""The commonest indices, in a form from which a kernel reads and checks each row number as it goes."""

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.elements import load
from opwire_ops.kernels.jit import inline, kernel
from opwire_ops.kernels.locate import locate_all
from opwire_ops.kernels.team import Member, Team, give_up, ranges
from opwire_ops.reference.addresses import Addresses

P = ParamSpec("P")
R = TypeVar("R")

DROPPED, OUT_OF_RANGE = -1, -2

_NO_LONGS, _NO_INTS = np.empty(0, np.int64), np.empty(0, np.int32)
_PLAIN_DTYPES = (_NO_LONGS.dtype, _NO_INTS.dtype)


class Indices(NamedTuple):
    """Indices into one axis, or pairs of them into two. One of the arrays is empty, so one signature serves both."""

    longs: Array
    ints: Array
    first_size: int
    second_size: int  # 0 unless they are pairs
    drops: bool  # a negative index drops its position, and does not count from the end


def is_plain(at: Addresses) -> bool:
    """Whether a kernel can read the indices as they are."""
    return not at.axis and 0 < at.depth < 3 and at.height > 0 and at.indices.dtype in _PLAIN_DTYPES


def indices_of(at: Addresses) -> Indices:
    """The indices as they are if they are plain. Any others are first turned into a list of rows."""
    if not is_plain(at):
        return listed(locate_all(at), at.height)
    flat, second_size = at.indices.ravel(), at.sizes[1] if at.depth == 2 else 0
    longs, ints = (flat, _NO_INTS) if flat.itemsize == 8 else (_NO_LONGS, flat)
    return Indices(longs, ints, at.sizes[0], second_size, at.segments)


def listed(rows: Array, height: int) -> Indices:
    """Row numbers, as `locate` gives them."""
    return Indices(rows, _NO_INTS, height, 0, True)


def checked_rows(at: Addresses) -> Array:
    """`locate_all`, without a copy if the indices are the row numbers already."""
    if is_plain(at) and at.depth == 1 and at.indices.itemsize == 8:
        rows = at.indices.ravel()
        if Team(at.count, at.count // 2).run(_check_rows, rows, at.height):
            return rows
    return locate_all(at)


@kernel
def _check_rows(me: Member, rows: Array, height: int) -> None:
    for first, end in ranges(me):
        greatest = np.uint64(0)
        for i in range(first, end):
            greatest = max(greatest, np.uint64(load(rows, i)))
        if not is_below(greatest, height):
            give_up(me)


def specialised(function: Callable[P, R]) -> Callable[P, R]:
    """`inline`, for a short loop whose first argument is `Indices`. It runs nearly twice as fast on int64.

    The branches are alike, but LLVM compiles a copy for each, in which the choices of `row_at` are already made.
    """
    piece: Any = inline(function)

    def choose(indices: Indices, *rest: Any) -> Any:
        if not indices.longs.size:
            return piece(indices, *rest)
        if indices.second_size:
            return piece(indices, *rest)
        return piece(indices, *rest)

    return cast(Callable[P, R], inline(choose))


@inline
def row_at(indices: Indices, position: int) -> Any:
    """The position's row, or `DROPPED`, or `OUT_OF_RANGE`."""
    height, width = max(indices.first_size, 0), indices.second_size  # LLVM then knows that a row below it is 0 or more
    if width:
        row, column = _index(indices, 2 * position), _index(indices, 2 * position + 1)
        if not (is_below(row, height) and is_below(column, width)):
            row, column = row + height * (row < 0), column + width * (column < 0)
            if not (is_below(row, height) and is_below(column, width)):
                return OUT_OF_RANGE
        return row * width + column
    row = _index(indices, position)
    if is_below(row, height):
        return row
    if row < 0 and indices.drops:
        return DROPPED
    return row + height if -height <= row < 0 else OUT_OF_RANGE


@inline
def row_to_prefetch(indices: Indices, position: int) -> Any:
    """`row_at`, for the usual index, without any check of it."""
    if indices.second_size:
        return _index(indices, 2 * position) * indices.second_size + _index(indices, 2 * position + 1)
    return _index(indices, position)


@inline
def is_below(index: Any, size: int) -> Any:
    """`0 <= index < size`, in one comparison."""
    return np.uint64(index) < np.uint64(size)


@inline
def _index(indices: Indices, i: int) -> Any:
    return load(indices.longs, i) if indices.longs.size else load(indices.ints, i)
