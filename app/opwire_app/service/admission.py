"""The queues of one worker, and the rules by which a request is refused on arrival instead of joining one.

Light requests never wait behind heavy ones, and neither waits behind the disk, a lock or the compiler: each of
these has its own queue. A cost is in the units of `opwire_ops.runtime.costs`, about a nanosecond.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from opwire_ops.core.errors import Overloaded

T = TypeVar("T")

INLINE_COST = 1 << 18  # of handing work to a thread; decoding or planning that costs less runs on the event loop
LIGHT_COST = 1 << 23  # the most that light work costs

# benchmarks/overload.py sets these.
_LIGHT_WAIT_SECONDS = 0.1  # the longest that each step of an admitted light request is expected to wait
_SMALL_BODY_BYTES = 1 << 14
_BODY_SHARE = 4  # bodies may take one part in so many of the memory; the rest is for the requests that run

_DISK_THREADS = 32


class Queue:
    """Requests that wait for something that `at_once` of them can have at a time. Only the event loop counts them."""

    def __init__(self, at_once: int, max_waiting: int) -> None:
        self.at_once, self._max_waiting = at_once, max_waiting
        self.length = 0  # those that wait, and those whose turn it is

    @property
    def waiting(self) -> int:
        return max(0, self.length - self.at_once)

    def require_room(self) -> None:
        """Raises `Overloaded` if one more may not join."""
        if self.length >= self.at_once + self._max_waiting:
            raise Overloaded(f"the server is busy and {self._max_waiting} request(s) wait (max_queue); try again")


class Pool(Queue):
    """A queue for threads. With `max_seconds`, it is also full when the wait in it would be longer than that."""

    def __init__(self, name: str, threads: int, max_waiting: int, max_seconds: float | None = None) -> None:
        super().__init__(threads, max_waiting)
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=f"opwire-{name}")
        self._max_seconds = max_seconds
        self._mean_seconds = 0.0  # that recent work has taken

    def require_room(self) -> None:
        super().require_room()
        if self._max_seconds and self.waiting * self._mean_seconds / self.at_once > self._max_seconds:
            raise Overloaded(f"the server is busy and {self.waiting} request(s) wait; try again")

    def submit(self, work: Callable[[], T]) -> Future[T]:
        return self._executor.submit(self._timed, work)

    def _timed(self, work: Callable[[], T]) -> T:
        start = time.monotonic()
        try:
            return work()
        finally:  # a rare long one, such as a first import, says little about those that wait
            self._mean_seconds += (min(time.monotonic() - start, _LIGHT_WAIT_SECONDS) - self._mean_seconds) / 32


class Admission:
    """All the queues of one worker."""

    def __init__(self, kernel_threads: int, max_queue: int, memory: int) -> None:
        threads = kernel_threads + 2  # so that a page fault or a misjudged cost leaves no core idle
        self.light = Pool("light", threads, max_queue, _LIGHT_WAIT_SECONDS)
        self.heavy = Pool("heavy", threads, max_queue)
        self.disk = Pool("disk", _DISK_THREADS, max_queue)
        self.compiler = Pool("compiler", 1, threads + max_queue)
        self.for_locks = Queue(threads, max_queue)
        self.body_bytes = 0  # that requests in flight hold
        self._max_body_bytes = memory // _BODY_SHARE
        self._lines: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    @property
    def waiting(self) -> int:
        return self.for_locks.length + sum(pool.waiting for pool in (self.light, self.heavy, self.disk, self.compiler))

    def pool_for(self, cost: float) -> Pool:
        return self.light if cost <= LIGHT_COST else self.heavy

    def admit(self, body_size: int, cost: float) -> Pool:
        """The pool that a request with such a body starts in. Raises `Overloaded` if there is no room for it."""
        if body_size > _SMALL_BODY_BYTES and self.body_bytes > self._max_body_bytes:
            raise Overloaded(f"the server is busy, and holds {self.body_bytes} bytes of other bodies; try again")
        (pool := self.pool_for(cost)).require_room()
        return pool

    def line_for(self, locks: Hashable) -> asyncio.Lock:
        """Requests that wait for the same locks stand in one line, and only the first of them polls."""
        return self._lines.setdefault(locks, asyncio.Lock())
