"""`reductions.combine` on Numba: segment reductions, scatters and fused pooling. This module chooses the loop."""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.partial_sums import stretches_for, sum_in_stretches
from opwire_ops.kernels.rows import NO_PICKS
from opwire_ops.kernels.runs import sort_and_sum, sum_if_sorted
from opwire_ops.kernels.tiles import fold_in_tiles
from opwire_ops.reference import reductions
from opwire_ops.reference.addresses import Addresses, Picked
from opwire_ops.reference.reductions import Fold, Norm, Reduction

_WIDE = 8  # columns from which sorting by row pays; set by the sqrt_n workloads of benchmarks/kernels.py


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
    dtype = reduction.dtype(dtypes.name_of(updates.dtype))
    out = np.empty(at.table_shape, dtypes.NUMPY[dtype])
    if isinstance(updates, Picked):
        source, picks = updates.table, updates.rows
    else:
        source, picks = updates.reshape(at.count, at.width), NO_PICKS
    table = out.reshape(at.height, at.width)

    if reduction.fold is not Fold.ADD or start is not None or not _sum(reduction.norm, at, source, picks, table):
        fold_in_tiles(reduction, at, source, picks, start, empty, table)
    return out


def combine_scratch(at: Addresses) -> int:
    """The most working memory that any of the loops takes: the sorted positions, and whole rows of wide totals."""
    if 0 in at.picked_shape:
        return 0
    rows_of_totals = stretches_for(at, NO_PICKS) * at.height + min(threads.count(), at.height)
    return at.scratch(per_position=34) + 8 * (at.width + 1) * rows_of_totals


def _sum(norm: Norm, at: Addresses, source: Array, picks: Array, table: Array) -> bool:
    """Fill `table` by a loop that only adds, if one suits the job better than tiles do. Returns whether one did."""
    stretches, dense = stretches_for(at, picks), 0 < at.height <= at.count
    # No run is split among threads, so a few long ones are better summed in stretches.
    if at.segments and dense and stretches <= at.height and sum_if_sorted(norm, at, source, picks, table):
        return True
    if stretches:
        sum_in_stretches(norm, at, source, picks, stretches, table)
    elif dense and at.width >= _WIDE:
        sort_and_sum(norm, at, source, picks, table)
    else:
        return False
    return True
