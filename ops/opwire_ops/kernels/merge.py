"""Merges on Numba. A kernel gets its inputs' addresses, so that one signature serves any number of them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from opwire_ops import dtypes
from opwire_ops.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.intrinsics import array_at
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.kernels.rows import fold_each
from opwire_ops.reductions import MAX, Fold, Reduction

_BLOCK = 2048  # totals that stay in the first-level cache while the inputs stream past
_Four = tuple[Any, Any, Any, Any]


def merge(reduction: Reduction, inputs: Sequence[Array], count: int) -> Array:
    """`reductions.merge`, for a sum, a mean or a max."""
    dtype = reduction.dtype(dtypes.name_of(inputs[0].dtype))
    out = np.empty(inputs[0].shape, dtypes.NUMPY[dtype])
    addresses, like, flat = _addresses(inputs), inputs[0].ravel(), out.ravel()
    divisor = count if reduction.norm else 1

    def work(first: int, end: int) -> None:
        totals = np.empty(_BLOCK, dtypes.accumulator(dtype))
        if reduction is MAX:
            _greatest(addresses, like, first, totals, flat[first:end])
        else:
            _sum(addresses, like, _zeros(like.dtype), first, divisor, totals, flat[first:end])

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


@cache
def _zeros(dtype: np.dtype[Any]) -> Array:
    """A block that changes no sum: unlike 0.0, -0.0 leaves a sum of negative zeros negative."""
    return np.full(_BLOCK, -0.0).astype(dtype)


@kernel
def _sum(inputs: Array, like: Array, zeros: Array, first: int, divisor: int, block: Out, out: Out) -> None:
    """Eight inputs at a time, and straight into `out`: memory is fastest when many streams move at once."""
    for offset in range(0, out.size, block.size):
        target, at = out[offset : offset + block.size], first + offset
        totals = block[: target.size]
        if offset == 0 or inputs.size > 8 or divisor > 1:  # otherwise the last block has not written to them
            totals[:] = -0.0
        for group in range(0, inputs.size, 8):
            low = _four_addresses(inputs[group:], at * like.itemsize, zeros)
            high = _four_addresses(inputs[group + 4 :], at * like.itemsize, zeros)
            if group + 8 < inputs.size or divisor > 1:
                for i in range(totals.size):
                    totals[i] = _add_four(_add_four(totals[i], low, like, i), high, like, i)
            elif group + 4 < inputs.size:
                for i in range(totals.size):
                    store(target, i, _add_four(_add_four(totals[i], low, like, i), high, like, i))
            else:
                for i in range(totals.size):
                    store(target, i, _add_four(totals[i], low, like, i))
        if divisor > 1:
            for i in range(totals.size):
                store(target, i, totals[i] / divisor)


@inline
def _four_addresses(inputs: Array, offset: int, zeros: Array) -> _Four:
    """Where the next four inputs' blocks are, with `zeros` for each that there is not."""
    skip, none = np.uintp(offset), zeros.ctypes.data
    return (
        inputs[0] + skip if inputs.size > 0 else none,
        inputs[1] + skip if inputs.size > 1 else none,
        inputs[2] + skip if inputs.size > 2 else none,
        inputs[3] + skip if inputs.size > 3 else none,
    )


@inline
def _add_four(total: Any, addresses: _Four, like: Array, i: int) -> Any:
    a, b, c, d = addresses
    total = total + load(array_at(a, like), i) + load(array_at(b, like), i)
    return total + load(array_at(c, like), i) + load(array_at(d, like), i)


@kernel
def _greatest(inputs: Array, like: Array, first: int, block: Out, out: Out) -> None:
    for offset in range(0, out.size, block.size):
        target, at = out[offset : offset + block.size], first + offset
        best = block[: target.size]
        _widen(array_at(inputs[0], like)[at:], best)
        for address in inputs[1:]:
            fold_each(Fold.MAX, best, array_at(address, like)[at:])
        for i in range(best.size):
            store(target, i, best[i])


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
