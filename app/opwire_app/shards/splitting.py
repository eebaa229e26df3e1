"""Which shard holds a key, and each shard's share of a request."""

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.reference.key_index import mix
from opwire_ops.tables.arguments import Bags

SPLITTING_COST, SPLITTING_BYTES = 16, 48  # for each key


def shards_of(keys: Array, count: int) -> Array:
    """The shard of each key in a vector. Stored shards depend on this, so it can never change."""
    shards: Array = mix(keys.view(np.uint64)) % count
    return shards.astype(np.min_scalar_type(count))  # NumPy sorts narrow integers in linear time


def split(keys: Array, count: int) -> dict[int, Array]:
    """The rising positions of each shard's keys, for the shards that have any.

    A request with no keys goes to shard 0, which knows whether the table exists.
    """
    shards = shards_of(keys, count)
    ends = np.cumsum(np.bincount(shards, minlength=count))
    positions = np.split(np.argsort(shards, kind="stable"), ends[:-1])
    return {shard: own for shard, own in enumerate(positions) if len(own)} or {0: positions[0]}


def split_bags(bags: Bags, count: int) -> dict[int, tuple[Array, Bags]]:
    """For each shard, the numbers of the bags that have a key there, and those bags with only such keys."""
    shares = {}
    for shard, own in split(bags.keys, count).items():
        bounds = np.searchsorted(own, bags.bounds)
        numbers = np.flatnonzero(np.diff(bounds))
        weights = None if bags.weights is None else bags.weights[own]
        shares[shard] = numbers, Bags(bags.keys[own], np.append(bounds[numbers], len(own)), weights, bags.reduction)
    return shares
