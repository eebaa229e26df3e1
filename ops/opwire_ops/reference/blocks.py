"""Cutting long work into blocks, which bounds its temporaries and lets a deadline end it."""

from collections.abc import Iterator

from opwire_ops.core.deadline import check_deadline

BLOCK = 1 << 15  # elements; their float64 temporaries stay in cache


def blocks(count: int, width: int = 1, size: int = BLOCK) -> Iterator[slice]:
    """Slices that cover `count` rows of `width` elements, each of at most `size` elements or else of one row.

    The running request's deadline is checked between them.
    """
    step = max(1, size // width)
    for first in range(0, count, step):
        if first:
            check_deadline()
        yield slice(first, min(first + step, count))


def largest_block(count: int, width: int = 1, size: int = BLOCK) -> int:
    """An upper bound on the elements in one of `blocks(count, width, size)`."""
    return min(count * width, max(size, width))
