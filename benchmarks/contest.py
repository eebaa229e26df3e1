"""One job, done by opwire and by each peer: checked, and then timed in turns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from timeit import timeit
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.timing import median_milliseconds
from benchmarks.workloads import Job
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads

OURS, COPY = "opwire", "memory copy"
_TOLERANCE = 1e-3  # of max(1, |result|): loose enough for float32 totals, and far less than one lost update
_BLOCK = 1 << 14  # values compared at a time, in cache
_OUT_OF_THE_RACE = 3  # a way that takes this many times as long as the best, in a trial call, is not timed further


@dataclass(frozen=True)
class Outcome:
    milliseconds: dict[str, float]  # of opwire, the copy and each peer that was timed
    results: dict[str, Array]

    @property
    def rival(self) -> str:
        return min(self.milliseconds.keys() - {OURS, COPY}, key=self.milliseconds.__getitem__)

    @property
    def speed(self) -> float:
        """Ours, as a multiple of the fastest peer's."""
        return self.milliseconds[self.rival] / self.milliseconds[OURS]


def contest(job: Job, peers: Mapping[str, ModuleType], rounds: int, *, every_peer: bool) -> Outcome:
    """Without `every_peer`, one that is far behind the fastest is left out."""
    ways = {
        f"{peer}: {way}": call
        for peer, module in peers.items()
        for way, call in getattr(module, job.kind)(*job.arguments).items()
    }
    exact = job.exact()
    results = {_library(name): _checked(name, call, job, exact) for name, call in {OURS: job.run, **ways}.items()}
    trial = {name: timeit(call, number=1) for name, call in ways.items()}

    def to_beat(name: str) -> float:
        return min(time for other, time in trial.items() if not every_peer or _library(other) == _library(name))

    finalists = {name: call for name, call in ways.items() if trial[name] < _OUT_OF_THE_RACE * to_beat(name)}
    times = median_milliseconds({OURS: job.run, COPY: copying(job, results[OURS]), **finalists}, rounds)
    slowest_first = sorted(times, key=times.__getitem__, reverse=True)
    return Outcome({_library(name): times[name] for name in slowest_first}, results)


def copying(job: Job, result: Array) -> Callable[[], None]:
    """A copy, on the kernels' threads and into memory in use, that reads and writes as many bytes as `job` must."""
    source, target = (np.ones((job.bytes_read + result.nbytes) // 2, np.uint8) for _ in range(2))
    return lambda: threads.in_parts(source.size, threads.count(), lambda a, b: np.copyto(target[a:b], source[a:b]))


def _library(name: str) -> str:
    return name.partition(":")[0]


def _checked(name: str, call: Callable[[], Any], job: Job, exact: Array) -> Array:
    result = np.asarray(call())
    if (result.shape, result.dtype.kind) != (exact.shape, "f"):
        raise SystemExit(f"{name} gave {result.dtype}{list(result.shape)} for {job.kind}, not {list(exact.shape)}")
    got, wanted = result.ravel(), exact.ravel()
    for first in range(0, got.size, _BLOCK):
        part, true = got[first : first + _BLOCK], wanted[first : first + _BLOCK]
        if not (np.abs(part - true) <= _TOLERANCE * np.maximum(1, np.abs(true))).all():
            raise SystemExit(f"{name} is wrong for {job.kind}, by up to {np.abs(got - wanted).max()}")
    return result
