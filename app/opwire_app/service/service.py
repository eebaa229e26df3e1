"""What one worker's requests share."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from opwire_app.service.heap import Heap
from opwire_app.service.metrics import Metrics
from opwire_app.service.repeats import Repeats
from opwire_app.service.scheduler import Scheduler
from opwire_app.settings import Settings
from opwire_ops.core.memory import Budget
from opwire_ops.store.store import Store

_TICK = 0.5  # seconds

_log = logging.getLogger("opwire")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings.store, read_only=settings.read_only, limit=settings.max_store_bytes)
        self.budget = Budget(settings.max_memory_bytes // settings.workers)
        self.scheduler = Scheduler(settings)
        self.repeats = Repeats()
        self.metrics = Metrics(self.store.root)

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        self.scheduler.start_warming()
        upkeep = asyncio.create_task(self._keep_up())
        try:
            yield
        finally:
            upkeep.cancel()
            await asyncio.to_thread(self.store.close)

    def report_load(self) -> None:
        self.metrics.set_load(self.scheduler.waiting, self.budget.used)

    async def _keep_up(self) -> None:
        heap = Heap(self.budget.limit)
        while True:
            await asyncio.sleep(_TICK)
            self.report_load()  # for a scrape that another worker answers
            self.repeats.clear()  # they may hold a saved graph that is gone
            for chore in (heap.tend, self.store.forget_stale):
                try:
                    await asyncio.to_thread(chore)
                except Exception:
                    _log.exception("Upkeep failed, and will be tried again.")
