"""The queues of one worker, and the rules by which a request is refused on arrival instead of joining one.

Light requests never wait behind heavy ones, and neither waits behind the disk, a lock or the compiler: each of
these has its own queue. A cost is in the units of `opwire_ops.runtime.costs`, about a nanosecond.
"""

import asyncio
import math
import time
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

from opwire_ops.core.errors import Overloaded

INLINE_COST = 1 << 18  # of handing work to a thread; a step that costs less, and cannot block, runs on the event loop
LIGHT_COST = 1 << 23  # the most that light work costs

# benchmarks/overload.py sets these.
_STARTS_IN_A_TURN = 8
_START_WAIT_SECONDS, _LIGHT_WAIT_SECONDS = 0.25, 0.1
_BODY_SHARE = 4  # large bodies may take one part in so many of the memory, and small ones as much again

_DISK_THREADS = 32


class Queue:
    """Requests that wait for something that `at_once` of them can have at a time. Only the event loop counts them.

    It is full when `max_waiting` wait, or when a newcomer could expect to wait for over `max_seconds`.
    """

    def __init__(self, at_once: int, max_waiting: int, max_seconds: float = math.inf) -> None:
        self._at_once, self._max_waiting, self._max_seconds = at_once, max_waiting, max_seconds
        self._service_seconds = 0.0  # a running mean of the time in which the queue moves up by one place
        self.length = 0  # those that wait, and those whose turn it is

    @property
    def waiting(self) -> int:
        return max(0, self.length - self._at_once)

    def require_room(self) -> None:
        """Raises `Overloaded` if it is full."""
        if self.length >= self._at_once + self._max_waiting:
            raise Overloaded(f"the server is busy and {self._max_waiting} request(s) wait (max_queue); try again")
        if self.waiting * self._service_seconds > self._max_seconds:
            raise Overloaded(f"the server is busy and {self.waiting} request(s) wait; try again")

    @contextmanager
    def place(self) -> Iterator[None]:
        """Counts a request for as long as it waits or has its turn."""
        self.length += 1
        start, places = time.monotonic(), max(self.length, self._at_once)
        try:
            yield
        finally:
            self.length -= 1
            seconds = min(time.monotonic() - start, 4 * self._max_seconds)  # a rare long one says little of the rest
            self._service_seconds += (seconds / places - self._service_seconds) / 32


class Pool(Queue):
    """A queue for threads."""

    def __init__(self, name: str, threads: int, max_waiting: int, max_seconds: float = math.inf) -> None:
        super().__init__(threads, max_waiting, max_seconds)
        self.executor = ThreadPoolExecutor(threads, thread_name_prefix=f"opwire-{name}")


class Line(asyncio.Lock):
    """Requests that take turns. Whoever holds it may look at what the others are `waiting` to do."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: list[Any] = []


class Admission:
    """All the queues of one worker."""

    def __init__(self, kernel_threads: int, max_queue: int, memory: int) -> None:
        threads = kernel_threads + 2  # so that a page fault or a misjudged cost leaves no core idle
        self.to_start = Queue(_STARTS_IN_A_TURN, max_queue, _START_WAIT_SECONDS)
        self.light = Pool("light", threads, max_queue, _LIGHT_WAIT_SECONDS)
        self.heavy = Pool("heavy", threads, max_queue)
        # A request that has waited for locks must not take them to the back of those queues.
        self._light_with_locks = Pool("light-with-locks", threads, max_queue)
        self._heavy_with_locks = Pool("heavy-with-locks", threads, max_queue)
        self.disk = Pool("disk", _DISK_THREADS, max_queue)
        self.compiler = Pool("compiler", 1, threads + max_queue)
        self.for_locks = Queue(threads, max_queue)
        self.body_bytes = 0  # that requests in flight hold
        self._max_body_bytes = memory // _BODY_SHARE
        self._small_body_bytes = self._max_body_bytes // max(max_queue, 16)
        self._starting = asyncio.Semaphore(_STARTS_IN_A_TURN)
        self._lines: WeakValueDictionary[Hashable, Line] = WeakValueDictionary()

    @property
    def waiting(self) -> int:
        queues = (
            self.to_start,
            self.light,
            self.heavy,
            self._light_with_locks,
            self._heavy_with_locks,
            self.disk,
            self.compiler,
        )
        return self.for_locks.length + sum(queue.waiting for queue in queues)

    def pool_for(self, cost: float, *, holds_locks: bool = False) -> Pool:
        if holds_locks:
            return self._light_with_locks if cost <= LIGHT_COST else self._heavy_with_locks
        return self.light if cost <= LIGHT_COST else self.heavy

    def is_large(self, body_size: int) -> bool:
        return body_size > self._small_body_bytes

    def require_room_for_body(self, size: int) -> None:
        """Raises `Overloaded` if bodies have their share of the memory, the rest of which is for running requests."""
        if self.is_large(size) and self.body_bytes > self._max_body_bytes:
            raise Overloaded(f"the server is busy, and holds {self.body_bytes} bytes of other bodies; try again")

    def admit(self, body_size: int, cost: float) -> Pool:
        """The pool that a request with such a body starts in. Raises `Overloaded` if there is no room for it."""
        self.require_room_for_body(body_size)
        self.to_start.require_room()
        (pool := self.pool_for(cost)).require_room()
        return pool

    async def wait_to_start(self) -> None:
        """Lets a few requests start in each turn of the event loop.

        A backlog then waits here, where it is counted, and not in long turns that would hold up health probes too.
        """
        with self.to_start.place():
            async with self._starting:
                await asyncio.sleep(0)

    def line_for(self, locks: Hashable) -> Line:
        """Requests that wait for the same locks stand in one line, and only the first of them polls."""
        return self._lines.setdefault(locks, Line())
