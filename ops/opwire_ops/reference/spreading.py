"""How NumPy spreads each segment's gradient back over its rows: the reference for `kernels.spread`."""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.blocks import blocks, largest_block
from opwire_ops.reference.reductions import Fold, Reduction, combine, combine_scratch


def spread_dtype(reduction: Reduction, dtype: str) -> str:
    """The gradient's dtype. It is a float for a max, a min or a mean, since their shares are fractions."""
    return dtypes.real(dtype) if reduction.selects else reduction.dtype(dtype)


def spread(reduction: Reduction, at: Addresses, grad: Array, data: Array | None) -> Array:
    """The gradient of `combine(reduction, at, data)` given `grad`. `data` is None for a sum or a mean."""
    dtype = spread_dtype(reduction, dtypes.name_of(grad.dtype))
    result = np.zeros(at.picked_shape, dtypes.NUMPY[dtype])
    if not result.size:
        at.check()
        return result
    all_rows, wide = at.rows(), dtypes.accumulator(dtype)
    kept = np.flatnonzero(all_rows >= 0)
    rows = all_rows[kept]
    if data is None:
        counts = np.bincount(rows)
    elif reduction.selects:
        wins, ties = _winners(reduction, at, data.reshape(at.count, at.width), kept, rows)
    else:
        others = _products_of_others(data.reshape(at.count, at.width)[kept].astype(wide), rows)
    for block in blocks(len(kept), at.width):
        shares = grad.reshape(at.height, at.width)[rows[block]].astype(wide)
        if data is None:
            shares = reduction.normalise(shares, counts[rows[block], None])
        elif reduction.selects:
            shares = np.where(wins[block], shares / ties[rows[block]], 0)
        else:
            shares *= others[block]
        result.reshape(at.count, at.width)[kept[block]] = dtypes.convert(shares, dtype)
    return result


def spread_scratch(reduction: Reduction, at: Addresses) -> int:
    """The bytes that `spread` works in."""
    if 0 in at.picked_shape:
        return 0
    common = at.scratch(per_position=32) + 24 * at.height + 32 * largest_block(at.count, at.width)
    if reduction.selects:
        return common + at.scratch(per_position=0, per_element=1) + 16 * at.height * at.width + combine_scratch(at)
    return common + (at.scratch(per_position=32, per_element=40) if reduction.fold is Fold.MULTIPLY else 0)


def _winners(reduction: Reduction, at: Addresses, data: Array, kept: Array, rows: Array) -> tuple[Array, Array]:
    """Which elements of the `kept` rows of `data` attain their segment's extreme, and how many do in each segment."""
    extremes = combine(reduction, at, data).reshape(at.height, at.width)
    wins, ties = np.empty((len(kept), at.width), bool), np.zeros(extremes.shape)
    for block in blocks(*wins.shape):
        values = data[kept[block]]
        wins[block] = (values == extremes[rows[block]]) | (values != values)
        np.add.at(ties, rows[block], wins[block])
    return wins, ties


def _products_of_others(values: Array, rows: Array) -> Array:
    """For each value, the product of the others in its segment. Nothing is divided, so it is right at zeros."""
    order, sizes = np.argsort(rows, kind="stable"), np.bincount(rows)
    starts = np.cumsum(sizes) - sizes
    others = np.ones_like(values)
    for size in np.unique(sizes[sizes > 1]):  # all the segments of one size at once
        check_deadline()
        members = order[starts[sizes == size, None] + np.arange(size)]
        for side in (members, members[:, ::-1]):
            others[side[:, 1:]] *= np.cumprod(values[side[:, :-1]], axis=1)
    return others
