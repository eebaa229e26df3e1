"""Where a job runs. Each place takes jobs up to some amount of work, so small ones never wait behind large ones.

A job starts in the lightest place that it may fit. If it finds there that it needs more, or a kernel that is not
compiled, it has changed nothing yet, and starts again in a heavier one.
"""

import asyncio
import gc
import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from opwire_app.settings import Settings
from opwire_ops import local, registry
from opwire_ops.deadline import Deadline, TooHeavy
from opwire_ops.errors import DeadlineExceeded, Overloaded
from opwire_ops.kernels import threads
from opwire_ops.kernels.jit import NotCompiled, without_compiling
from opwire_ops.kernels.warm import warm
from opwire_ops.memory import Lease

T = TypeVar("T")

_ON_THE_LOOP = 1 << 18  # about the 0.2 ms that handing a job to a thread costs
_LIGHT = 1 << 23

_log = logging.getLogger("opwire")


class _Lane:
    def __init__(self, name: str, most_work: float, at_once: int) -> None:
        self.most_work = most_work
        self.pool = ThreadPoolExecutor(at_once, thread_name_prefix=f"opwire-{name}")
        self.turns = asyncio.Semaphore(at_once)


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self.ready = False
        self.waiting = 0
        threads.use(settings.kernel_threads)
        at_once = settings.kernel_threads + 2  # so that a compile, a lock or a disk leaves no core idle
        self._light, self._heavy = _Lane("light", _LIGHT, at_once), _Lane("heavy", math.inf, at_once)
        self._max_queue = settings.max_queue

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
        held = lease.held
        while True:
            try:
                if work <= _ON_THE_LOOP and self.ready:  # until then, an op may have SciPy to import
                    return _within(_ON_THE_LOOP, deadline, job)
                return await self._run_in(self._light if work <= _LIGHT else self._heavy, job, deadline, gone)
            except TooHeavy as heavier:
                work = heavier.work
            except NotCompiled:
                work = math.inf
            lease.release(lease.held - held)

    async def _run_in(
        self, lane: _Lane, job: Callable[[], T], deadline: Deadline, gone: Callable[[], Awaitable[None]] | None
    ) -> T:
        if lane.turns.locked() and self.waiting >= self._max_queue:
            raise Overloaded(f"every thread is busy and {self._max_queue} request(s) wait (max_queue); try again")
        patience = asyncio.timeout(deadline.at - time.monotonic())
        queued = True

        async def drop_when_gone(gone: Callable[[], Awaitable[None]]) -> None:
            await gone()
            deadline.abandoned = True
            if queued and not patience.expired():
                patience.reschedule(0)

        watch = gone and asyncio.create_task(drop_when_gone(gone))
        try:
            await self._wait_for_turn(lane, patience, deadline)
            queued = False
            try:
                work = partial(_within, lane.most_work, deadline, job)
                return await asyncio.get_running_loop().run_in_executor(lane.pool, work)
            finally:
                lane.turns.release()
        finally:
            if watch:
                watch.cancel()

    async def _wait_for_turn(self, lane: _Lane, patience: asyncio.Timeout, deadline: Deadline) -> None:
        self.waiting += 1
        try:
            async with patience:
                await lane.turns.acquire()
        except TimeoutError:
            deadline.check()
            raise DeadlineExceeded("the request waited past the server's time limit (timeout)") from None
        finally:
            self.waiting -= 1


def _within(most_work: float, deadline: Deadline, job: Callable[[], T]) -> T:
    deadline.most_work = most_work
    if most_work == math.inf:
        return job()
    with without_compiling():
        return job()
