"""Clients send one request again and again with other data. The job that was made of the last then runs the next.

A small msgpack body that differs from an earlier one only inside its `bin` values is not decoded, built or planned
again: its arrays are where the earlier one's were. Nothing that is computed is kept.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from opwire_app.service.jobs import Job
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.tensors import Key, Placeholder
from opwire_ops.wire.requests import Request

# What is kept holds its body, outside the memory limit.
_LARGEST_BODY = 1 << 16
_MOST_NODES = 64
_MOST_KEPT = 64


class _Slot(NamedTuple):
    offset: int
    key: Key
    like: Array


class _Pattern:
    def __init__(self, body: memoryview, slots: list[_Slot], job: Job) -> None:
        self.job, self._slots = job, slots
        starts = [0, *(slot.offset + slot.like.nbytes for slot in slots)]
        self._gaps = list(map(slice, starts, [*(slot.offset for slot in slots), None]))
        self._rest = self._outside_slots(body)

    def matches(self, body: memoryview) -> bool:
        return self._outside_slots(body) == self._rest

    def data_in(self, body: memoryview) -> dict[Key, Array]:
        return {key: np.ndarray(like.shape, like.dtype, body, offset) for offset, key, like in self._slots}

    def _outside_slots(self, body: memoryview) -> bytes:
        return b"".join(map(body.__getitem__, self._gaps))


class Repeats:
    def __init__(self) -> None:
        self._kept: dict[tuple[Hashable, int], _Pattern] = {}

    def job(self, reader: Hashable, body: memoryview, read: Callable[[], Request]) -> tuple[Job, dict[Key, Array]]:
        """The job for the body's request, and the body's own data to run it on. `reader` tells what `read` does."""
        pattern = self._kept.get((reader, len(body)))
        if pattern is None or not pattern.matches(body):
            request = read()
            is_small = len(body) <= _LARGEST_BODY and len(request.graph.nodes) <= _MOST_NODES
            if not (is_small and (slots := _slots(request, body))):
                return Job(request), {}
            if len(self._kept) >= _MOST_KEPT:
                self.clear()
            pattern = self._kept[reader, len(body)] = _Pattern(body, slots, Job(request))
        return pattern.job, pattern.data_in(body)

    def clear(self) -> None:
        self._kept.clear()


def _slots(request: Request, body: memoryview) -> list[_Slot]:
    """The arrays that lie in the body and whose values nothing but the ops looks at. Bools are checked as read."""
    graph, feeds, start = request.graph, request.feeds or {}, _address(np.frombuffer(body, np.uint8))
    inferred_from = graph.shape_setters
    slots = []
    for key, leaf in graph.leaves.items():
        array = feeds.get(leaf.name) if isinstance(leaf, Placeholder) else leaf
        if not isinstance(array, np.ndarray) or key in inferred_from or array.dtype.kind == "b":
            continue
        if array.size and array.dtype.isnative and 0 <= (offset := _address(array) - start) < len(body):
            slots.append(_Slot(offset, key, array))
    return sorted(slots, key=lambda slot: slot.offset)


def _address(array: Array) -> int:
    return array.ctypes.data
