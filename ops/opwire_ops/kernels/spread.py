"""`spreading.spread` on Numba: each segment's gradient, given back to its rows."""

from collections.abc import Callable

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.combine import combine, combine_scratch
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.locate import locate_all
from opwire_ops.kernels.moves import take
from opwire_ops.reference import spreading
from opwire_ops.reference.addresses import Addresses
from opwire_ops.reference.reductions import SUM, Fold, Reduction

_MIN_COLUMNS = 64  # for each thread; with fewer, neighbouring threads would share cache lines


def spread(reduction: Reduction, at: Addresses, grad: Array, data: Array | None) -> Array:
    if 0 in at.picked_shape:
        return spreading.spread(reduction, at, grad, data)
    dtype = spreading.spread_dtype(reduction, dtypes.name_of(grad.dtype))
    grad = grad.reshape(at.height, at.width)
    if data is None and not reduction.norm:
        return take(grad, at)
    rows = locate_all(at)
    if data is None:
        counts = np.bincount(rows[rows >= 0], minlength=at.height)
        shares = reduction.normalise(grad.astype(np.float64), counts[:, None])
        return take(dtypes.convert(shares, dtype), at)

    result = np.zeros(at.picked_shape, dtypes.NUMPY[dtype])
    data, out = data.reshape(at.count, at.width), result.reshape(at.count, at.width)
    if reduction.selects:
        best, ties = combine(reduction, at, data).reshape(grad.shape), np.zeros(grad.shape, np.int64)
        _in_rectangles(at, lambda rectangle: _share_among_ties(rows, rectangle, data, grad, best, ties, out))
    else:
        wide = dtypes.accumulator(dtype)
        running, before = np.empty(grad.shape, wide), np.empty(data.shape, wide)
        _in_rectangles(at, lambda rectangle: _products_of_others(rows, rectangle, data, grad, running, before, out))
    return result


def spread_scratch(reduction: Reduction, at: Addresses) -> int:
    if reduction is SUM or 0 in at.picked_shape:
        return 0
    for_the_rows = at.scratch(per_position=17, per_element=8 if reduction.fold is Fold.MULTIPLY else 0)
    return for_the_rows + at.height * (24 + 24 * at.width) + (combine_scratch(at) if reduction.selects else 0)


def _in_rectangles(at: Addresses, work: Callable[[Array], None]) -> None:
    """Give each thread its own rectangle of the segments' table, as [top, bottom, left, right]."""
    parts = threads.shares(at.count * at.width, each=1)
    if at.width >= parts * _MIN_COLUMNS and at.height < at.width:
        threads.in_parts(at.width, parts, lambda left, right: work(np.array([0, at.height, left, right])))
    else:
        threads.in_parts(at.height, parts, lambda top, bottom: work(np.array([top, bottom, 0, at.width])))


@kernel
def _share_among_ties(
    rows: Array, rectangle: Array, data: Array, grad: Array, best: Array, ties: Out, out: Out
) -> None:
    top, bottom, left, right = rectangle[0], rectangle[1], rectangle[2], rectangle[3]
    for i in range(rows.size):
        row = rows[i]
        if top <= row < bottom:
            values, extremes, counts = data[i, left:right], best[row, left:right], ties[row, left:right]
            for j in range(values.size):
                counts[j] += _attains(load(values, j), load(extremes, j))
    for i in range(rows.size):
        row = rows[i]
        if top <= row < bottom:
            values, extremes, counts = data[i, left:right], best[row, left:right], ties[row, left:right]
            seeds, target = grad[row, left:right], out[i, left:right]
            for j in range(values.size):
                if _attains(load(values, j), load(extremes, j)):
                    store(target, j, load(seeds, j) / counts[j])


@inline
def _attains(value: float, extreme: float) -> bool:
    return (value == extreme) | (value != value)


@kernel
def _products_of_others(
    rows: Array, rectangle: Array, data: Array, grad: Array, running: Out, before: Out, out: Out
) -> None:
    """For each value, the product of the others in its segment. Nothing is divided, so it is right at zeros."""
    top, bottom, left, right = rectangle[0], rectangle[1], rectangle[2], rectangle[3]
    running[top:bottom, left:right] = 1
    for i in range(rows.size):
        row = rows[i]
        if top <= row < bottom:
            values, products, prefix = data[i, left:right], running[row, left:right], before[i, left:right]
            for j in range(values.size):
                prefix[j] = products[j]
                products[j] *= load(values, j)
    running[top:bottom, left:right] = 1
    for i in range(rows.size - 1, -1, -1):
        row = rows[i]
        if top <= row < bottom:
            values, products, prefix = data[i, left:right], running[row, left:right], before[i, left:right]
            seeds, target = grad[row, left:right], out[i, left:right]
            for j in range(values.size):
                store(target, j, load(seeds, j) * (prefix[j] * products[j]))
                products[j] *= load(values, j)
