"""How many threads kernels run on, and sharing out Python functions among them. `team.py` shares out one kernel.

A hand-over comes between passes over memory that have emptied the caches, so it is kept to a queue and a lock.
"""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeAlias

from opwire_ops.core.deadline import CURRENT
from opwire_ops.core.machine import usable_cpus

GRAIN = 1 << 17  # elements worth handing to another thread: about 0.1 ms of work, the cost of waking one

Work: TypeAlias = Callable[[int, int], object]


class _Batch:
    """The ranges of one `in_steps`, for whichever threads come. A helper that comes too late finds none."""

    def __init__(self, total: int, step: int, work: Work) -> None:
        self._total, self._step, self._firsts = total, step, iter(range(0, total, step))
        self._work: Work | None = work
        self._helping: list[threading.Lock] = []  # each is held while its helper may be working
        self._errors: list[BaseException] = []
        self._deadline = CURRENT.get()

    def lead(self) -> None:
        self._drain()
        for lock in self._helping:
            lock.acquire()
        self._work = None  # the queue may hold this batch for long, but must not hold its arrays
        if self._errors:
            del self._errors[1:]
            raise self._errors.pop()  # if it stayed, it and its frames would keep each other, and the arrays, alive

    def help(self) -> None:
        with (lock := threading.Lock()):
            self._helping.append(lock)
            self._drain()

    def _drain(self) -> None:
        try:
            for first in self._firsts:  # the GIL gives each range to one thread
                if self._deadline:
                    self._deadline.check()
                if work := self._work:
                    work(first, min(first + self._step, self._total))
        except BaseException as error:
            self._work = None
            self._errors.append(error)


class _Helpers:
    """Threads that start when they are first wanted."""

    def __init__(self) -> None:
        self._batches: SimpleQueue[_Batch] = SimpleQueue()
        self._started, self._starting = 0, threading.Lock()

    def invite(self, batch: _Batch, count: int) -> None:
        with self._starting:
            while self._started < count:
                threading.Thread(target=self._serve, name="opwire-kernel", daemon=True).start()
                self._started += 1
        for _ in range(count):
            self._batches.put(batch)

    def _serve(self) -> None:
        while True:
            self._batches.get().help()


_count: int
_helpers: _Helpers


def use(count: int) -> None:
    """Run each kernel on up to `count` threads, the calling one included."""
    global _count
    _count = count


def count() -> int:
    return _count


def shares(elements: int, each: int = 4) -> int:
    """Into how many parts to cut this much work: up to `each` for a thread, so that none waits on a slow one."""
    return max(1, min(_count * each, elements // GRAIN)) if _count > 1 else 1


def in_parts(total: int, parts: int, work: Work) -> None:
    """`in_steps`, in at most `parts` equal steps."""
    in_steps(total, max(1, -(-total // parts)), work)


def in_steps(total: int, step: int, work: Work) -> None:
    """Call `work(first, end)` for each range of `step` in `range(total)`, in any order and on any thread."""
    if total <= step:
        work(0, total)
        return
    batch = _Batch(total, step, work)
    _helpers.invite(batch, min(_count, -(-total // step)) - 1)
    batch.lead()


def _reset() -> None:
    global _helpers
    _helpers = _Helpers()


use(usable_cpus())
_reset()
if hasattr(os, "register_at_fork"):  # not on Windows, where the SDK still runs
    os.register_at_fork(after_in_child=_reset)  # a child has none of its parent's threads
