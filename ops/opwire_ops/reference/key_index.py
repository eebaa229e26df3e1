"""A table's index: a hash table with linear probing, whose slots hold row numbers. The keys lie beside the rows.

Probing never wraps around. The last `TAIL` slots are no key's home, and take what runs over.
"""

from typing import Any

import numpy as np

from opwire_ops.core.dtypes import Array

EMPTY, REMOVED = 0, -1  # any other slot holds a row's number plus 1
TAIL = 64

_M1, _M2 = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def mix(bits: Any) -> Any:
    """SplitMix64's finalizer, of uint64. Stored tables depend on it, so it can never change."""
    bits = (bits ^ (bits >> np.uint64(30))) * _M1
    bits = (bits ^ (bits >> np.uint64(27))) * _M2
    return bits ^ (bits >> np.uint64(31))


def homes_of(keys: Array, salt: int, slots: int) -> Array:
    """The slot at which each key's probing starts. Without the salt, nobody can choose keys that collide."""
    high_bits = mix((keys ^ salt).view(np.uint64)) >> 32
    homes: Array = (high_bits * (slots - TAIL) >> 32).view(np.int64)
    return homes


def find(index: Array, held: Array, keys: Array, homes: Array) -> tuple[Array, Array]:
    """The row and the slot of each key, or -1 for both. `held` has the key of each row."""
    rows, slots = np.full((2, len(keys)), -1)
    sought, probes = np.arange(len(keys)), homes
    while sought.size:
        candidates = index[probes].astype(np.int64) - 1
        hit = (candidates >= 0) & (candidates < len(held))
        hit[hit] = held[candidates[hit]] == keys[sought[hit]]
        rows[sought[hit]], slots[sought[hit]] = candidates[hit], probes[hit]
        goes_on = ~hit & (index[probes] != EMPTY) & (probes + 1 < len(index))
        sought, probes = sought[goes_on], probes[goes_on] + 1
    return rows, slots


def free_slots(index: Array, homes: Array) -> Array:
    """Rising slots for new keys that have these sorted homes. A slot is past the index's end if there is no room."""
    slots = homes
    while True:
        slots = spread(slots)
        taken = (slots < len(index)) & (index.take(slots, mode="clip") > EMPTY)
        if not taken.any():
            return slots
        slots = slots + taken


def spread(homes: Array) -> Array:
    """The slots that keys with these sorted homes take in an empty index: each the first past the one before."""
    ranks = np.arange(len(homes))
    slots: Array = np.maximum.accumulate(homes - ranks) + ranks
    return slots
