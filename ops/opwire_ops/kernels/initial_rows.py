"""`reference.initial_rows` on Numba.

The logarithm and the sine are plain series, which vectorise, and give the same bits with any processor and C library.
"""

import math
from typing import Any

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import store
from opwire_ops.kernels.jit import Out, inline, kernel
from opwire_ops.kernels.lanes import bits_of_float64, float64_of_bits
from opwire_ops.reference.initial_rows import GAMMA, Distribution, Sampling, streams_of
from opwire_ops.reference.key_index import mix

# Taylor's coefficients of atanh(x) / x and of sin(x) / x, in x squared, highest first.
_ATANH = tuple(1 / (2 * n + 1) for n in reversed(range(11)))
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11)))
_ROOT_OF_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_2 = 0.6931471805599453

_mix = inline(mix)


def initial_rows(sampling: Sampling, keys: Array, dim: int, dtype: str) -> Array:
    rows, streams = np.empty((len(keys), dim), dtypes.NUMPY[dtype]), streams_of(keys, sampling.seed)

    def fill(first: int, end: int) -> None:
        _fill(sampling.distribution, sampling.shift, sampling.scale, streams[first:end], rows[first:end])

    threads.in_steps(len(keys), max(1, threads.GRAIN // dim), fill)
    return rows


@kernel
def _fill(distribution: Distribution, shift: float, scale: float, streams: Array, rows: Out) -> None:
    dim = rows.shape[1]
    for row in range(len(rows)):
        stream = streams[row]
        for column in range(dim):
            bits = _mix(stream + GAMMA * np.uint64(column + 1))
            x = _normal(bits) if distribution == Distribution.NORMAL else np.int64(bits >> np.uint64(11)) * 2.0**-53
            store(rows, row * dim + column, shift + scale * x)


@inline
def _normal(bits: Any) -> Any:
    high, low = (np.uint32(bits >> np.uint64(32)) + 0.5) * 2.0**-32, (np.uint32(bits) + 0.5) * 2.0**-32
    return math.sqrt(-2 * _log(high)) * _odd_series(_SINE, math.pi * (low - 0.5))


@inline
def _log(x: Any) -> Any:
    """`x` is a power of 2 times a fraction that is within a factor of the root of 2 from 1."""
    exponent = (bits_of_float64(x) - _ROOT_OF_HALF_BITS) >> 52
    fraction = float64_of_bits(bits_of_float64(x) - (exponent << 52))
    return exponent * _LOG_2 + 2 * _odd_series(_ATANH, (fraction - 1) / (fraction + 1))


@inline
def _odd_series(coefficients: tuple[float, ...], x: Any) -> Any:
    total = 0.0
    for coefficient in coefficients:
        total = total * (x * x) + coefficient
    return total * x
