"""Where a job runs: on the event loop if it is tiny, and otherwise on a thread, after a bounded wait."""

import asyncio
import gc
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from opwire_app.server.jobs import Job
from opwire_app.settings import Settings
from opwire_ops import local, registry
from opwire_ops.errors import DeadlineExceeded, Overloaded
from opwire_ops.kernels import threads
from opwire_ops.kernels.jit import NotCompiled, without_compiling
from opwire_ops.kernels.warm import warm
from opwire_ops.wire.writing import Piece

_log = logging.getLogger("uvicorn.error")


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self.ready = False
        threads.use(settings.kernel_threads)
        at_once = settings.kernel_threads + 2  # so that a few long jobs, or a compile, do not hold up the rest
        self._pool = ThreadPoolExecutor(at_once, thread_name_prefix="opwire-job")
        self._turns = asyncio.Semaphore(at_once)
        self._room = self._max_queue = settings.max_queue

    def start_warming(self) -> None:
        threading.Thread(target=self._warm, name="opwire-warm", daemon=True).start()

    def _warm(self) -> None:
        start = time.monotonic()
        warm()
        local.run([op(**op.examples[0].fields) for op in registry.all_ops()], backend="numpy")  # loads SciPy
        gc.freeze()  # Numba's many objects would otherwise be walked by every full collection
        self.ready = True
        _log.info("Ready: the kernels took %.1f s to warm.", time.monotonic() - start)

    async def run(self, job: Job) -> list[Piece]:
        if self.ready and job.is_tiny():
            lease = job.allowance.lease
            held = lease.held
            try:
                with without_compiling():
                    return job()
            except NotCompiled:
                lease.release(lease.held - held)
        await self._wait_for_turn(job.deadline)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, job)
        finally:
            self._turns.release()

    async def _wait_for_turn(self, deadline: float) -> None:
        if self._turns.locked() and self._room <= 0:
            raise Overloaded(f"every thread is busy and {self._max_queue} request(s) wait (max_queue); try again")
        self._room -= 1
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                await self._turns.acquire()
        except TimeoutError:
            raise DeadlineExceeded("the request waited past the server's time limit (timeout)") from None
        finally:
            self._room += 1
