"""`reductions.combine` on Numba: segment reductions, scatters and fused pooling. This module chooses the loop."""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.indices import indices_of
from opwire_ops.kernels.partial_sums import NARROW, stretches_for, sum_in_stretches
from opwire_ops.kernels.pooling import pool
from opwire_ops.kernels.rows import NO_PICKS
from opwire_ops.kernels.sorting import by_row, offsets_if_sorted
from opwire_ops.kernels.tiles import fold_in_tiles
from opwire_ops.reference import reductions
from opwire_ops.reference.addresses import Addresses, Picked
from opwire_ops.reference.reductions import Fold, Reduction


def combine(
    reduction: Reduction,
    at: Addresses,
    updates: Array | Picked,
    *,
    start: Array | None = None,
    empty: float = 0,
) -> Array:
    if 0 in at.picked_shape:
        return reductions.combine(reduction, at, np.empty(0, updates.dtype), start=start, empty=empty)
    if not at.height:
        at.check()
        return np.empty(at.table_shape, dtypes.NUMPY[reduction.dtype(dtypes.name_of(updates.dtype))])
    if isinstance(updates, Picked):
        source, picks, weights = updates.table, updates.rows, updates.weights
    else:
        source, picks, weights = updates.reshape(at.count, at.width), NO_PICKS, None
    if reduction.fold is Fold.ADD and start is None:
        table = _sum(reduction, at, source, picks, weights)
    else:
        table = fold_in_tiles(reduction, at, indices_of(at), source, picks, start, empty)
    return table.reshape(at.table_shape)


def combine_scratch(at: Addresses, weighted: bool = False) -> int:
    """The most working memory that any of the loops takes: the sorted positions, offsets, and rows of wide totals."""
    if not at.count * at.width:
        return 0
    rows_of_totals = stretches_for(at, NO_PICKS) * at.height + min(threads.count(), at.height)
    offsets = at.height + 1 if weighted or at.width > NARROW else min(at.height + 1, at.count)
    return at.scratch(per_position=34) + 8 * (at.width + 1) * rows_of_totals + 8 * offsets


def _sum(reduction: Reduction, at: Addresses, source: Array, picks: Array, weights: Array | None) -> Array:
    indices, stretches = indices_of(at), stretches_for(at, picks) if weights is None else 0
    # No bag is split among threads, so a few long ones are better summed in stretches.
    if at.segments and stretches <= at.height <= at.count and (offsets := offsets_if_sorted(at, indices)) is not None:
        return pool(reduction, source, picks, offsets, weights)
    if stretches:
        return sum_in_stretches(reduction, at, indices, source, picks, stretches)
    if weights is not None:
        order, offsets = by_row(at, indices, NO_PICKS)
        return pool(reduction, source, picks[order], offsets, weights[order])
    if at.width > NARROW:
        return pool(reduction, source, *by_row(at, indices, picks))
    return fold_in_tiles(reduction, at, indices, source, picks, None, 0)
