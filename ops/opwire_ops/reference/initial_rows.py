"""The rows of keys that a table does not hold. Each value is a hash of the seed, the key and the column."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.reference.blocks import blocks
from opwire_ops.reference.key_index import mix

GAMMA = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's step. Each key has a stream of that generator to itself
_NORMAL_BOUND = 6.77  # of a normal value's magnitude, since its radius comes from 32 bits


class Distribution(IntEnum):
    """Uniform on [0, 1), or standard normal."""

    UNIFORM = 0
    NORMAL = 1


class Sampling(NamedTuple):
    """Values that are `shift + scale * x`, for `x` from a distribution."""

    distribution: Distribution
    shift: float
    scale: float
    seed: int

    @property
    def bound(self) -> float:
        """A bound on the values' magnitude."""
        if self.distribution is Distribution.NORMAL:
            return abs(self.shift) + _NORMAL_BOUND * self.scale
        return max(abs(self.shift), abs(self.shift + self.scale))


def streams_of(keys: Array, seed: int) -> Array:
    """The state at which each key's generator starts."""
    streams: Array = mix(keys.view(np.uint64) ^ mix(np.array([seed], np.uint64) + GAMMA))
    return streams


def initial_rows(sampling: Sampling, keys: Array, dim: int, dtype: str) -> Array:
    """A row for each key."""
    rows, streams = np.empty((len(keys), dim), dtypes.NUMPY[dtype]), streams_of(keys, sampling.seed)
    for block in blocks(len(keys), dim):
        bits = mix(streams[block, None] + GAMMA * np.arange(1, dim + 1, dtype=np.uint64))
        x = _normal(bits) if sampling.distribution is Distribution.NORMAL else (bits >> 11) * 2.0**-53
        rows[block] = dtypes.convert(sampling.shift + sampling.scale * x, dtype)
    return rows


def _normal(bits: Array) -> Array:
    """Box and Muller's method. The high half of the bits gives the radius, and the low half the angle."""
    high, low = ((bits >> 32) + 0.5) * 2.0**-32, ((bits & 0xFFFFFFFF) + 0.5) * 2.0**-32
    normal: Array = np.sqrt(-2 * np.log(high)) * np.sin(np.pi * (low - 0.5))
    return normal
