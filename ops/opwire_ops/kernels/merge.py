"""Merges on Numba. A kernel gets its inputs' addresses, so that one signature serves any number of them."""

from collections.abc import Sequence

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import lanes_for, load, load_padded, store_cropped, stream
from opwire_ops.kernels.folds import greater, quotient
from opwire_ops.kernels.intrinsics import array_at, finish_streaming, prefetch
from opwire_ops.kernels.jit import Out, kernel
from opwire_ops.kernels.streaming import is_worth_streaming
from opwire_ops.kernels.team import Member, Team, ranges
from opwire_ops.reference.reductions import MAX, Reduction

# Both are set by the mergeadd workloads of benchmarks/kernels.py.
_LANES = 16
_AHEAD = 128  # values to prefetch in each input

_BLOCK = 2048  # values that stay in the first-level cache while the inputs stream past


def merge(reduction: Reduction, inputs: Sequence[Array], count: int) -> Array:
    """`reductions.merge`, for a sum, a mean or a max."""
    out = np.empty(inputs[0].shape, dtypes.NUMPY[reduction.dtype(dtypes.name_of(inputs[0].dtype))])
    divisor, streams = count if reduction.norm else 1, is_worth_streaming(out, inputs[0].nbytes * len(inputs))
    team = Team(
        -(-out.size // _LANES), out.size * len(inputs) // 2
    )  # in whole `_LANES`, which keeps each range aligned
    team.run(_merge, _addresses(inputs), inputs[0].ravel(), reduction is MAX, divisor, streams, out.ravel())
    return out


def first_greatest(inputs: Sequence[Array], dtype: str) -> Array:
    out = np.empty(inputs[0].shape, dtype)
    addresses, flat = _addresses(inputs), out.ravel()

    def work(first: int, end: int) -> None:
        best = np.empty(_BLOCK, dtypes.accumulator(dtypes.name_of(inputs[0].dtype)))
        _first_greatest(addresses, inputs[0].ravel(), first, best, flat[first:end])

    threads.in_parts(out.size, threads.shares(out.size * len(inputs)), work)
    return out


def _addresses(inputs: Sequence[Array]) -> Array:
    return np.array([array.ctypes.data for array in inputs], np.uintp)


@kernel
def _merge(me: Member, inputs: Array, like: Array, selects: bool, divisor: int, streams: bool, out: Out) -> None:
    """Read all inputs in step and write straight to `out`, since memory is fastest with many streams at once."""
    for first, end in ranges(me):
        for i in range(first * _LANES, end * _LANES, _LANES):
            total = lanes_for(out, -0.0, _LANES)  # unlike 0.0, it leaves a sum of negative zeros negative
            for position in range(inputs.size):
                values = array_at(inputs[position], like)
                prefetch(values, i + _AHEAD, _LANES)
                value = load_padded(values, i, _LANES)
                total = greater(total, value) if selects and position else total + value
            if divisor > 1:
                total = quotient(total, divisor)
            if streams and i + _LANES <= out.size:
                stream(out, i, total)
            else:
                store_cropped(out, i, total)
    finish_streaming()


@kernel
def _first_greatest(inputs: Array, like: Array, first: int, block: Out, out: Out) -> None:
    for offset in range(0, out.size, block.size):
        winners, at = out[offset : offset + block.size], first + offset
        best = block[: winners.size]
        for i in range(best.size):
            best[i], winners[i] = load(array_at(inputs[0], like), at + i), 0
        for position in range(1, inputs.size):
            values = array_at(inputs[position], like)[at:]
            for i in range(best.size):
                value = load(values, i)
                if (best[i] == best[i]) & (not value <= best[i]):  # a NaN wins, and then stays
                    best[i], winners[i] = value, position
