"""`reference.key_index` on Numba. A damaged index gives wrong answers here, but no read out of bounds."""

import numpy as np

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.intrinsics import prefetch
from opwire_ops.kernels.jit import Out, kernel
from opwire_ops.reference.key_index import EMPTY

_AHEAD = 16  # keys. A key's slot is prefetched twice so far ahead, and then the key of the row that it names
_STEP = 1 << 14  # keys for a thread at a time


def find(index: Array, held: Array, keys: Array, homes: Array) -> tuple[Array, Array]:
    rows, slots = np.empty((2, len(keys)), np.int64)

    def probe(first: int, end: int) -> None:
        _find(index, held, keys[first:end], homes[first:end], rows[first:end], slots[first:end])

    threads.in_steps(len(keys), _STEP, probe)
    return rows, slots


def free_slots(index: Array, homes: Array) -> Array:
    slots = np.empty_like(homes)
    _free_slots(index, homes, slots)
    return slots


@kernel
def _find(index: Array, held: Array, keys: Array, homes: Array, rows: Out, slots: Out) -> None:
    last = keys.size - 1
    for i in range(keys.size):
        prefetch(index, homes[min(i + 2 * _AHEAD, last)], 1)
        prefetch(held, index[homes[min(i + _AHEAD, last)]] - 1, 1)
        rows[i] = slots[i] = -1
        slot = homes[i]
        while slot < index.size and index[slot] != EMPTY:
            row = index[slot] - 1
            if 0 <= row < held.size and held[row] == keys[i]:
                rows[i], slots[i] = row, slot
                break
            slot += 1


@kernel
def _free_slots(index: Array, homes: Array, slots: Out) -> None:
    slot = -1
    for i in range(homes.size):
        slot = max(slot + 1, homes[i])
        while slot < index.size and index[slot] > EMPTY:
            slot += 1
        slots[i] = slot
