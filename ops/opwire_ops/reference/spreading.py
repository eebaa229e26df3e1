"""How NumPy spreads each segment's gradient back over its rows: the reference for `kernels.spread`."""

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import Reduction, combine


def spread_dtype(reduction: Reduction, dtype: str) -> str:
    """Shares of a tie are fractions, as are those of a mean."""
    return dtypes.real(dtype) if reduction.selects else reduction.dtype(dtype)


def spread(reduction: Reduction, at: Addresses, grad: Array, data: Array | None) -> Array:
    """The gradient of `combine(reduction, at, data)` given `grad`. A sum's does not need the data."""
    dtype = spread_dtype(reduction, dtypes.name_of(grad.dtype))
    result = np.zeros(at.picked_shape, dtypes.NUMPY[dtype])
    if not result.size:
        at.check()
        return result
    all_rows, wide = at.rows(), dtypes.accumulator(dtype)
    kept = all_rows >= 0
    rows = all_rows[kept]
    shares = grad.reshape(at.height, at.width)[rows].astype(wide)
    if data is None:
        shares = reduction.normalise(shares, np.bincount(rows)[rows, None])
    elif reduction.selects:
        values = data.reshape(at.count, at.width)[kept]
        wins = (values == combine(reduction, at, data).reshape(at.height, at.width)[rows]) | (values != values)
        ties = np.zeros((at.height, at.width))
        np.add.at(ties, rows, wins)
        shares = np.where(wins, shares / ties[rows], 0)
    else:
        shares *= _products_of_others(data.reshape(at.count, at.width)[kept].astype(wide), rows)
    result.reshape(at.count, at.width)[kept] = dtypes.convert(shares, dtype)
    return result


def spread_scratch(at: Addresses) -> int:
    for_the_segments = at.height * (24 + 16 * at.width) if at.count and at.width else 0
    return at.scratch(per_position=64, per_element=48) + for_the_segments


def _products_of_others(values: Array, rows: Array) -> Array:
    """What comes before each value in its segment times what comes after: no division, so right at zeros."""
    order, sizes = np.argsort(rows, kind="stable"), np.bincount(rows)
    starts = np.cumsum(sizes) - sizes
    others = np.ones_like(values)
    for size in np.unique(sizes[sizes > 1]):  # all the segments of one size at once
        members = order[starts[sizes == size, None] + np.arange(size)]
        for side in (members, members[:, ::-1]):
            others[side[:, 1:]] *= np.cumprod(values[side[:, :-1]], axis=1)
    return others
