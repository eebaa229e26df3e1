"""Prometheus metrics. Several workers add theirs up through files in a folder that the launcher names."""

import os
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from opwire_ops.store.journal import stored_bytes

MEDIA = "text/plain; version=0.0.4; charset=utf-8"

_FOLDER = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """The counters and gauges of one worker, and the page that adds up those of all workers."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._registry = CollectorRegistry()
        own = None if _FOLDER else self._registry
        if _FOLDER:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        requests = Counter("opwire_requests", "Requests that were answered.", ["op", "code"], registry=own)
        seconds = Histogram(
            "opwire_request_duration_seconds", "From head to reply.", ["op"], buckets=_BUCKETS, registry=own
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._queue = Gauge("opwire_queue_depth", "Requests that wait.", multiprocess_mode="livesum", registry=own)
        self._memory = Gauge(
            "opwire_reserved_memory_bytes", "Held by requests in flight.", multiprocess_mode="livesum", registry=own
        )
        self._stored = Gauge("opwire_store_bytes", "Tensors and graphs.", multiprocess_mode="mostrecent", registry=own)

    def count(self, op: str, code: str, seconds: float) -> None:
        """Counts one answered request. Neither label may hold a user's text."""
        self._requests(op, code).inc()
        self._seconds(op).observe(seconds)

    def set_load(self, waiting: int, reserved: int) -> None:
        self._queue.set(waiting)
        self._memory.set(reserved)

    def text(self) -> bytes:
        self._stored.set(stored_bytes(self._store))
        for path in Path(_FOLDER).glob("gauge_livesum_*.db") if _FOLDER else ():
            if not _is_alive(pid := int(path.stem.rpartition("_")[2])):
                multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
        return generate_latest(self._registry)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
