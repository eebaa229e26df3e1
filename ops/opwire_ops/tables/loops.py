"""The loops that a table runs: the Numba kernels, or their NumPy twins."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from opwire_ops.core.dtypes import Array
from opwire_ops.reference import descent, initial_rows, key_index, nearest, pooling
from opwire_ops.reference.addresses import Addresses


class Loops(NamedTuple):
    """One backend's functions. Those in `opwire_ops.reference` say what each does."""

    find: Callable[..., tuple[Array, Array]]
    free_slots: Callable[..., Array]
    take: Callable[[Array, Array], Array]  # rows of a matrix by number; a negative number gives any row
    initial_rows: Callable[..., Array]
    descend: Callable[..., None]
    pool: Callable[..., Array]
    nearest: Callable[..., nearest.Matches]
    nearest_scratch: Callable[[int, int, int], int]


ON_NUMPY = Loops(
    key_index.find,
    key_index.free_slots,
    lambda matrix, rows: matrix.take(rows, axis=0, mode="clip"),
    initial_rows.initial_rows,
    descent.descend,
    pooling.pool,
    nearest.nearest,
    nearest.nearest_scratch,
)


@cache
def on_numba() -> Loops:
    """The kernels. They are imported here so that `import opwire` does not load Numba."""
    from opwire_ops.kernels import descent, initial_rows, key_index, moves, nearest, pooling

    return Loops(
        key_index.find,
        key_index.free_slots,
        lambda matrix, rows: moves.take(matrix, Addresses(rows, matrix.shape, segments=True)),
        initial_rows.initial_rows,
        descent.descend,
        pooling.pool,
        nearest.nearest,
        nearest.nearest_scratch,
    )
