"""Seeing a tensor as [outer, length, inner], so that work along some of its axes is work along the middle one."""

import math
from collections.abc import Sequence

from opwire_ops.core.dtypes import Array

_ROW_SPAN, _COLUMN_SPAN = 2048, 64  # either way, a lane adds up about as few values in a row as a pairwise sum does


def as_lines(x: Array, axes: Sequence[int]) -> Array:
    """A view of `x` whose middle axis stands for `axes`, which are a run."""
    before, after = x.shape[: axes[0]], x.shape[axes[-1] + 1 :]
    return x.reshape(math.prod(before), math.prod(x.shape[axes[0] : axes[-1] + 1]), math.prod(after))


def is_run(axes: Sequence[int]) -> bool:
    """Whether the ascending `axes` have no other axis between them."""
    return axes[-1] - axes[0] < len(axes)


def last_run(axes: Sequence[int]) -> Sequence[int]:
    """The longest run at the end of the ascending `axes`."""
    return axes if is_run(axes) else last_run(axes[1:])


def span_of(lines: Array) -> int:
    """How many values of a line a kernel reduces to one."""
    return _ROW_SPAN if lines.shape[2] == 1 else _COLUMN_SPAN


def reducing_scratch(x: Array, axes: Sequence[int]) -> int:
    """The bytes that a kernel's reduction of `x`, which is not empty, works in: a few numbers for each piece."""
    lines = as_lines(x, last_run(axes))
    outer, length, inner = lines.shape
    return int(32 * outer * -(-length // span_of(lines)) * inner)
