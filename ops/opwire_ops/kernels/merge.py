"""Merges on Numba. A kernel gets its inputs' addresses, so that one signature serves any number of them."""

from collections.abc import Sequence

import numpy as np

from opwire_ops import dtypes
from opwire_ops.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.intrinsics import array_at
from opwire_ops.kernels.jit import Out, kernel, loop
from opwire_ops.kernels.rows import fold_row
from opwire_ops.reductions import Fold, Reduction

_BLOCK = 2048  # totals that stay in the first-level cache while the inputs stream past


def merge(reduction: Reduction, inputs: Sequence[Array], count: int) -> Array:
    """See `reductions.merge`."""
    dtype = reduction.dtype(dtypes.name_of(inputs[0].dtype))
    out = np.empty(inputs[0].shape, dtypes.NUMPY[dtype])
    addresses, like, flat = _addresses(inputs), inputs[0].ravel(), out.ravel()
    divisor = count if reduction.norm else 1

    def work(first: int, end: int) -> None:
        totals = np.empty(_BLOCK, dtypes.accumulator(dtype))
        _merge(reduction.fold, addresses, like, first, divisor, totals, flat[first:end])

    threads.in_parts(out.size, threads.shares(out.size * len(inputs)), work)
    return out


def first_greatest(inputs: Sequence[Array], dtype: str) -> Array:
    out = np.empty(inputs[0].shape, dtype)
    addresses, like, flat = _addresses(inputs), inputs[0].ravel(), out.ravel()

    def work(first: int, end: int) -> None:
        best = np.empty(_BLOCK, dtypes.accumulator(dtypes.name_of(like.dtype)))
        _first_greatest(addresses, like, first, best, flat[first:end])

    threads.in_parts(out.size, threads.shares(out.size * len(inputs)), work)
    return out


def _addresses(inputs: Sequence[Array]) -> Array:
    return np.array([array.ctypes.data for array in inputs], np.uintp)


@kernel
def _merge(fold: Fold, inputs: Array, like: Array, first: int, divisor: int, block: Out, out: Out) -> None:
    for offset in range(0, out.size, block.size):
        target, at = out[offset : offset + block.size], first + offset
        totals = block[: target.size]
        fours = inputs.size // 4 if fold == Fold.ADD else 0
        if fours:
            _add_four(inputs, like, at, totals, False)
        else:
            _widen(array_at(inputs[0], like)[at:], totals)
        for four in range(1, fours):
            _add_four(inputs[4 * four :], like, at, totals, True)
        for address in inputs[max(1, 4 * fours) :]:
            fold_row(fold, totals, array_at(address, like)[at:])
        if divisor > 1:
            for i in range(totals.size):
                totals[i] /= divisor
        for i in range(totals.size):
            store(target, i, totals[i])


@loop
def _add_four(inputs: Array, like: Array, at: int, totals: Array, onto: bool) -> None:
    """Memory is faster when several streams are read at once. The order of the sum is unchanged."""
    a, b = array_at(inputs[0], like)[at:], array_at(inputs[1], like)[at:]
    c, d = array_at(inputs[2], like)[at:], array_at(inputs[3], like)[at:]
    for i in range(totals.size):
        totals[i] = (totals[i] + load(a, i) if onto else load(a, i)) + load(b, i) + load(c, i) + load(d, i)


@kernel
def _first_greatest(inputs: Array, like: Array, first: int, block: Out, out: Out) -> None:
    for offset in range(0, out.size, block.size):
        winners, at = out[offset : offset + block.size], first + offset
        best = block[: winners.size]
        _widen(array_at(inputs[0], like)[at:], best)
        winners[:] = 0
        for position in range(1, inputs.size):
            values = array_at(inputs[position], like)[at:]
            for i in range(best.size):
                value = load(values, i)
                if (best[i] == best[i]) & (not value <= best[i]):  # a NaN wins, and then stays
                    best[i], winners[i] = value, position


@loop
def _widen(values: Array, totals: Array) -> None:
    for i in range(totals.size):
        totals[i] = load(values, i)
