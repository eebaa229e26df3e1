"""What one worker's requests share."""

import logging
import threading
import time
import weakref
from concurrent.futures import Future

from threadpoolctl import threadpool_limits

from opwire_app.service.admission import Admission
from opwire_app.service.heap import Heap
from opwire_app.service.metrics import Metrics
from opwire_app.settings import Settings
from opwire_ops.core.errors import OpwireError, Overloaded
from opwire_ops.core.memory import Budget
from opwire_ops.graph import registry
from opwire_ops.kernels import threads
from opwire_ops.runtime import local
from opwire_ops.runtime.warm_up import warm_up
from opwire_ops.store.store import Store

_UPKEEP_SECONDS = 0.5

_log = logging.getLogger("opwire")


class Service:
    """The store, the memory budget, the queues and the metrics, with the threads that look after them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings.store, read_only=settings.read_only, limit=settings.max_store_bytes)
        self.budget = Budget(settings.max_memory_bytes // settings.workers)
        self.admission = Admission(settings.kernel_threads, settings.max_queue, self.budget.limit)
        self.metrics = Metrics(self.store.root)
        self.warmed_up: Future[None] = Future()
        self.is_stopping = False
        self._heap = Heap(self.budget.limit)
        self._started = threading.Lock()  # acquired once, and never released

    def start(self) -> None:
        """Starts the warm-up and the upkeep, unless they have started. A mounted app has no lifespan to do this."""
        if self._started.acquire(blocking=False):
            threads.use(self.settings.kernel_threads)
            # BLAS's own threads spin when idle, and make a small product wait for a large one.
            threadpool_limits(1, "blas")
            threading.Thread(target=self._warm_up, name="opwire-warm-up", daemon=True).start()
            threading.Thread(target=_keep_up, args=[weakref.ref(self)], name="opwire-upkeep", daemon=True).start()

    def close(self) -> None:
        """Checkpoints the store."""
        self.store.close()

    def require_live(self) -> None:
        """Raises if the warm-up has failed, after which only a restart helps."""
        if self.warmed_up.done() and (cause := self.warmed_up.exception()):
            raise OpwireError(f"the server failed to start: compiling the kernels raised {cause!r}")

    def require_ready(self) -> None:
        """Raises unless a load balancer should send requests here."""
        self.require_live()
        if self.is_stopping:
            raise Overloaded("the server is stopping, and only finishes the requests that it has")
        if not self.warmed_up.done():
            raise Overloaded("the kernels are still compiling; requests are served meanwhile, but slowly")

    def report_load(self) -> None:
        self.metrics.set_load(self.admission.waiting, self.budget.used)

    def tidy(self) -> None:
        """One round of upkeep."""
        self.report_load()  # for a scrape that another worker answers
        self._heap.tend()
        self.store.maps.forget_stale()
        self.store.checkpoint_if_idle()

    def _warm_up(self) -> None:
        start = time.monotonic()
        try:
            warm_up()
            built_in = filter(registry.is_built_in, registry.all_ops())
            examples = [op(**example.fields) for op in built_in for example in op.examples[:1]]
            local.run(examples, backend="numpy")  # which loads SciPy
            threadpool_limits(1, "blas")  # SciPy brings a BLAS of its own
        except Exception as error:
            _log.exception("The start failed, because the kernels could not be compiled.")
            self.warmed_up.set_exception(error)
        else:
            self.warmed_up.set_result(None)
            _log.info("Ready: the kernels took %.1f s to warm.", time.monotonic() - start)


def _keep_up(reference: weakref.ref[Service]) -> None:
    """Tidies the service for as long as anything else refers to it."""
    while service := reference():
        try:
            service.tidy()
        except Exception:
            _log.exception("Upkeep failed, and will be tried again.")
        del service
        time.sleep(_UPKEEP_SECONDS)
