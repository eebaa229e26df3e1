"""Where a job runs. Each place takes jobs up to some amount of work, so small ones never wait behind large ones.

A job starts in the lightest place that it may fit. If it finds there that it needs more, or a kernel that is not
compiled, it has changed nothing yet, and starts again in a heavier one. One that finds a stored tensor locked for
long starts again in a lane that is kept for waiting.
"""

import asyncio
import gc
import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from threadpoolctl import threadpool_limits

from opwire_app.service.pacing import Pacer
from opwire_app.settings import Settings
from opwire_ops.core.deadline import CURRENT, Blocked, Deadline, TooHeavy
from opwire_ops.core.errors import DeadlineExceeded, Overloaded
from opwire_ops.core.memory import Lease
from opwire_ops.graph import registry
from opwire_ops.kernels import threads
from opwire_ops.kernels.jit import NotCompiled, without_compiling
from opwire_ops.runtime import local
from opwire_ops.runtime.warm_up import warm

T = TypeVar("T")

_ON_THE_LOOP = 1 << 18  # about the 0.2 ms that handing a job to a thread costs
_LIGHT = 1 << 23
_PATIENCE = 0.05  # seconds: longer than a few writes that flush hold a table
_A_WAITER = 1 << 16  # bytes of a waiting request's connection, tasks and timers, with room to spare

_log = logging.getLogger("opwire")


class _Lane:
    def __init__(self, name: str, most_work: float, at_once: int, patience: float = _PATIENCE) -> None:
        self._most_work, self._patience = most_work, patience
        self.turns = asyncio.Semaphore(at_once)
        self._pool = ThreadPoolExecutor(at_once, thread_name_prefix=f"opwire-{name}")

    async def run(self, job: Callable[[], T], deadline: Deadline) -> T:
        loop = asyncio.get_running_loop()
        deadline.patience, deadline.give_way = self._patience, partial(_wait_for_a_turn_of, loop)

        def work() -> T:
            CURRENT.set(deadline)
            return _within(self._most_work, deadline, job)

        return await loop.run_in_executor(self._pool, work)


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self.ready = False
        self._for_threads = 0
        self.pacer = Pacer()
        threads.use(settings.kernel_threads)
        threadpool_limits(1, "blas")  # its own threads spin when idle, and make a small product wait for a large one
        at_once = settings.kernel_threads + 2  # so that a compile, a lock or a disk leaves no core idle
        self._light, self._heavy = _Lane("light", _LIGHT, at_once), _Lane("heavy", math.inf, at_once)
        self._blocked = _Lane("blocked", math.inf, at_once, patience=math.inf)
        self._max_queue = settings.max_queue

    @property
    def waiting(self) -> int:
        return self._for_threads + self.pacer.waiting

    def admit(self, work: float) -> None:
        """Refuse a job of at least this much work if a queue that it needs is full. Every job needs the event loop."""
        if self.pacer.waiting > self._max_queue or (work > _ON_THE_LOOP and self._is_full(self._lane_for(work))):
            raise self._full()

    def _is_full(self, lane: _Lane) -> bool:
        return self._for_threads >= self._max_queue and lane.turns.locked()

    def _full(self) -> Overloaded:
        return Overloaded(f"the server is busy and {self._max_queue} request(s) wait (max_queue); try again")

    def _lane_for(self, work: float) -> _Lane:
        return self._light if work <= _LIGHT else self._heavy

    def start_warming(self) -> None:
        threading.Thread(target=self._warm, name="opwire-warm", daemon=True).start()

    def _warm(self) -> None:
        start = time.monotonic()
        warm()
        local.run([op(**op.examples[0].fields) for op in registry.all_ops()], backend="numpy")  # loads SciPy
        gc.freeze()  # Numba's many objects would otherwise be walked by every full collection
        self.ready = True
        _log.info("Ready: the kernels took %.1f s to warm.", time.monotonic() - start)

    async def run(
        self,
        job: Callable[[], T],
        work: float,
        deadline: Deadline,
        lease: Lease,
        gone: Callable[[], Awaitable[None]] | None,
    ) -> T:
        """`gone` returns when the job's client has."""
        held, lane = lease.held, None
        while True:
            try:
                if work <= _ON_THE_LOOP and self.ready and not lane:  # until then, an op may have SciPy to import
                    if self.pacer.has_time():
                        return _within(_ON_THE_LOOP, deadline, job)
                    self.admit(work)
                    return await self.pacer.run_later(partial(_within, _ON_THE_LOOP, deadline, job))
                return await self._run_in(lane or self._lane_for(work), job, deadline, lease, gone)
            except TooHeavy as heavier:
                work = heavier.work
            except NotCompiled:
                work = math.inf
            except Blocked:
                lane = self._blocked
            lease.release(lease.held - held)

    async def _run_in(
        self,
        lane: _Lane,
        job: Callable[[], T],
        deadline: Deadline,
        lease: Lease,
        gone: Callable[[], Awaitable[None]] | None,
    ) -> T:
        if self._is_full(lane):
            raise self._full()
        patience = asyncio.timeout(deadline.at - time.monotonic())
        queued = True

        async def drop_when_gone(gone: Callable[[], Awaitable[None]]) -> None:
            await gone()
            deadline.abandoned = True
            if queued and not patience.expired():
                patience.reschedule(0)

        watch = gone and asyncio.create_task(drop_when_gone(gone))
        try:
            await self._wait_for_turn(lane, patience, deadline, lease)
            queued = False
            try:
                return await lane.run(job, deadline)
            finally:
                lane.turns.release()
        finally:
            if watch:
                watch.cancel()

    async def _wait_for_turn(self, lane: _Lane, patience: asyncio.Timeout, deadline: Deadline, lease: Lease) -> None:
        room = min(_A_WAITER, lease.room) if lane.turns.locked() else 0
        lease.reserve(room, "waiting for a turn")
        self._for_threads += 1
        try:
            async with patience:
                await lane.turns.acquire()
        except TimeoutError:
            deadline.check()
            raise DeadlineExceeded("the request waited past the server's time limit (timeout)") from None
        finally:
            self._for_threads -= 1
            lease.release(room)


def _wait_for_a_turn_of(loop: asyncio.AbstractEventLoop) -> None:
    """The loop lets go of the GIL at every system call, and beside a thread that never does, it gets it back only
    200 times a second. So such a thread does one block for each turn of the loop, which is at once if that is idle.
    """
    turned = threading.Event()
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(turned.set)
        turned.wait(1)


def _within(most_work: float, deadline: Deadline, job: Callable[[], T]) -> T:
    deadline.most_work = most_work
    if most_work == math.inf:
        return job()
    with without_compiling():
        return job()
